"""Wrong elements put into words: who holds them, where they are, and where they came from."""

from collections.abc import Iterator, Sequence

import numpy as np

from sbpcheck.oracle.judge.reference import Reference
from sbpcheck.oracle.tensors.dtypes import Array, widen
from sbpcheck.oracle.tensors.layout import P
from sbpcheck.oracle.tensors.mesh import name_ranks
from sbpcheck.oracle.tensors.splits import Region, region_shape, regions
from sbpcheck.oracle.tensors.tensor import Shape, Sharded

_SHOWN = 3

# Something that the case was fed: its name, its global value and its shards.
Source = tuple[str, Array, Sharded]


def describe_difference(
    name: str,
    got: Sharded,
    ranks: Sequence[int],
    value: Array,
    want: Reference,
    wrong: Array,
    *,
    sources: Sequence[Source],
    rule: str,
) -> Iterator[str]:
    """A headline, then a few lines. `value` is what `ranks` hold together, wrong at `wrong`."""
    region = regions(got.type, rule)[ranks[0]]
    verb = "holds" if len(ranks) == 1 else "hold the summands of"
    yield (
        f"{name_ranks(ranks)} {verb} {_name_region(region, got.type.shape)} of {name} "
        f"({got.type.layout}); {count_differing(wrong)}"
    )
    for local, at in _first_few(wrong, region):
        with np.errstate(over="ignore"):
            right = want.value[at].astype(value.dtype)
        error = want.terms.error[at] if want.terms else 0
        line = f"at {list(at)}: got {value[local]!s}, want {right!s}"
        line += f" +- {error:.2g}" if error else ""
        if len(ranks) > 1:
            held = [f"{got.shards[rank][local]!s} on rank {rank}" for rank in sorted(ranks)]
            line += f"   (from {', '.join(held[:8])}{', ...' * (len(held) > 8)})"
        elif origin := next(_origins(value[local], right, sources, rule), None):
            line += f"   ({origin})"
        yield line


def describe_overwrite(
    name: str, before: Sharded, rank: int, after: Array, changed: Array, rule: str
) -> Iterator[str]:
    """A headline, then a few lines, for an input shard that the program wrote to."""
    region = regions(before.type, rule)[rank]
    yield (
        f"rank {rank} overwrote its shard of {name} ({before.type.layout}); "
        f"{_count(changed)} changed"
    )
    for local, at in _first_few(changed, region):
        yield f"at {list(at)}: now {after[local]!s}, was {before.shards[rank][local]!s}"


def count_differing(wrong: Array) -> str:
    return f"{_count(wrong)} differ{'s' * int(wrong.sum() == 1)}"


def _count(mask: Array) -> str:
    return "its one element" if mask.size == 1 else f"{mask.sum()} of its {mask.size} elements"


def _name_region(region: Region, shape: Shape) -> str:
    held = region_shape(region)
    if held == shape:
        return "all"
    if len(shape) == 2 and (held[0] == shape[0] or held[1] == shape[1]):
        noun, span = ("row", region[0]) if held[1] == shape[1] else ("column", region[1])
        return f"{noun} {span[0]}" if len(span) == 1 else f"{noun}s {span[0]}-{span[-1]}"
    return f"[{', '.join(f'{span.start}:{span.stop}' for span in region)}]"


def _first_few(mask: Array, region: Region) -> Iterator[tuple[Shape, Shape]]:
    """The first true elements of a shard's mask: their indices in the shard, and global ones."""
    for flat in np.flatnonzero(mask)[:_SHOWN]:
        local = tuple(int(i) for i in np.unravel_index(flat, mask.shape)) if region else ()
        yield local, tuple(span[i] for span, i in zip(region, local, strict=True))


def _origins(
    got: np.generic, want: np.generic, sources: Sequence[Source], rule: str
) -> Iterator[str]:
    """Where a wrong number is found among the inputs. 8-bit values are found anywhere."""
    if got.dtype.itemsize == 1:
        return
    for name, value, tensor in sources:
        if value.dtype != got.dtype:
            continue
        whole = tuple(map(range, value.shape))
        with np.errstate(all="ignore"):
            lost = widen(np.array([want])) - widen(np.array([got]))
            if (found := value == got).sum() == 1:
                yield from (f"{got!s} is {name}{list(at)}" for _, at in _first_few(found, whole))
            if tensor.type.known_layout.parts(tensor.type.mesh, P) == 1:
                continue
            for rank, shard in sorted(tensor.shards.items()):
                for _, at in _first_few(widen(shard) == lost[0], regions(tensor.type, rule)[rank]):
                    yield f"short by rank {rank}'s summand of {name}{list(at)}"
