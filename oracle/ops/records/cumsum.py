"""Running sums."""

from dataclasses import replace

import numpy as np

from sbpcheck.oracle.judge.reference import Reference, summed
from sbpcheck.oracle.ops.arguments import AXIS
from sbpcheck.oracle.ops.checks import axis_of, axis_tags, need_kind
from sbpcheck.oracle.ops.definition import Headroom, Op, OpDoc
from sbpcheck.oracle.ops.primitives.definition import (
    Primitive,
    SignatureTable,
    from_table,
    non_partial_entries,
    same_type,
)
from sbpcheck.oracle.ops.tracing import Tracer
from sbpcheck.oracle.tensors.dtypes import Array, accumulator
from sbpcheck.oracle.tensors.layout import PAVG, P
from sbpcheck.oracle.tensors.tensor import TensorType


def _running(x: Array, axis: int, reverse: bool) -> Array:
    """One term after another."""
    flipped, terms = (axis,) * reverse, x.astype(accumulator(x.dtype), copy=False)
    sums = np.add.accumulate(np.flip(terms, flipped), axis, terms.dtype)
    return np.flip(sums, flipped).astype(x.dtype, order="C")


def _reference(result: TensorType, x: Reference, *, axis: int, reverse: bool) -> Reference:
    sums = summed(result, [x], lambda a: _running(a, axis, reverse), result.shape[axis])
    counts = _running(np.ones(result.shape), axis, reverse)
    return replace(sums, terms=sums.terms and replace(sums.terms, count=counts))


def _table(x: TensorType, *, axis: int, reverse: bool) -> SignatureTable:
    return {(entry,): entry for entry in (*non_partial_entries(x, but=[axis]), P, PAVG)}


RUNNING_SUM = Primitive(
    name="prims.running_sum",
    result=same_type,
    reference=_reference,
    signature=from_table(_table),
    local=lambda _context, x, *, axis, reverse: _running(x, axis, reverse),
    gradient=lambda g, _y, _x, *, axis, reverse: [running_sum(g, axis=axis, reverse=not reverse)],
    carries_errors=True,
)


def running_sum(x: Tracer, *, axis: int, reverse: bool) -> Tracer:
    return RUNNING_SUM.bind(x, axis=axis, reverse=reverse)


def _cumsum(x: Tracer, *, axis: int) -> Tracer:
    need_kind(x, "int", "float")
    return running_sum(x, axis=axis_of(x.type.ndim, axis), reverse=False)


def _headroom(x: TensorType, *, axis: int) -> Headroom:
    terms = max(x.shape[axis], 1)
    return Headroom("adds", terms, terms)


CUMSUM = Op(
    name="cumsum",
    suite="reduce",
    doc=OpDoc(
        meaning="Each element plus all those before it along `axis=`. It keeps the dtype, so "
        "integers wrap.",
        gradient="The running sum of the cotangent, from the other end.",
        bound="That of a sum.",
        example="cumsum/2/f32:4x6:S0/axis=1",
    ),
    operands=("x",),
    parameters=(AXIS,),
    define=_cumsum,
    headroom=_headroom,
    tags=lambda x, *, axis: axis_tags(x, [axis]),
)
