"""How a cast moves data: it reduces the summands that must go, and then exchanges blocks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from sbpcheck.oracle.tensors.layout import B, Entry, Layout, P, Partial, Split, Strided
from sbpcheck.oracle.tensors.splits import Region, overlap, regions
from sbpcheck.oracle.tensors.tensor import TensorType


@dataclass(frozen=True)
class Reduction:
    """Along one mesh axis: a reduce-scatter if the result is split there, else an all-reduce."""

    source: TensorType
    result: TensorType
    axis: int

    @property
    def partial(self) -> Partial:
        entry = self.source.known_layout[self.axis]
        assert isinstance(entry, Partial)
        return entry

    @property
    def scatters(self) -> bool:
        return self.result.known_layout[self.axis] != B


@dataclass(frozen=True)
class Exchange:
    """Every rank gets each block of its new shard from one rank that has it, itself if it can."""

    source: TensorType
    result: TensorType
    rule: str

    @cached_property
    def blocks(self) -> Mapping[tuple[int, int], Region]:
        """By sender and receiver. There may be one for each pair of ranks."""
        return _blocks(self.source, self.result, self.rule)


@lru_cache(maxsize=4096)
def route(x: TensorType, target: TensorType, rule: str) -> Sequence[Reduction | Exchange]:
    legs: list[Reduction | Exchange] = []
    for axis in x.known_layout.partial_axes():
        layout, wanted = x.known_layout, target.known_layout[axis] if x.mesh == target.mesh else B
        if wanted != layout[axis]:
            reduced = x.laid_out(
                layout.with_entry(axis, wanted if _fits(layout, axis, wanted) else B)
            )
            legs.append(Reduction(x, reduced, axis))
            x = reduced
    return legs if x == target else [*legs, Exchange(x, target, rule)]


def _fits(layout: Layout, axis: int, wanted: Entry) -> bool:
    """Whether a reduce-scatter can give an axis that entry: it splits each rank's own slice."""
    if not isinstance(wanted, Split):
        return False
    nesting = layout.with_entry(axis, wanted).nesting(wanted.dim)
    return nesting[-1] == axis and isinstance(wanted, Strided) == (
        Split(wanted.dim) in layout[axis:]
    )


def _blocks(x: TensorType, target: TensorType, rule: str) -> dict[tuple[int, int], Region]:
    held, wanted = regions(x, rule), regions(target, rule)
    kept, copied = x.known_layout.partial_axes(), x.known_layout.axes(B)
    # Along a new P axis the first rank gets the value. Copies are valid for the other partials.
    zeroed = [axis for axis in target.known_layout.axes(P) if axis not in kept]

    blocks = {}
    for receiver, position in target.mesh.coordinates.items():
        if any(position[axis] for axis in zeroed):
            continue
        # Of several copies, the one in line with the receiver, so that groups follow mesh axes.
        turn = receiver
        if x.mesh.shape == target.mesh.shape:
            turn = 0
            for axis in copied:
                turn = turn * x.mesh.shape[axis] + position[axis]
        for replicas in x.mesh.groups(copied):
            sender = receiver if receiver in replicas else replicas[turn % len(replicas)]
            same_summand = all(x.mesh.coordinates[sender][a] == position[a] for a in kept)
            if same_summand and (block := overlap(held[sender], wanted[receiver])) is not None:
                blocks[sender, receiver] = block
    return blocks
