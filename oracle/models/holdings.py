"""A parallel model's run, read as parts of the one-device model's tensors."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from sbpcheck.oracle.models.axes import NamedMesh
from sbpcheck.oracle.models.baseline import Key, ModelBaseline
from sbpcheck.oracle.models.naming import module_names, tensor_name
from sbpcheck.oracle.models.parts import Compared, Part
from sbpcheck.oracle.models.placement import Piece, Placement
from sbpcheck.oracle.models.regions import mask_of, name_elements
from sbpcheck.oracle.models.tasks import Tensors, Trained
from sbpcheck.oracle.tensors.dtypes import Array, same, widen
from sbpcheck.oracle.tensors.mesh import name_ranks

_ALL = slice(None)


@dataclass(eq=False)
class Holdings:
    baseline: ModelBaseline
    mesh: NamedMesh
    ranks: Sequence[Trained]
    placement: Placement
    # By rank and name, the parameters and buffers that are there and are never used.
    unused: set[tuple[int, str]] = field(default_factory=set)

    @cached_property
    def module_names(self) -> list[dict[str, str]]:
        """By rank."""
        pieces, modules = self.placement.pieces, self.baseline.built.modules
        return [
            module_names(run.held, (x for x in pieces if x.rank == rank), modules)
            for rank, run in enumerate(self.ranks)
        ]

    def pieces(self, tensor: str) -> list[Piece]:
        """By their labels; or if it has none, by its name and shape."""
        found = self.placement.of(tensor) or self._namesakes.get(tensor, [])
        return [piece for piece in found if (piece.rank, piece.local) not in self.unused]

    @cached_property
    def _namesakes(self) -> dict[str, list[Piece]]:
        found: dict[str, list[Piece]] = {}
        start = self.baseline.task.start
        for rank, run in enumerate(self.ranks):
            for local, x in run.held.tensors.items():
                name = tensor_name(local, self.module_names[rank]) or ""
                if name in start and start[name].shape == x.shape and x.size:
                    found.setdefault(name, []).append(Piece(rank, local, name, _ALL, _ALL, None))
        return found

    def data_rank(self, rank: int) -> int:
        return self.mesh.data_rank(rank, self.baseline.built.data_axes)

    @property
    def data_size(self) -> int:
        return self.mesh.data_size(self.baseline.built.data_axes)

    def compared(self, key: Key) -> Compared:
        own = self.baseline.own.get(key)
        shape = (self.baseline.built.parameters[key.name] if own is None else own).shape
        return Compared(self.parts(key), shape, self.baseline.measure(key))

    def parts(self, key: Key) -> list[Part]:
        if key.kind == "loss":
            losses = self.losses(key.step)
            mean = np.mean([widen(x) for x in losses.values()]) if losses else None
            return [] if mean is None else [Part(min(losses), "", _ALL, mean.reshape(1))]
        read = {"gradient": self._gradient, "weight": self._weight, "buffer": self._buffer}
        return [part for x in self.pieces(key.name) if (part := read[key.kind](x, key))]

    def losses(self, step: int) -> dict[int, Array]:
        """By rank."""
        each = enumerate(run.steps[step].loss for run in self.ranks)
        return {rank: loss for rank, loss in each if loss is not None}

    def losses_by_replica(self, step: int) -> list[Part]:
        """The mean over the data ranks, for each position on the other axes."""
        losses, parts = self.losses(step), []
        for group in self.mesh.grid.groups(self.mesh.axes(self.baseline.built.data_axes)):
            if own := [float(losses[rank]) for rank in group if rank in losses]:
                parts.append(Part(group[0], "", _ALL, np.mean(own).reshape(1)))
        return parts

    def _gradient(self, piece: Piece, key: Key) -> Part:
        run = self.ranks[piece.rank]
        if (local := run.steps[key.step].gradients.get(piece.local)) is None:
            zeros = np.zeros_like(piece.of(run.held.tensors[piece.local]))
            return Part(piece.rank, piece.local, piece.index, zeros, absent=True)
        values = piece.of(local)
        if piece.scale not in (None, 1) and key in self.baseline.own:
            # A summand has the whole's gradient. A factor that is undone later divides it.
            own = widen(self.baseline.own[key]).ravel()[piece.index]
            choices = (widen(values) * piece.scale**power for power in (0, 1, -1))
            values = min(choices, key=lambda x: float(np.abs(x - own).sum()))
        return Part(piece.rank, piece.local, piece.index, values)

    def _weight(self, piece: Piece, key: Key) -> Part | None:
        local = self.ranks[piece.rank].steps[key.step].weights.get(piece.local)
        return None if local is None or piece.scale is None else _unscaled(piece, local)

    def _buffer(self, piece: Piece, key: Key) -> Part | None:
        """One that is known by its name alone may be a rank's own, unless the model changes it."""
        run, baseline = self.ranks[piece.rank], self.baseline
        local = run.steps[key.step].buffers[0].get(piece.local)
        own, start = baseline.own[key], baseline.task.start[key.name]
        if local is None or local.shape != run.held.tensors[piece.local].shape:
            return None
        if own.shape != start.shape or (piece.scale is None and same(own, start)):
            return None
        if baseline.built.listed_batches and self.data_rank(piece.rank) != key.batch:
            return None
        return _unscaled(piece, local)

    def idle_parameters(self) -> set[tuple[int, str]]:
        """Those that get no gradient, or just zeros, while a copy gets more."""

        def activity(piece: Piece) -> int:
            made = (step.gradients.get(piece.local) for step in self.ranks[piece.rank].steps)
            return max(0 if x is None else 1 + bool(x.any()) for x in made)

        return self._idle(self.baseline.built.parameters, activity)

    def idle_buffers(self) -> set[tuple[int, str]]:
        """Those that stay as they are, while a copy changes."""

        def activity(piece: Piece) -> int:
            run = self.ranks[piece.rank]
            before, after = run.held.tensors[piece.local], run.steps[-1].buffers[0].get(piece.local)
            return after is not None and (after.shape != before.shape or not same(after, before))

        return self._idle(self.baseline.built.buffers, activity)

    def _idle(self, tensors: Tensors, activity: Callable[[Piece], int]) -> set[tuple[int, str]]:
        """The copy must be one for the same data rank."""
        idle, needed = set[tuple[int, str]](), set[tuple[int, str]]()
        for name, x in tensors.items():
            levels = {piece: activity(piece) for piece in self.pieces(name)}
            for piece, level in levels.items():
                busier = [
                    other.index
                    for other in levels
                    if levels[other] > level
                    and self.data_rank(other.rank) == self.data_rank(piece.rank)
                ]
                covered = busier and mask_of(x.shape, *busier).ravel()[piece.index].all()
                (idle if covered else needed).add((piece.rank, piece.local))
        return idle - needed

    def missing(self, name: str) -> Array:
        """The elements of a parameter that no rank holds."""
        shape = self.baseline.built.parameters[name].shape
        return ~mask_of(shape, *(piece.index for piece in self.pieces(name)))

    def describe_weights(self, modules: Sequence[str]) -> Iterator[str]:
        """How the modules' own parameters differ from plain replicas."""
        parameters = self.baseline.built.parameters
        for name in (x for x in parameters if x.rpartition(".")[0] in modules):
            shares: dict[str, set[int]] = {}
            for piece in self.placement.of(name):
                text = name_elements(mask_of(parameters[name].shape, piece.index))
                if not isinstance(piece.index, slice) and text == "all":
                    text = "all in another order"
                text += f" times {piece.scale:.3g}" * (piece.scale != 1)
                shares.setdefault(text, set()).add(piece.rank)
            if shares.keys() - {"all"}:
                held = [f"{text} on {name_ranks(ranks)}" for text, ranks in shares.items()]
                yield f"{name} has {'; '.join(held[:4])}{'; ...' * (len(held) > 4)}"

    def misplaced_weights(self) -> Iterator[tuple[str, str]]:
        """Parameters that hold another's elements, or none at all, each with its words."""
        parameters = self.baseline.built.parameters
        held = {(x.rank, x.local, x.tensor) for x in self.placement.pieces}
        for piece in (x for x in self.placement.pieces if x.tensor in parameters):
            place = tensor_name(piece.local, self.module_names[piece.rank]) or ""
            if place in parameters and (piece.rank, piece.local, place) not in held:
                rows = name_elements(mask_of(parameters[piece.tensor].shape, piece.index))
                yield place, f"rank {piece.rank} has {rows} of {piece.tensor} where {place} belongs"
        for name, x in parameters.items():
            if x.size and x.dtype.kind not in "iub" and not self.placement.of(name):
                yield name, f"no parameter of the parallel model has the values of {name}"


def _unscaled(piece: Piece, local: Array) -> Part:
    values = piece.of(local)
    values = values if piece.scale in (None, 1) else widen(values) / piece.scale
    return Part(piece.rank, piece.local, piece.index, values)
