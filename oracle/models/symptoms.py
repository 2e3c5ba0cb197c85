"""What the numbers of a wrong tensor show."""

from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from itertools import combinations

import numpy as np

from sbpcheck.oracle.judge.differences import count_differing
from sbpcheck.oracle.judge.noise import LIMIT
from sbpcheck.oracle.models.axes import NamedMesh
from sbpcheck.oracle.models.labels import positions
from sbpcheck.oracle.models.parts import Compared, Part
from sbpcheck.oracle.models.regions import element, mask_of, name_elements
from sbpcheck.oracle.tensors.dtypes import Array, kind_of, same, widen
from sbpcheck.oracle.tensors.mesh import name_ranks

_SHOWN = 3
_LARGEST_FACTOR = 2**16


def symptom(compared: Compared, mesh: NamedMesh, before: Array | None = None) -> tuple[str, str]:
    """Its kind, and its words. `before` is what a weight was before the step."""
    found = _symptoms(compared, mesh, before) if _is_float(compared) else iter(())
    if first := next(found, None):
        return first
    if replicas_differ(compared):
        return "replicas", "replicas differ"
    part, mask = next(iter(compared.wrong.items()))
    return "values", f"on rank {part.rank}, {count_differing(mask)}"


def _is_float(compared: Compared) -> bool:
    return kind_of(compared.whole.right.dtype) == "float"


def _symptoms(
    compared: Compared, mesh: NamedMesh, before: Array | None
) -> Iterator[tuple[str, str]]:
    wrong, right = list(compared.wrong), compared.whole.right
    if all(part.absent for part in wrong):
        yield "absent", "there is none, and one device has one"
    if not right.any():
        yield "unwanted", "it is zero on one device, where that parameter is frozen or unused"
    base = np.zeros(right.shape) if before is None else widen(before).ravel()
    noun = "it" if before is None else "the update"

    def factor(parts: Sequence[Part]) -> Fraction | None:
        got = np.concatenate([widen(x.values) - base[x.index] for x in parts])
        want = np.concatenate([(right - base)[x.index] for x in parts])
        return fitting_factor(got, want, lambda k: all(fits(x, k) for x in parts))

    def fits(part: Part, k: float) -> bool:
        own = base[part.index]
        return not compared.rejects(part.index, own + (widen(part.values) - own) / k).any()

    if all(not (widen(x.values) - base[x.index]).any() for x in wrong):
        yield "zero", f"{noun} is zero"
    scale = [("scale", f"{noun} is {name_factor(k)}")] if (k := factor(wrong)) else []
    if not replicas_differ(compared):
        yield from scale
    for axes in _axis_sets(mesh):
        sums = [_sum(compared, ranks, base) for ranks in mesh.grid.groups(axes)]
        held = [part for part in sums if part]
        if len(held) < len(compared.parts) and (k := factor(held)) is not None:
            yield "summands", _name_summands(compared, mesh, axes, k)
    yield from scale
    yield from _misplaced(compared)


def fitting_factor(got: Array, want: Array, fits: Callable[[float], bool]) -> Fraction | None:
    """The simplest ratio of `got` to `want` that `fits`. One number has any ratio to another."""
    best = float(np.vdot(got, want) / np.vdot(want, want))
    if not 1 / _LARGEST_FACTOR < abs(best) < _LARGEST_FACTOR:
        return None
    simple = [Fraction(round(best)), Fraction(1, round(1 / best) or 1)]
    if want.min() < want.max():
        simple += [*(Fraction(best).limit_denominator(n) for n in (4, 8)), Fraction(best)]
    return next((k for k in dict.fromkeys(simple) if k and fits(float(k))), None)


def name_factor(k: Fraction) -> str:
    if k.denominator == 1 and k > 1:
        return f"{k} times too large"
    if k.numerator == 1:
        return f"{k.denominator} times too small"
    return f"{float(k):.4g} times the right value"


def _axis_sets(mesh: NamedMesh) -> Iterator[tuple[int, ...]]:
    """With no axes, the summands are the copies on one rank."""
    axes = [axis for axis, size in enumerate(mesh.shape) if size > 1]
    for count in range(len(axes) + 1):
        yield from combinations(axes, count)


def _sum(compared: Compared, ranks: Sequence[int], base: Array) -> Part | None:
    if not (parts := [part for part in compared.parts if part.rank in ranks]):
        return None
    total = base.copy()
    for part in parts:
        np.add.at(total, positions(part.index, total.size), widen(part.values) - base[part.index])
    index = np.flatnonzero(mask_of(base.shape, *(part.index for part in parts)))
    return Part(parts[0].rank, "", index, total[index])


def _name_summands(compared: Compared, mesh: NamedMesh, axes: Sequence[int], k: Fraction) -> str:
    if not axes:
        copies = " and ".join(dict.fromkeys(part.local for part in compared.parts))
        return f"{copies} are no longer tied, and each holds a summand that was never reduced"
    words = "each rank holds a summand that was never reduced over "
    words += " and ".join(mesh.names[axis] for axis in axes)
    if k == len(mesh.grid.groups(axes)[0]):
        return f"{words}: their mean is right"
    return words if k == 1 else f"{words}, and their sum is {name_factor(k)}"


def _misplaced(compared: Compared) -> Iterator[tuple[str, str]]:
    part = next(iter(compared.wrong))
    here = name_elements(mask_of(compared.shape, part.index))
    for other, *_ in compared.replicas():
        fits = other.values.size == part.values.size > 1
        if fits and not compared.rejects(other.index, part.values).any():
            there = name_elements(mask_of(compared.shape, other.index))
            yield "order", f"rows in the wrong place: rank {part.rank} has {there} for {here}"
    right, got = compared.whole.right, compared.whole.right.copy()
    for each in reversed(compared.wrong):
        got[each.index] = widen(each.values)
    room = LIMIT * compared.whole.noise.max()
    if np.abs(np.sort(got) - np.sort(right)).max() <= room < np.abs(got - right).max() / LIMIT:
        yield "order", "the values are right, with rows in the wrong place"


def replicas_differ(compared: Compared) -> bool:
    return any(
        not same(part.values, alike[0].values) for alike in compared.replicas() for part in alike
    )


def examples(compared: Compared) -> Iterator[str]:
    """The first wrong elements, as each rank has them."""
    part, mask = next(iter(compared.wrong.items()))
    size, right = compared.whole.right.size, compared.shard(part.index)
    for n in np.flatnonzero(mask)[:_SHOWN]:
        position, holders = positions(part.index, size)[n], dict[str, set[int]]()
        for each in compared.parts:
            for value in widen(each.values[positions(each.index, size) == position]):
                holders.setdefault("none" if each.absent else f"{value:.7g}", set()).add(each.rank)
        got = ", ".join(f"{text} on {name_ranks(ranks)}" for text, ranks in [*holders.items()][:8])
        room = f" +- {LIMIT * right.noise[n]:.2g}" if _is_float(compared) else ""
        at = f"at {element(position, compared.shape)}: " * bool(compared.shape)
        yield f"{at}got {got}; want {right.right[n]:.7g}{room}"
