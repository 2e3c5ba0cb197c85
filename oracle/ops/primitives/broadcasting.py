"""Broadcasting and summing, each of which is the other's gradient.

A reduced axis stays, with length 1.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sbpcheck.oracle.judge.reference import summed
from sbpcheck.oracle.ops.primitives.definition import (
    Primitive,
    RankContext,
    SignatureTable,
    entries,
    from_table,
    non_partial_entries,
)
from sbpcheck.oracle.ops.primitives.shapes import reshape
from sbpcheck.oracle.ops.tracing import Tracer
from sbpcheck.oracle.tensors.dtypes import Array, accumulator
from sbpcheck.oracle.tensors.layout import PAVG, B, Entry, P, Split
from sbpcheck.oracle.tensors.tensor import Shape, TensorType


def aligned(x: TensorType, shape: Shape, dim: int) -> Entry:
    """The entry that `x` needs for its broadcast to `shape` to be split along `dim`."""
    own = dim - (len(shape) - x.ndim)
    return Split(own) if own >= 0 and x.shape[own] == shape[dim] else B


def _broadcast_table(x: TensorType, *, shape: Shape) -> SignatureTable:
    table: dict[tuple[Entry, ...], Entry] = {
        (aligned(x, shape, dim),): Split(dim) for dim in range(len(shape))
    }
    return table | {(entry,): entry for entry in entries(x, but=range(x.ndim))}


def unbroadcast(cotangent: Tracer, x: Tracer) -> Tracer:
    """The gradient of an operand that was broadcast."""
    shape = cotangent.type.shape
    if shape == x.type.shape:
        return cotangent
    axes = tuple(dim for dim in range(len(shape)) if aligned(x.type, shape, dim) == B)
    return reshape(reduce_sum(cotangent, axes=axes), shape=x.type.shape)


BROADCAST_TO = Primitive(
    name="prims.broadcast_to",
    result=lambda x, *, shape: x.resized(shape),
    reference=lambda result, x, *, shape: x.moved(result, lambda a: np.broadcast_to(a, shape)),
    signature=from_table(_broadcast_table),
    local=lambda context, x, **_: np.broadcast_to(x, context.shape).copy(),
    gradient=lambda g, _y, x, **_: [unbroadcast(g, x)],
)


def broadcast_to(x: Tracer, *, shape: Shape) -> Tracer:
    return BROADCAST_TO.bind(x, shape=shape)


def count(x: TensorType, axes: Sequence[int]) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def reduced_type(x: TensorType, *, axes: Sequence[int], **_: Any) -> TensorType:
    return x.resized(tuple(1 if dim in axes else length for dim, length in enumerate(x.shape)))


def whole_axes_table(x: TensorType, *, axes: Sequence[int], **_: Any) -> SignatureTable:
    return {(entry,): entry for entry in non_partial_entries(x, but=axes)}


def _sum_table(x: TensorType, *, axes: Sequence[int]) -> SignatureTable:
    across: SignatureTable = {(Split(axis),): P for axis in axes}
    return {**whole_axes_table(x, axes=axes), **across, (P,): P, (PAVG,): PAVG}


def _sum_local(context: RankContext, x: Array, *, axes: Sequence[int]) -> Array:
    """One term after another."""
    terms = math.prod(x.shape[axis] for axis in axes)
    rows = np.moveaxis(x, axes, range(len(axes))).reshape(terms, *context.shape)
    if not terms:
        return np.zeros(context.shape, x.dtype)
    rows = rows[context.order(terms)].astype(accumulator(x.dtype), copy=False)
    return np.asarray(np.add.accumulate(rows, dtype=rows.dtype)[-1]).astype(x.dtype)


REDUCE_SUM = Primitive(
    name="prims.reduce_sum",
    result=reduced_type,
    reference=lambda result, x, *, axes: summed(
        result, [x], lambda a: a.sum(axes, a.dtype, keepdims=True), count(x.type, axes)
    ),
    signature=from_table(_sum_table),
    local=_sum_local,
    narrow_additions="block",
    gradient=lambda g, _y, x, **_: [broadcast_to(g, shape=x.type.shape)],
)


def reduce_sum(x: Tracer, *, axes: Shape) -> Tracer:
    return REDUCE_SUM.bind(x, axes=axes)
