"""The ops of the suite `loss`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.judge.conventions import Outside
from sbpcheck.oracle.ops import primitives as prims
from sbpcheck.oracle.ops.arguments import Parameter, choice, optional, parse_integer, parse_number
from sbpcheck.oracle.ops.checks import axis_of, axis_tags, need_kind, need_one_dtype, need_shape
from sbpcheck.oracle.ops.definition import Indexes, Op, OpDoc, Role, only
from sbpcheck.oracle.ops.records.gather import UNDECLARED, index_tags, outside_of, resolved
from sbpcheck.oracle.ops.records.reduce import mean_all, sum_all
from sbpcheck.oracle.ops.tracing import Tracer
from sbpcheck.oracle.tensors.tensor import TensorType

IGNORED = -100
_REDUCTION = choice("reduction", "mean", "sum", "none")
_LAST_AXIS = Parameter("axis", parse_integer, example="-1", implied="-1")


def _sum_along(x: Tracer, axis: int) -> Tracer:
    return prims.reduced(prims.reduce_sum(x, axes=(axis,)))


def _sum_all(x: Tracer) -> Tracer:
    return prims.reshape(prims.reduce_sum(x, axes=tuple(range(x.type.ndim))), shape=())


def _below_largest(x: Tracer, axis: int) -> Tracer:
    need_kind(x, "float")
    x = prims.inexact(prims.settled(x))
    return prims.sub(x, prims.reduce_extreme(x, axes=(axis,), largest=True))


def _softmax(x: Tracer, *, axis: int) -> Tracer:
    axis = axis_of(x.type.ndim, axis)
    powers = prims.exp(_below_largest(x, axis))
    return prims.div(powers, _sum_along(powers, axis))


def _softmax_gradient(g: Tracer, y: Tracer, x: Tracer, *, axis: int) -> list[Tracer]:
    weighted = prims.mul(g, y)
    return [prims.sub(weighted, prims.mul(y, _sum_along(weighted, axis % x.type.ndim)))]


SOFTMAX = Op(
    name="softmax",
    suite="loss",
    doc=OpDoc(
        meaning="exp(x - m) over its sum along `axis=`, where m is the largest x there.",
        gradient="y (g - sum(g y)), for the result y and the cotangent g.",
        bound="That of this formula. The error of x - m grows with the size of the logits.",
        example="softmax/2/f32:4x6:S0/axis=1",
    ),
    operands=("x",),
    parameters=(_LAST_AXIS,),
    define=_softmax,
    gradient=_softmax_gradient,
    headroom=only("rounds"),
    roles=lambda _x, **_: ["logits"],
    tags=lambda x, *, axis: axis_tags(x, [axis]),
)


def _log_softmax(x: Tracer, *, axis: int) -> Tracer:
    axis = axis_of(x.type.ndim, axis)
    below = _below_largest(x, axis)
    total = _sum_along(prims.exp(below), axis)
    return prims.settled(prims.sub(below, prims.log(total)))


def _log_softmax_gradient(g: Tracer, y: Tracer, x: Tracer, *, axis: int) -> list[Tracer]:
    total = _sum_along(prims.inexact(g), axis % x.type.ndim)
    return [prims.sub(g, prims.mul(prims.exp(y), total))]


LOG_SOFTMAX = replace(
    SOFTMAX,
    name="log_softmax",
    doc=OpDoc(
        meaning="x - m - log(sum(exp(x - m))) along `axis=`, where m is the largest x there.",
        gradient="g - exp(y) sum(g), for the result y and the cotangent g.",
        bound="That of this formula, which scales with x and m, and not with the result.",
        example="log_softmax/2/f32:4x6:S0/axis=1",
    ),
    define=_log_softmax,
    gradient=_log_softmax_gradient,
)


def log_softmax(x: Tracer, *, axis: int) -> Tracer:
    return LOG_SOFTMAX.bind(x, axis=axis)


def _class_axis(x: TensorType) -> int:
    if x.ndim == 0:
        raise InputError("a 0-d tensor has no classes; use a shape like 8x10, batch by classes")
    return min(1, x.ndim - 1)


def _nll(
    x: Tracer,
    targets: Tracer,
    weight: Tracer | None = None,
    *,
    reduction: str,
    ignore: int = IGNORED,
    smoothing: float = 0,
    outside: Outside = UNDECLARED,
) -> Tracer:
    need_kind(x, "float")
    axis, shape = _class_axis(x.type), x.type.shape
    classes, rows = shape[axis], (*shape[:axis], *shape[axis + 1 :])
    need_shape(targets, "the targets", rows)
    if weight is not None:
        need_one_dtype(x, weight)
        need_shape(weight, "the class weights", (classes,))
    if not (classes and 0 <= smoothing <= 1 and abs(ignore) < 2**31):
        raise InputError(
            "it needs a class or more, smoothing= from 0 to 1, and an ignore= that fits i32"
        )

    # Rounding x as if it were added up first allows for a backend that works on its summands.
    x, ones = prims.reduced(prims.inexact(x)), prims.constant(x, 1, (classes,))
    found = resolved(x, targets, axis, outside, skip=ignore)
    found = prims.reshape(found, shape=(*shape[:axis], 1, *shape[axis + 1 :]))
    # An ignored target picks zero.
    counted = prims.reduced(prims.take(ones, found, axis=0))
    weights, loss = counted, prims.reduced(prims.take_along_axis(x, found, axis=axis))
    if weight is not None:
        weight = prims.reduced(prims.inexact(weight))
        weights = prims.reduced(prims.take(weight, found, axis=0))
        loss = prims.mul(loss, weights)
        x = prims.mul(x, prims.reshape(weight, shape=(classes, *[1] * len(rows[1:]))))
    if smoothing:
        spread = prims.mul(_sum_along(x, axis), counted)
        loss = prims.add(prims.scale(loss, 1 - smoothing), prims.scale(spread, smoothing / classes))
    loss = prims.neg(loss)
    if reduction == "none":
        return prims.reshape(loss, shape=rows)
    total = _sum_all(loss)
    return total if reduction == "sum" else prims.div(prims.reduced(total), _sum_all(weights))


def _loss_roles(x: TensorType, *_: TensorType, ignore: int = IGNORED, **__: Any) -> list[Role]:
    classes = x.shape[_class_axis(x)]
    favourite = ignore if 0 <= ignore < classes else None
    return ["logits", Indexes(classes, x.mesh, ignore, favourite), "positive"]


def _loss_tags(x: TensorType, targets: TensorType, *weight: TensorType, **_: Any) -> Iterator[str]:
    yield from index_tags(x, targets, axis=_class_axis(x))
    if weight:
        yield "weighted"


NLL = Op(
    name="nll",
    suite="loss",
    doc=OpDoc(
        meaning="For each target t, -w[t] x[t], with the classes along axis 1 (0 for a 1-d x) "
        f"and optional class weights w. A target equal to `ignore=`, by default {IGNORED}, gives "
        "0. "
        "`smoothing=` s makes it (1 - s) of that, plus s of the mean of -w x over the classes. "
        "`reduction=mean` divides the sum by that of w[t] over all targets that are not ignored.",
        gradient="That of this formula, for x alone.",
        bound="That of this formula.",
        example="nll/2/f32:4x6:S0/i64:4:S0/reduction=sum",
    ),
    operands=("x", "targets", "weights"),
    counts=(2, 3),
    parameters=(
        _REDUCTION,
        optional("ignore", parse_integer, "0", default=IGNORED),
        optional("smoothing", parse_number, "0.1", default=0),
    ),
    define=_nll,
    constants=(2,),
    headroom=only("rounds"),
    roles=_loss_roles,
    tags=_loss_tags,
    conventions=outside_of("nll"),
)


def _cross_entropy(x: Tracer, *others: Tracer, **arguments: Any) -> Tracer:
    return NLL.bind(log_softmax(x, axis=_class_axis(x.type)), *others, **arguments)


CROSS_ENTROPY = replace(
    NLL,
    name="cross_entropy",
    doc=OpDoc(
        meaning="The `nll` of the `log_softmax` of the logits along the classes.",
        gradient="That of those two ops, for the logits alone.",
        bound="That of those two ops.",
        example="cross_entropy/2/f32:4x6:S0/i64:4:S0/reduction=sum",
    ),
    operands=("logits", "targets", "weights"),
    define=_cross_entropy,
    conventions=outside_of("cross_entropy"),
)


def _mse(x: Tracer, target: Tracer, *, reduction: str) -> Tracer:
    need_kind(x, "float")
    need_one_dtype(x, target)
    need_shape(target, "the target", x.type.shape)
    squares = prims.power(prims.sub(prims.inexact(x), target), 2)
    if reduction == "none":
        return squares
    return sum_all(squares) if reduction == "sum" else mean_all(squares)


MSE = Op(
    name="mse",
    suite="loss",
    doc=OpDoc(
        meaning="(x - target) squared; or the sum or the mean of that over all elements.",
        gradient="That of this formula, for both operands.",
        bound="That of this formula.",
        example="mse/2/f32:4x6:S0/f32:4x6:S0/reduction=sum",
    ),
    operands=("x", "target"),
    parameters=(_REDUCTION,),
    define=_mse,
    headroom=only("rounds"),
)
