"""The normalisations of the suite `math`."""

from typing import Any

from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.ops import primitives as prims
from sbpcheck.oracle.ops.arguments import optional, parse_integer, parse_number
from sbpcheck.oracle.ops.checks import axis_of, axis_tags, need_kind, need_one_dtype, need_shape
from sbpcheck.oracle.ops.definition import Op, OpDoc, only
from sbpcheck.oracle.ops.primitives.broadcasting import count
from sbpcheck.oracle.ops.records.math import along
from sbpcheck.oracle.ops.records.reduce import mean_along
from sbpcheck.oracle.ops.tracing import Tracer
from sbpcheck.oracle.tensors.tensor import Shape

_EPS = 1e-5
_EPS_PARAMETER = optional("eps", parse_number, "0.001", default=_EPS)
_BOUND = "That of this formula, with its products multiplied out, as in mean(x^2) - mean(x)^2."


def _mean(x: Tracer, axes: Shape) -> Tracer:
    return prims.reduced(mean_along(x, axes))


def _checked(eps: float, *operands: Tracer) -> list[Tracer]:
    need_kind(operands[0], "float")
    need_one_dtype(*operands)
    if not 0 < eps <= 1:
        raise InputError(f"eps={eps} is out of range; use more than 0, up to 1")
    # The result is linear in the weight and the bias, so a backend may work on their summands.
    return [
        prims.reduced(prims.inexact(x)) if position in (1, 2) else prims.inexact(prims.settled(x))
        for position, x in enumerate(operands)
    ]


def _by_own_statistics(x: Tracer, axes: Shape, eps: float) -> Tracer:
    centred = prims.sub(x, _mean(x, axes))
    variance = _mean(prims.mul(centred, centred), axes)
    return prims.div(centred, prims.power(prims.shift(variance, eps), 1, 2))


def _affine(x: Tracer, weight: Tracer | None = None, bias: Tracer | None = None) -> Tracer:
    x = x if weight is None else prims.mul(x, weight)
    return x if bias is None else prims.add(x, bias)


def _layer_norm(*operands: Tracer, axis: int = -1, eps: float = _EPS) -> Tracer:
    x, *affine = _checked(eps, *operands)
    axis = axis_of(x.type.ndim, axis)
    for parameter in affine:
        need_shape(parameter, "the weight or the bias", x.type.shape[axis:])
    if 0 in x.type.shape[axis:]:
        raise InputError("it has nothing to normalise; use lengths of 1 or more from axis= on")
    return _affine(_by_own_statistics(x, tuple(range(axis, x.type.ndim)), eps), *affine)


LAYER_NORM = Op(
    name="layer_norm",
    suite="math",
    doc=OpDoc(
        meaning="(x - mean) / sqrt(variance + `eps=`), over the dimensions from `axis=` on, by "
        "default the last alone. Then times the weight and plus the bias, if it has them. The "
        f"variance is the biased one, and `eps` is {_EPS} by default.",
        gradient="That of this formula.",
        bound=_BOUND,
        example="layer_norm/2/f32:4x6:S0/f32:6:B/f32:6:B",
    ),
    operands=("x", "weight", "bias"),
    counts=(1, 2, 3),
    parameters=(optional("axis", parse_integer, "1", default=-1), _EPS_PARAMETER),
    define=_layer_norm,
    headroom=only("rounds"),
    tags=lambda x, *_, axis=-1, **__: axis_tags(x, range(axis % x.ndim, x.ndim)),
)


def _batch_norm(*operands: Tracer, eps: float = _EPS) -> Tracer:
    x, *lines = _checked(eps, *operands)
    ndim = x.type.ndim
    if ndim < 2 or not x.type.shape[1]:
        raise InputError("it needs channels along axis 1; use a shape like 8x3 or 8x3x4x4")
    for line in lines:
        need_shape(line, "each operand after x", x.type.shape[1:2])
    lines = [along(line, ndim, 1) for line in lines]
    if len(lines) == 4:
        spread = prims.sqrt(prims.shift(lines[3], eps))  # A given variance may be negative.
        return _affine(prims.div(prims.sub(x, lines[2]), spread), *lines[:2])
    axes = (0, *range(2, ndim))
    if count(x.type, axes) < 2:
        raise InputError("a channel has fewer than 2 values; use a larger batch")
    return _affine(_by_own_statistics(x, axes, eps), *lines)


def _batch_tags(x: Any, *lines: Any, **_: Any) -> Any:
    return axis_tags(x, () if len(lines) == 4 else (0, *range(2, x.ndim)))


BATCH_NORM = Op(
    name="batch_norm",
    suite="math",
    doc=OpDoc(
        meaning="As `layer_norm`, but for each channel of axis 1, over all other axes. Given a "
        "mean and a variance it uses those, as in inference.",
        gradient="That of this formula, for all but the given mean and variance.",
        bound=_BOUND,
        example="batch_norm/2/f32:4x6:S1/f32:6:S0/f32:6:S0",
    ),
    operands=("x", "weight", "bias", "mean", "variance"),
    counts=(1, 3, 5),
    parameters=(_EPS_PARAMETER,),
    define=_batch_norm,
    constants=(3, 4),
    headroom=only("rounds"),
    roles=lambda *_, **__: [None, None, None, None, "positive"],
    tags=_batch_tags,
)
