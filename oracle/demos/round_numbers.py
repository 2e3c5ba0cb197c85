"""Numbers that a reader can check by eye, to take the place of a case's own."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from sbpcheck.oracle.demos.formulas import counting, cycling, uniform
from sbpcheck.oracle.tensors.dtypes import Array, kind_of, widen
from sbpcheck.oracle.tensors.layout import PAVG, PMAX, PMIN
from sbpcheck.oracle.tensors.sharding import distribute
from sbpcheck.oracle.tensors.splits import regions, window
from sbpcheck.oracle.tensors.tensor import Sharded

_HIGHEST = 60  # Every dtype holds the whole numbers up to twice this.
_LONG = 256  # elements, which are too many to read

# From a tensor and its position among the inputs, another of the same dtype and shape.
Rounding = Callable[[Array, int], Array]


def _counted(x: Array, position: int) -> Array:
    make = counting if x.size * (position + 1) <= _HIGHEST else cycling
    return make(x.shape, x.dtype, position + 1)


def _ranked(x: Array, position: int) -> Array:
    """Small whole numbers with the same signs, order and ties. NaN and infinity stay."""
    if x.size > _LONG:
        return uniform(x.shape, x.dtype, position) if kind_of(x.dtype) == "float" else x
    wide = widen(x)
    finite = np.isfinite(wide)
    sizes = np.unique(np.abs(np.append(wide[finite], 0) * 1.0))
    ranks = np.searchsorted(sizes, np.abs(wide * 1.0))
    ranks = np.ceil(ranks / max(len(sizes) / _HIGHEST, 1))
    return np.where(finite, np.sign(wide) * ranks, wide).astype(x.dtype)


def _fractions(x: Array, position: int) -> Array:
    """For a fault that needs a fraction, or the size of the case's own numbers."""
    if kind_of(x.dtype) != "float":
        return x
    with np.errstate(all="ignore"):
        return np.asarray(np.round(widen(x) * 4) / 4).astype(x.dtype)


ROUNDINGS: tuple[Rounding, ...] = (_counted, _ranked, _fractions)


def rounded_values(values: Sequence[Array], kept: Sequence[bool], how: Rounding) -> list[Array]:
    """`kept` ones, such as indices, stay as they are."""
    return [
        x if keep or x.dtype == bool else _counted(x, n) if x.dtype.kind == "c" else how(x, n)
        for n, (x, keep) in enumerate(zip(values, kept, strict=True))
    ]


def laid_out_like(
    values: Sequence[Array], fed: Sequence[Sharded], kept: Sequence[bool], how: Rounding, rule: str
) -> list[Sharded]:
    """A fault may need an index's summands to be out of range, so later roundings keep those."""
    return [
        like if keep and how is not _counted else _with_round_summands(x, like, how, rule)
        for x, like, keep in zip(values, fed, kept, strict=True)
    ]


def _with_round_summands(x: Array, like: Sharded, how: Rounding, rule: str) -> Sharded:
    spec, shards = like.type, dict[int, Array]()
    layout, held = spec.known_layout, regions(spec, rule)
    if not layout.partial_axes() or x.dtype.kind in "buc":
        return replace(distribute(x, spec, rule, "round", bits=3), strides=like.strides)
    gap = 0.75 if how is _fractions and spec.kind == "float" else 1
    for ranks in spec.mesh.groups(layout.partial_axes()):
        whole = window(widen(x), held[ranks[0]])
        if PMAX in layout or PMIN in layout:
            # The rank that holds an element's extreme in `like` holds it here.
            own = np.stack([widen(like.shards[rank]) for rank in ranks])
            holder, sign = (own.argmax(0), -1) if PMAX in layout else (own.argmin(0), 1)
            parts = list(_contenders(whole, holder, len(ranks), sign * gap))
        else:
            parts = _terms(whole, layout.parts(spec.mesh, PAVG), len(ranks), gap)
        shards |= {
            rank: np.asarray(part).astype(x.dtype) for rank, part in zip(ranks, parts, strict=True)
        }
    return Sharded(spec, shards, like.strides)


def _contenders(whole: Array, holder: Array, count: int, gap: float) -> Iterator[Array]:
    finite = np.nan_to_num(whole, posinf=0, neginf=0)
    # What loses to -inf in a maximum, or to inf in a minimum, can only be that too.
    loser = np.where(whole == np.copysign(np.inf, gap), whole, finite + 3 * gap)
    return (np.where(holder == part, whole, loser) for part in range(count))


def _terms(whole: Array, averaged: int, count: int, gap: float) -> list[Array]:
    """The first is what the others leave of the total, so the summands have both signs."""
    base = np.nan_to_num(whole, posinf=0, neginf=0) if count == 2 else np.zeros_like(whole)
    others = [base + part * gap for part in range(1, count)]
    return [whole * averaged - sum(others), *others]
