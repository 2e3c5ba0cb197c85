"""MindSpore's way to say a layout: each operand's number of pieces along each dimension."""

import math
from collections.abc import Sequence
from numbers import Integral

from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.tensors.layout import B, Layout, Split
from sbpcheck.oracle.tensors.mesh import Mesh

_EXAMPLE = "write it like ((2, 1), (1, 2)), with () for a scalar"


def from_strategy(
    strategy: Sequence[Sequence[int]], dims: str | None = None, ranks: int | None = None
) -> tuple[Mesh, list[Layout]]:
    """The mesh, and each operand's layout on it.

    `dims` has a letter for each dimension of each operand, as in `ik,kj` for a matmul. By default
    dimensions line up from the last, as in broadcasting. Each letter that is cut gets a mesh axis,
    in the order of first use. If there are more `ranks` than pieces, a last axis replicates.
    """
    pieces = _checked(strategy)
    names = _aligned(pieces) if dims is None else _named(dims, pieces)
    sizes: dict[object, int] = {}
    # The longest operand first, so that broadcasting gives the axes in the result's order.
    for counts, own in sorted(zip(pieces, names, strict=True), key=lambda both: -len(both[0])):
        for count, name in zip(counts, own, strict=True):
            # One piece goes with any number: that operand is whole, or broadcast.
            if count > 1 and sizes.get(name, 1) not in (1, count):
                raise InputError(
                    f"strategy {strategy} cuts one dimension into {sizes[name]} and into {count} "
                    "pieces; use the same number, or say with dims= that they are two"
                )
            sizes[name] = max(sizes.get(name, 1), count)

    axes = {name: size for name, size in sizes.items() if size > 1}
    used = math.prod(axes.values())
    if ranks is not None and not (_is_count(ranks) and ranks % used == 0):
        raise InputError(f"strategy {strategy} needs a multiple of {used} ranks, not {ranks}")
    if (copies := (ranks or used) // used) > 1 or not axes:
        axes[None] = copies
    mesh, layouts = Mesh.parse(tuple(axes.values())), []
    for counts, own in zip(pieces, names, strict=True):
        cut = {name: Split(dim) for dim, name in enumerate(own) if counts[dim] > 1}
        layouts.append(Layout(cut.get(name, B) for name in axes))
    return mesh, layouts


def _is_count(count: object) -> bool:
    return isinstance(count, Integral) and not isinstance(count, bool) and int(count) > 0


def _checked(strategy: Sequence[Sequence[int]]) -> list[tuple[int, ...]]:
    nested = isinstance(strategy, tuple | list) and strategy
    if not (nested and all(isinstance(counts, tuple | list) for counts in strategy)):
        raise InputError(f"{strategy!r} is no strategy; {_EXAMPLE}")
    for count in (count for counts in strategy for count in counts):
        if not _is_count(count):
            raise InputError(f"{count!r} in {strategy} is no number of pieces; use 1 or more")
    return [tuple(map(int, counts)) for counts in strategy]


def _aligned(pieces: Sequence[Sequence[int]]) -> list[Sequence[object]]:
    return [range(-len(counts), 0) for counts in pieces]


def _named(dims: str, pieces: Sequence[Sequence[int]]) -> list[Sequence[object]]:
    names = [word.strip() for word in dims.split(",")]
    lengths = [len(counts) for counts in pieces]
    if [len(word) for word in names] != lengths or [len(set(w)) for w in names] != lengths:
        raise InputError(
            f"dims={dims!r} does not fit operands of {' and '.join(map(str, lengths))} dimensions; "
            "give each dimension of an operand a letter of its own, as in ik,kj"
        )
    return list(names)
