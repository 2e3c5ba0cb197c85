"""Scaled dot product attention."""

import math

import numpy as np

from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.judge.reference import Reference
from sbpcheck.oracle.ops import primitives as prims
from sbpcheck.oracle.ops.arguments import flag, optional, parse_number
from sbpcheck.oracle.ops.checks import axis_tags, need_kind, need_one_dtype, need_shape
from sbpcheck.oracle.ops.definition import Op, OpDoc, only
from sbpcheck.oracle.ops.primitives.definition import Primitive, RankContext, from_table, same_type
from sbpcheck.oracle.ops.primitives.elementwise import elementwise_table
from sbpcheck.oracle.ops.records.loss import SOFTMAX
from sbpcheck.oracle.ops.tracing import Tracer
from sbpcheck.oracle.tensors.dtypes import Array
from sbpcheck.oracle.tensors.tensor import TensorType, shape_name

# Kernels scale the query and the key by the root of the scale, and take scores in base 2.
_SCALING_ROUNDINGS = 6
_LARGEST_SCALE = 16


def _is_past(queries: range, keys: range) -> Array:
    return np.asarray(np.array(keys) <= np.array(queries)[:, None])


def _masked_reference(result: TensorType, x: Reference, *, fill: float) -> Reference:
    past = _is_past(*map(range, result.shape[2:]))
    # A kernel that adds its mask lets a NaN or an infinity through.
    leak = np.where(np.isfinite(x.precise + x.error), 0, np.inf)
    error = np.where(past, x.error, leak)
    return Reference.settled(result, np.where(past, x.precise, fill), error)


def _masked_local(context: RankContext, x: Array, *, fill: float) -> Array:
    return np.where(_is_past(*context.region(context.result)[2:]), x, np.array(fill, x.dtype))


MASK_FUTURE = Primitive(
    name="prims.mask_future",
    result=same_type,
    reference=_masked_reference,
    signature=from_table(elementwise_table()),
    local=_masked_local,
    gradient=lambda g, _y, _x, *, fill: [mask_future(g, fill=0)],
)


def mask_future(scores: Tracer, *, fill: float) -> Tracer:
    """With `fill` wherever a key comes after its query."""
    return MASK_FUTURE.bind(scores, fill=fill)


def _attention(
    query: Tracer, key: Tracer, value: Tracer, *, causal: int = 0, scale: float | None = None
) -> Tracer:
    need_kind(query, "float")
    need_one_dtype(query, key, value)
    q, k = query.type.shape, key.type.shape
    if (len(q), len(k)) != (4, 4) or (*q[:2], q[3]) != (*k[:2], k[3]) or 0 in q[1:] + k[1:]:
        raise InputError(
            f"keys of {shape_name(k)} do not fit queries of {shape_name(q)}; use NxHxLxE and "
            "NxHxSxE, in which only N may be 0, like 2x4x8x16 and 2x4x6x16"
        )
    need_shape(value, "the values", k)
    if scale is not None and not 0 < scale <= _LARGEST_SCALE:
        raise InputError(f"scale={scale} is out of range; use more than 0, up to {_LARGEST_SCALE}")
    keys = prims.transpose(prims.inexact(key), perm=(0, 1, 3, 2))
    scores = prims.scale(prims.matmul(prims.inexact(query), keys), scale or 1 / math.sqrt(q[3]))
    scores = prims.rounded(scores, _SCALING_ROUNDINGS)
    weights = SOFTMAX.bind(mask_future(scores, fill=-math.inf) if causal else scores, axis=3)
    return prims.matmul(weights, prims.inexact(value))


ATTENTION = Op(
    name="attention",
    suite="math",
    doc=OpDoc(
        meaning="softmax(`scale=` query key^T) value, for each of N samples and H heads. The query "
        "is NxHxLxE, and the key and the value are NxHxSxE. The scale is 1 / sqrt(E) by default. "
        "With `causal=1`, query i sees the keys 0 to i.",
        gradient="That of this formula.",
        bound=f"That of this formula, with {_SCALING_ROUNDINGS} more roundings of each score.",
        example="attention/2/f32:2x4x6x8:S1/f32:2x4x6x8:S1/f32:2x4x6x8:S1/causal=1",
    ),
    operands=("query", "key", "value"),
    parameters=(flag("causal"), optional("scale", parse_number, "0.5")),
    define=_attention,
    headroom=only("rounds"),
    scratch=lambda query, key, _value, **_: [(*query.shape[:3], key.shape[2])],
    tags=lambda query, key, _value, **_: [*axis_tags(query, [2, 3]), *axis_tags(key, [2, 3])],
)
