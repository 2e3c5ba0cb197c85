"""The ops of the suite `loss`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.judge.conventions import Outside
from sbpcheck.oracle.ops.arguments import Parameter, choice, optional, parse_integer, parse_number
from sbpcheck.oracle.ops.checks import axis_of, axis_tags, need_kind, need_one_dtype, need_shape
from sbpcheck.oracle.ops.definition import Indexes, Op, Role, Text, does
from sbpcheck.oracle.ops.primitives.arithmetic import mark, minus, scaled
from sbpcheck.oracle.ops.primitives.definition import Apply, T
from sbpcheck.oracle.ops.primitives.shapes import constant
from sbpcheck.oracle.ops.records.gather import UNDECLARED, index_tags, outside_of, resolved
from sbpcheck.oracle.tensors.tensor import TensorType

IGNORED = -100
_REDUCTION = choice("reduction", "mean", "sum", "none")
_LAST_AXIS = Parameter("axis", parse_integer, example="-1", implied="-1")


def _sum_along(apply: Apply[T], x: T, axis: int) -> T:
    return mark(apply, apply("total", x, axes=(axis,)), "whole")


def _sum_all(apply: Apply[T], x: T) -> T:
    return apply("view", apply("total", x, axes=tuple(range(x.type.ndim))), shape=())


def _below_largest(apply: Apply[T], x: T, axis: int) -> T:
    need_kind(x, "float")
    x = mark(apply, mark(apply, x, "settled"), "loose")
    return minus(apply, x, apply("extreme", x, axes=(axis,), largest=True))


def _softmax(apply: Apply[T], x: T, *, axis: int) -> T:
    axis = axis_of(x.type.ndim, axis)
    powers = apply("exp", _below_largest(apply, x, axis))
    return apply("over", powers, _sum_along(apply, powers, axis))


def _softmax_gradient(apply: Apply[T], g: T, y: T, x: T, *, axis: int) -> list[T]:
    weighted = apply("times", g, y)
    return [
        minus(apply, weighted, apply("times", y, _sum_along(apply, weighted, axis % x.type.ndim)))
    ]


SOFTMAX = Op(
    name="softmax",
    suite="loss",
    text=Text(
        meaning="exp(x - m) over its sum along `axis=`, where m is the largest x there.",
        gradient="y (g - sum(g y)), for the result y and the cotangent g.",
        bound="That of this formula. The error of x - m grows with the size of the logits.",
        example="softmax/2/f32:4x6:S0/axis=1",
    ),
    operands=("x",),
    parameters=(_LAST_AXIS,),
    define=_softmax,
    gradient=_softmax_gradient,
    growth=does("rounds"),
    roles=lambda _x, **_: ["logits"],
    tags=lambda x, *, axis: axis_tags(x, [axis]),
)


def _log_softmax(apply: Apply[T], x: T, *, axis: int) -> T:
    axis = axis_of(x.type.ndim, axis)
    below = _below_largest(apply, x, axis)
    total = _sum_along(apply, apply("exp", below), axis)
    return mark(apply, minus(apply, below, apply("log", total)), "settled")


def _log_softmax_gradient(apply: Apply[T], g: T, y: T, x: T, *, axis: int) -> list[T]:
    total = _sum_along(apply, mark(apply, g, "loose"), axis % x.type.ndim)
    return [minus(apply, g, apply("times", apply("exp", y), total))]


LOG_SOFTMAX = replace(
    SOFTMAX,
    name="log_softmax",
    text=Text(
        meaning="x - m - log(sum(exp(x - m))) along `axis=`, where m is the largest x there.",
        gradient="g - exp(y) sum(g), for the result y and the cotangent g.",
        bound="That of this formula, which scales with x and m, and not with the result.",
        example="log_softmax/2/f32:4x6:S0/axis=1",
    ),
    define=_log_softmax,
    gradient=_log_softmax_gradient,
)


def _class_axis(x: TensorType) -> int:
    if x.ndim == 0:
        raise InputError("a 0-d tensor has no classes; use a shape like 8x10, batch by classes")
    return min(1, x.ndim - 1)


def _nll(
    apply: Apply[T],
    x: T,
    targets: T,
    weight: T | None = None,
    *,
    reduction: str,
    ignore: int = IGNORED,
    smoothing: float = 0,
    outside: Outside = UNDECLARED,
) -> T:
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
    x, ones = mark(apply, mark(apply, x, "loose"), "whole"), constant(apply, x, 1, (classes,))
    found = resolved(apply, x, targets, axis, outside, skip=ignore)
    found = apply("view", found, shape=(*shape[:axis], 1, *shape[axis + 1 :]))
    # An ignored target picks zero.
    counted = mark(apply, apply("take", ones, found, axis=0), "whole")
    weights, loss = counted, mark(apply, apply("pick", x, found, axis=axis), "whole")
    if weight is not None:
        weight = mark(apply, mark(apply, weight, "loose"), "whole")
        weights = mark(apply, apply("take", weight, found, axis=0), "whole")
        loss = apply("times", loss, weights)
        x = apply("times", x, apply("view", weight, shape=(classes, *[1] * len(rows[1:]))))
    if smoothing:
        spread = apply("times", _sum_along(apply, x, axis), counted)
        loss = apply(
            "plus", scaled(apply, loss, 1 - smoothing), scaled(apply, spread, smoothing / classes)
        )
    loss = apply("negate", loss)
    if reduction == "none":
        return apply("view", loss, shape=rows)
    total = _sum_all(apply, loss)
    return (
        total
        if reduction == "sum"
        else apply("over", mark(apply, total, "whole"), _sum_all(apply, weights))
    )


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
    text=Text(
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
    growth=does("rounds"),
    roles=_loss_roles,
    tags=_loss_tags,
    conventions=outside_of("nll"),
)


def _cross_entropy(apply: Apply[T], x: T, *others: T, **arguments: Any) -> T:
    return apply("nll", apply("log_softmax", x, axis=_class_axis(x.type)), *others, **arguments)


CROSS_ENTROPY = replace(
    NLL,
    name="cross_entropy",
    text=Text(
        meaning="The `nll` of the `log_softmax` of the logits along the classes.",
        gradient="That of those two ops, for the logits alone.",
        bound="That of those two ops.",
        example="cross_entropy/2/f32:4x6:S0/i64:4:S0/reduction=sum",
    ),
    operands=("logits", "targets", "weights"),
    define=_cross_entropy,
    conventions=outside_of("cross_entropy"),
)


def _mse(apply: Apply[T], x: T, target: T, *, reduction: str) -> T:
    need_kind(x, "float")
    need_one_dtype(x, target)
    need_shape(target, "the target", x.type.shape)
    squares = apply("power", minus(apply, mark(apply, x, "loose"), target), over=2)
    return squares if reduction == "none" else apply(reduction, squares)


MSE = Op(
    name="mse",
    suite="loss",
    text=Text(
        meaning="(x - target) squared; or the sum or the mean of that over all elements.",
        gradient="That of this formula, for both operands.",
        bound="That of this formula.",
        example="mse/2/f32:4x6:S0/f32:4x6:S0/reduction=sum",
    ),
    operands=("x", "target"),
    parameters=(_REDUCTION,),
    define=_mse,
    growth=does("rounds"),
)

ALL = (CROSS_ENTROPY, NLL, MSE, LOG_SOFTMAX, SOFTMAX)
