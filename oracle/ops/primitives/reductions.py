"""Primitives over whole axes. The reduced axes stay, with length 1."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sbpcheck.oracle.judge.reference import Reference, summed
from sbpcheck.oracle.ops.primitives.definition import (
    Primitive,
    SignatureTable,
    Site,
    like,
    plain,
    tabled,
)
from sbpcheck.oracle.tensors.dtypes import Array, DType, bounds, widen
from sbpcheck.oracle.tensors.layout import PAVG, PMAX, PMIN, P, Split
from sbpcheck.oracle.tensors.tensor import TensorType


def count(x: TensorType, axes: Sequence[int]) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def _reduced(x: TensorType, *, axes: Sequence[int], **_: Any) -> TensorType:
    return x.resized(tuple(1 if dim in axes else length for dim, length in enumerate(x.shape)))


def _whole_axes_table(x: TensorType, *, axes: Sequence[int], **_: Any) -> SignatureTable:
    return {(entry,): entry for entry in plain(x, but=axes)}


def _total_table(x: TensorType, *, axes: Sequence[int]) -> SignatureTable:
    across: SignatureTable = {(Split(axis),): P for axis in axes}
    return {**_whole_axes_table(x, axes=axes), **across, (P,): P, (PAVG,): PAVG}


def _total_local(site: Site, x: Array, *, axes: Sequence[int]) -> Array:
    """One term after another, in the tensor's own dtype."""
    terms = math.prod(x.shape[axis] for axis in axes)
    rows = np.moveaxis(x, axes, range(len(axes))).reshape(terms, *site.shape)
    if not terms:
        return np.zeros(site.shape, x.dtype)
    return np.asarray(np.add.accumulate(rows[site.order(terms)], dtype=x.dtype)[-1])


TOTAL = Primitive(
    name="total",
    result=_reduced,
    reference=lambda result, x, *, axes: summed(
        result, [x], lambda a: a.sum(axes, a.dtype, keepdims=True), count(x.type, axes)
    ),
    signature=tabled(_total_table),
    local=_total_local,
    gradient=lambda apply, g, _y, x, **_: [apply("expand", g, shape=x.type.shape)],
)


def _extreme(x: Array, axes: tuple[int, ...], largest: bool) -> Array:
    low, high = bounds(x.dtype) if x.dtype.kind != "f" else (-np.inf, np.inf)
    pick, initial = (np.max, low) if largest else (np.min, high)
    return np.asarray(pick(widen(x), axes, keepdims=True, initial=initial))


def _extreme_reference(
    result: TensorType, x: Reference, *, axes: tuple[int, ...], largest: bool
) -> Reference:
    value = _extreme(x.value, axes, largest)
    error = np.where(_contenders(x, axes, largest), x.error, 0).max(axes, keepdims=True, initial=0)
    return Reference.settled(result, value, error)


def _contenders(x: Reference, axes: tuple[int, ...], largest: bool) -> Array:
    """The elements that rounding may have made the extreme."""
    if x.terms is None:
        return np.asarray(widen(x.value) == _extreme(x.value, axes, largest))
    value = x.precise if largest else -x.precise
    return np.asarray(~(value + x.error < _extreme(value - x.error, axes, True)))


def _too_close(x: Reference, axes: tuple[int, ...], largest: bool) -> Array:
    """The contenders, wherever rounding decides among several."""
    contenders = _contenders(x, axes, largest)
    rounded = (contenders & (x.error > 0)).any(axes, keepdims=True)
    return np.asarray(contenders & rounded & (contenders.sum(axes, keepdims=True) > 1))


def _extreme_table(x: TensorType, *, axes: Sequence[int], largest: bool) -> SignatureTable:
    partial = PMAX if largest else PMIN
    across: SignatureTable = {(Split(axis),): partial for axis in axes}
    return {**_whole_axes_table(x, axes=axes), **across, (partial,): partial}


EXTREME = Primitive(
    name="extreme",
    result=_reduced,
    reference=_extreme_reference,
    signature=tabled(_extreme_table),
    local=lambda _site, x, **how: _extreme(x, **how).astype(x.dtype),
    gradient=lambda apply, g, _y, x, **how: [apply("times", g, apply("shares", x, **how))],
)


def _shares(x: Array, axes: tuple[int, ...], largest: bool) -> Array:
    winners = widen(x) == _extreme(x, axes, largest)
    return np.asarray(winners / winners.sum(axes, keepdims=True).astype(np.longdouble))


def _shares_reference(
    result: TensorType, x: Reference, *, axes: tuple[int, ...], largest: bool
) -> Reference:
    value, close = _shares(x.value, axes, largest), _too_close(x, axes, largest)
    exact = Reference(result, value.astype(result.dtype))
    # A share that is no power of two rounds, here or in a division by the number of winners.
    uneven = (np.frexp(value)[0] > 0.5) * np.abs(value).astype(np.float64)
    error = exact.rounded(replace(exact.as_terms, size=uneven, grain=uneven * 0), 4).error
    return Reference.settled(result, np.where(close, 0.5, value), np.where(close, 0.5, error))


# Each element's share of the extreme: 1 / n for each of n equal winners, and 0 for the rest.
SHARES = Primitive(
    name="shares",
    result=like,
    reference=_shares_reference,
    signature=tabled(_whole_axes_table),
    local=lambda _site, x, **how: _shares(x, **how).astype(np.float64).astype(x.dtype),
)


def _first_largest(x: Array, axes: Sequence[int], dtype: DType) -> Array:
    return np.asarray(np.argmax(widen(x), axes[0], keepdims=True), dtype)


def _first_largest_reference(
    result: TensorType, x: Reference, *, axes: tuple[int, ...], dtype: DType
) -> Reference:
    value, close = _first_largest(x.value, axes, dtype), _too_close(x, axes, True)
    distance = np.abs(np.indices(x.type.shape)[axes[0]] - value)
    return Reference.settled(result, value, (distance * close).max(axes, keepdims=True))


FIRST_LARGEST = Primitive(
    name="first_largest",
    result=lambda x, *, axes, dtype: replace(_reduced(x, axes=axes), dtype=dtype),
    reference=_first_largest_reference,
    signature=tabled(_whole_axes_table),
    local=lambda _site, x, **how: _first_largest(x, **how),
)

ALL = (TOTAL, EXTREME, SHARES, FIRST_LARGEST)
