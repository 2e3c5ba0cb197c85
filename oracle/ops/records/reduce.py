"""The ops of the suite `reduce`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.judge.conventions import Conventions
from sbpcheck.oracle.ops.arguments import flag, integers, optional, parse_integer
from sbpcheck.oracle.ops.checks import axes_of, axis_tags, need_kind
from sbpcheck.oracle.ops.definition import Growth, Op, Rare, Text, Work, does
from sbpcheck.oracle.ops.primitives.arithmetic import mark
from sbpcheck.oracle.ops.primitives.definition import Apply, T
from sbpcheck.oracle.ops.primitives.reductions import count
from sbpcheck.oracle.ops.primitives.shapes import constant
from sbpcheck.oracle.tensors.dtypes import DType, parse_dtype
from sbpcheck.oracle.tensors.tensor import Shape, TensorType

_I64 = np.dtype(np.int64)
_KEEPDIMS = flag("keepdims")
_PARAMETERS = (integers("axis", "0", required=False), _KEEPDIMS)
_OVER = "over the axes `axis=`, by default all"


def _dropped(apply: Apply[T], kept: T, axes: Shape, keepdims: int) -> T:
    shape = tuple(n for dim, n in enumerate(kept.type.shape) if keepdims or dim not in axes)
    return apply("view", kept, shape=shape)


def _reduction(name: str, reduce: Callable[..., Any], work: Work, text: Text, **fields: Any) -> Op:
    """`reduce` takes the checked axes, and leaves them in with length 1."""

    def define(
        apply: Apply[T], x: T, *, axis: Shape | None = None, keepdims: int = 0, **more: Any
    ) -> T:
        axes = axes_of(x.type.ndim, axis)
        kept: T = reduce(apply, x, axes, **more)
        return _dropped(apply, kept, axes, keepdims)

    def growth(x: TensorType, *, axis: Shape | None = None, **_: Any) -> Growth:
        return Growth(work, max(count(x, axes_of(x.ndim, axis)), 1) if work == "adds" else 1)

    return Op(
        name=name,
        suite="reduce",
        text=text,
        operands=("x",),
        define=define,
        growth=growth,
        tags=lambda x, axis=None, **_: axis_tags(x, axis or range(x.ndim)),
        **{"parameters": _PARAMETERS, **fields},
    )


def _sum(apply: Apply[T], x: T, axes: Shape, widened: bool = True) -> T:
    if x.type.kind == "bool" or (x.type.kind == "int" and widened and x.type.dtype != _I64):
        x = apply("convert", x, dtype=_I64)
    return apply("total", x, axes=axes)


SUM = _reduction(
    "sum",
    _sum,
    "adds",
    Text(
        meaning=f"The sum {_OVER}. That of bools is i64, and that of integers follows the "
        "backend's convention.",
        gradient="The cotangent, for each term.",
        bound="That of a sum.",
        example="sum/2/f32:4x6:S0/axis=0",
    ),
    conventions=lambda declared, *_: {"widened": declared.integer_sum == "i64"},
)


def _mean(apply: Apply[T], x: T, axes: Shape) -> T:
    need_kind(x, "float")
    total = mark(apply, apply("total", mark(apply, x, "loose"), axes=axes), "whole")
    return mark(apply, apply("over", total, constant(apply, x, count(x.type, axes))), "partial")


MEAN = _reduction(
    "mean",
    _mean,
    "rounds",
    Text(
        meaning=f"The mean of floats {_OVER}. That of no elements is NaN.",
        gradient="The cotangent over the global count, for each term.",
        bound="That of a sum that rounds, and a division.",
        example="mean/2/f32:4x6:S0/axis=0",
    ),
)


def _need_elements(x: T, axes: Shape) -> None:
    if not count(x.type, axes):
        raise InputError("no elements have an extreme; reduce over axes that are not empty")


def _extreme(largest: bool) -> Callable[..., Any]:
    def reduce(apply: Apply[T], x: T, axes: Shape) -> T:
        _need_elements(x, axes)
        return apply("extreme", x, axes=axes, largest=largest)

    return reduce


MAX, MIN = (
    _reduction(
        name,
        _extreme(largest),
        "compares",
        Text(
            meaning=f"The {word} element {_OVER}, or NaN if there is one.",
            gradient="The cotangent, shared equally among the winners.",
            bound="Exact. A share that is no power of two has the bound of a division.",
            example=f"{name}/2/f32:4x6:S0/axis=0",
        ),
    )
    for name, largest, word in (("max", True, "largest"), ("min", False, "smallest"))
)


def _argmax(
    apply: Apply[T], x: T, *, axis: int | None = None, keepdims: int = 0, dtype: DType = _I64
) -> T:
    need_kind(x, "int", "float")
    axes = axes_of(x.type.ndim, None if axis is None else [axis])
    _need_elements(x, axes)
    if axis is not None:
        return _dropped(apply, apply("first_largest", x, axes=axes, dtype=dtype), axes, keepdims)
    first = apply("first_largest", apply("view", x, shape=(x.type.size,)), axes=(0,), dtype=dtype)
    return apply("view", first, shape=(1,) * x.type.ndim * keepdims)


def _argmax_conventions(declared: Conventions, *_: Any) -> dict[str, Any]:
    return {"dtype": parse_dtype(declared.argmax)}


ARGMAX = Op(
    name="argmax",
    suite="reduce",
    text=Text(
        meaning="The first global index of the largest element along `axis=`, or in the flattened "
        "tensor. NaN is the largest. Its dtype follows the backend's convention.",
        gradient="None.",
        bound="Exact.",
        example="argmax/2/f32:4x6:S0/axis=1",
    ),
    operands=("x",),
    parameters=(optional("axis", parse_integer, "0"), _KEEPDIMS),
    define=_argmax,
    growth=does("compares"),
    tags=lambda x, axis=None, **_: axis_tags(x, range(x.ndim) if axis is None else [axis]),
    conventions=_argmax_conventions,
)


def _truth(name: str, decisive: bool, meaning: str) -> Op:
    """One `decisive` element settles the result."""

    def reduce(apply: Apply[T], x: T, axes: Shape) -> T:
        x = x if x.type.kind == "bool" else apply("convert", x, dtype=np.dtype(bool))
        return apply("extreme", x, axes=axes, largest=decisive)

    def roles(x: TensorType, *, axis: Shape | None = None, **_: Any) -> list[Rare]:
        results = x.size // max(count(x, axes_of(x.ndim, axis)), 1)
        return [Rare(decisive, (results + 1) // 2)]

    text = Text(f"{meaning} {_OVER}, as a bool.", "None.", "Exact.", f"{name}/2/bool:4x6:S0/axis=0")
    return _reduction(name, reduce, "compares", text, roles=roles)


ALL_TRUE = _truth("all", False, "Whether no element is 0")
ANY_TRUE = _truth("any", True, "Whether some element is not 0")


def _parse_order(text: str) -> float:
    if text.lower() in ("inf", "-inf"):
        return float(text)
    if text not in ("1", "2", "3", "4"):
        raise InputError(f"ord={text} is unknown; use 1, 2, 3, 4, inf or -inf")
    return int(text)


def _norm(apply: Apply[T], x: T, axes: Shape, ord: float = 2) -> T:
    need_kind(x, "float")
    sizes = apply("abs", x)
    if math.isinf(ord):
        _need_elements(x, axes)
        return apply("extreme", sizes, axes=axes, largest=ord > 0)
    if ord == 1:
        return apply("total", sizes, axes=axes)
    total = apply("total", apply("power", sizes, over=ord), axes=axes)
    return apply("power", total, over=1, under=ord)


NORM = _reduction(
    "norm",
    _norm,
    "rounds",
    Text(
        meaning=f"The vector norm of order `ord=` {_OVER}. The orders are 1, 2 (the default), 3, "
        "4, `inf` and `-inf`.",
        gradient="That of its formula. Under `inf` and `-inf` the winners share it equally.",
        bound="That of the powers, their sum and the root.",
        example="norm/2/f32:4x6:S0/axis=1",
    ),
    parameters=(*_PARAMETERS, optional("ord", _parse_order, "1", default=2)),
)

ALL = (SUM, MEAN, MAX, MIN, ARGMAX, ALL_TRUE, ANY_TRUE, NORM)
