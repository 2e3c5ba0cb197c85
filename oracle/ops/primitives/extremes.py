"""The largest and the smallest elements along axes. A reduced axis stays, with length 1."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sbpcheck.oracle.judge.reference import Reference
from sbpcheck.oracle.ops.primitives.arithmetic import mul
from sbpcheck.oracle.ops.primitives.broadcasting import reduced_type, whole_axes_table
from sbpcheck.oracle.ops.primitives.definition import (
    Primitive,
    SignatureTable,
    from_table,
    same_type,
)
from sbpcheck.oracle.ops.tracing import Tracer
from sbpcheck.oracle.tensors.dtypes import Array, DType, bounds, widen
from sbpcheck.oracle.tensors.layout import PMAX, PMIN, Split
from sbpcheck.oracle.tensors.tensor import Shape, TensorType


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
    return {**whole_axes_table(x, axes=axes), **across, (partial,): partial}


REDUCE_EXTREME = Primitive(
    name="prims.reduce_extreme",
    result=reduced_type,
    reference=_extreme_reference,
    signature=from_table(_extreme_table),
    local=lambda _context, x, **how: _extreme(x, **how).astype(x.dtype),
    gradient=lambda g, _y, x, **how: [mul(g, extreme_shares(x, **how))],
)


def reduce_extreme(x: Tracer, *, axes: Shape, largest: bool) -> Tracer:
    return REDUCE_EXTREME.bind(x, axes=axes, largest=largest)


def _shares(x: Array, axes: tuple[int, ...], largest: bool) -> Array:
    winners = widen(x) == _extreme(x, axes, largest)
    return np.asarray(winners / winners.sum(axes, keepdims=True).astype(np.longdouble))


def _shares_reference(
    result: TensorType, x: Reference, *, axes: tuple[int, ...], largest: bool
) -> Reference:
    value, close = _shares(x.value, axes, largest), _too_close(x, axes, largest)
    # Where the extreme is NaN, frameworks give the gradient to it, to nothing, or make it NaN.
    lost = (np.isnan(widen(x.value)) | (x.error == np.inf)).any(axes, keepdims=True)
    exact = Reference(result, value.astype(result.dtype))
    # A share that is no power of two rounds, here or in a division by the number of winners.
    uneven = (np.frexp(value)[0] > 0.5) * np.abs(value).astype(np.float64)
    error = exact.rounded(replace(exact.as_terms, size=uneven, grain=uneven * 0), 4).error
    error = np.where(lost, np.inf, np.where(close, 0.5, error))
    return Reference.settled(result, np.where(close | lost, 0.5, value), error)


# Each element's share of the extreme: 1 / n for each of n equal winners, and 0 for the rest.
EXTREME_SHARES = Primitive(
    name="prims.extreme_shares",
    result=same_type,
    reference=_shares_reference,
    signature=from_table(whole_axes_table),
    local=lambda _context, x, **how: _shares(x, **how).astype(np.float64).astype(x.dtype),
    chooses=True,
)


def extreme_shares(x: Tracer, *, axes: Shape, largest: bool) -> Tracer:
    return EXTREME_SHARES.bind(x, axes=axes, largest=largest)


def _argmax(x: Array, axes: Sequence[int], dtype: DType) -> Array:
    return np.asarray(np.argmax(widen(x), axes[0], keepdims=True), dtype)


def _argmax_reference(
    result: TensorType, x: Reference, *, axes: tuple[int, ...], dtype: DType
) -> Reference:
    value, close = _argmax(x.value, axes, dtype), _too_close(x, axes, True)
    distance = np.abs(np.indices(x.type.shape)[axes[0]] - value)
    return Reference.settled(result, value, (distance * close).max(axes, keepdims=True))


ARGMAX = Primitive(
    name="prims.argmax",
    result=lambda x, *, axes, dtype: replace(reduced_type(x, axes=axes), dtype=dtype),
    reference=_argmax_reference,
    signature=from_table(whole_axes_table),
    local=lambda _context, x, **how: _argmax(x, **how),
)


def argmax(x: Tracer, *, axes: Shape, dtype: DType) -> Tracer:
    return ARGMAX.bind(x, axes=axes, dtype=dtype)
