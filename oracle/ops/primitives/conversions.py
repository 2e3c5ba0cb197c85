"""Changes of dtype."""

from dataclasses import replace

import numpy as np

from sbpcheck.oracle.judge.reference import Reference, Terms, precise_dtype, rank_additions
from sbpcheck.oracle.ops.primitives.definition import (
    Primitive,
    SignatureTable,
    from_table,
    same_type,
)
from sbpcheck.oracle.ops.primitives.elementwise import elementwise_table, value_and_error
from sbpcheck.oracle.ops.tracing import Tracer
from sbpcheck.oracle.tensors.dtypes import Array, DType, bounds, kind_of, precision, widen
from sbpcheck.oracle.tensors.layout import PMAX, PMIN
from sbpcheck.oracle.tensors.tensor import TensorType


def _convert(x: Array, dtype: DType) -> Array:
    if kind_of(dtype) == "float" and kind_of(x.dtype) != "float" and dtype.itemsize == 2:
        x = x.astype(np.float64)
    return widen(x).astype(dtype)


def _convert_reference(result: TensorType, x: Reference, *, dtype: DType) -> Reference:
    source = x.type
    if source.kind == "float" and result.kind != "float":
        return _truncated(result, x)
    if result.kind != "float":
        summand_size = None if result.kind == "bool" else x.summand_size
        return Reference(result, _convert(x.value, dtype), summand_size=summand_size)
    if x.summand_size is not None:
        # Summands that wrap are no larger than the dtype, and as floats would not wrap back.
        size = np.minimum(x.summand_size, source.mesh.size * 2.0 ** (8 * source.dtype.itemsize))
        x = replace(x, terms=Terms(size, np.ones(size.shape), np.zeros(size.shape)), partial=True)
    # Libraries go from a wide dtype to 16 bits by way of f32, which rounds twice.
    twice = dtype.itemsize == 2 and (source.dtype.itemsize == 8 or source.dtype == np.int32)
    if x.terms is None and not twice:
        return Reference(result, _convert(x.value, dtype), partial=x.partial)
    value = widen(x.value).astype(precise_dtype(dtype))
    terms = x.terms or Terms.single(value.astype(np.float64))
    if source.dtype == np.int64:  # Its lowest bits may be gone from `value`.
        terms = replace(terms, grain=np.minimum(terms.grain, 1))
    roundings = 1 + twice * 2.0 ** (precision(dtype) - 24) + rank_additions(x)
    return Reference(result, value, partial=x.partial).rounded(terms, roundings)


def _truncated(result: TensorType, x: Reference) -> Reference:
    """Floats as integers or bools. Where the dtype cannot hold them, devices differ."""
    value = x.precise
    if result.kind == "bool":
        return Reference.settled(result, value != 0, (x.error > 0) & (np.abs(value) <= x.error))
    low, high = bounds(result.dtype)
    fits = (value - x.error > low - 1.0) & (value + x.error < high + 1.0)
    whole, error = value_and_error(np.trunc, x)
    whole = np.where(fits, whole, 0).astype(result.dtype)
    return Reference.settled(result, whole, np.where(fits, error, np.inf))


def _convert_table(x: TensorType, *, dtype: DType) -> SignatureTable:
    floats = x.kind == kind_of(dtype) == "float"
    return elementwise_table(PMAX, PMIN)(x) if floats else elementwise_table()(x)


ASTYPE = Primitive(
    name="prims.astype",
    result=lambda x, *, dtype: replace(same_type(x), dtype=dtype),
    reference=_convert_reference,
    signature=from_table(_convert_table),
    local=lambda _context, x, *, dtype: _convert(x, dtype),
    gradient=lambda g, _y, x, **_: [
        astype(g, dtype=x.type.dtype) if x.type.kind == "float" else None
    ],
)


def astype(x: Tracer, *, dtype: DType) -> Tracer:
    return ASTYPE.bind(x, dtype=dtype)
