"""The ops of the suite `reduce`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.judge.conventions import Conventions
from sbpcheck.oracle.ops import primitives as prims
from sbpcheck.oracle.ops.arguments import flag, integers, optional, parse_integer
from sbpcheck.oracle.ops.checks import axes_of, axis_tags, need_kind
from sbpcheck.oracle.ops.definition import Headroom, Op, OpDoc, Rare, Work, only
from sbpcheck.oracle.ops.primitives.broadcasting import count
from sbpcheck.oracle.ops.tracing import Tracer
from sbpcheck.oracle.tensors.dtypes import DType, parse_dtype
from sbpcheck.oracle.tensors.tensor import Shape, TensorType

_I64 = np.dtype(np.int64)
_KEEPDIMS = flag("keepdims")
_PARAMETERS = (integers("axis", "0", required=False), _KEEPDIMS)
_OVER = "over the axes `axis=`, by default all"


def _dropped(kept: Tracer, axes: Shape, keepdims: int) -> Tracer:
    shape = tuple(n for dim, n in enumerate(kept.type.shape) if keepdims or dim not in axes)
    return prims.reshape(kept, shape=shape)


def _reduction(name: str, reduce: Callable[..., Any], work: Work, doc: OpDoc, **fields: Any) -> Op:
    """`reduce` takes the checked axes, and leaves them in with length 1."""

    def define(x: Tracer, *, axis: Shape | None = None, keepdims: int = 0, **more: Any) -> Tracer:
        axes = axes_of(x.type.ndim, axis)
        kept: Tracer = reduce(x, axes, **more)
        return _dropped(kept, axes, keepdims)

    def headroom(x: TensorType, *, axis: Shape | None = None, **_: Any) -> Headroom:
        return Headroom(work, max(count(x, axes_of(x.ndim, axis)), 1) if work == "adds" else 1)

    return Op(
        name=name,
        suite="reduce",
        doc=doc,
        operands=("x",),
        define=define,
        headroom=headroom,
        tags=lambda x, axis=None, **_: axis_tags(x, axis or range(x.ndim)),
        **{"parameters": _PARAMETERS, **fields},
    )


def _sum(x: Tracer, axes: Shape, widened: bool = True) -> Tracer:
    if x.type.kind == "bool" or (x.type.kind == "int" and widened and x.type.dtype != _I64):
        x = prims.astype(x, dtype=_I64)
    return prims.reduce_sum(x, axes=axes)


SUM = _reduction(
    "sum",
    _sum,
    "adds",
    OpDoc(
        meaning=f"The sum {_OVER}. That of bools is i64, and that of integers follows the "
        "backend's convention.",
        gradient="The cotangent, for each term.",
        bound="That of a sum.",
        example="sum/2/f32:4x6:S0/axis=0",
    ),
    conventions=lambda declared, *_: {"widened": declared.integer_sum == "i64"},
)


def sum_all(x: Tracer) -> Tracer:
    return SUM.bind(x)


def _mean(x: Tracer, axes: Shape) -> Tracer:
    need_kind(x, "float")
    total = prims.reduced(prims.reduce_sum(prims.inexact(x), axes=axes))
    return prims.maybe_partial(prims.div(total, prims.constant(x, count(x.type, axes))))


MEAN = _reduction(
    "mean",
    _mean,
    "rounds",
    OpDoc(
        meaning=f"The mean of floats {_OVER}. That of no elements is NaN.",
        gradient="The cotangent over the global count, for each term.",
        bound="That of a sum that rounds, and a division.",
        example="mean/2/f32:4x6:S0/axis=0",
    ),
)


def mean_all(x: Tracer) -> Tracer:
    return MEAN.bind(x)


def mean_along(x: Tracer, axes: Shape) -> Tracer:
    """The axes stay, with length 1."""
    return MEAN.bind(x, axis=axes, keepdims=1)


def _need_elements(x: Tracer, axes: Shape) -> None:
    if not count(x.type, axes):
        raise InputError(
            "the max or min of an empty tensor is undefined; reduce over non-empty axes"
        )


def _extreme(largest: bool) -> Callable[..., Any]:
    def reduce(x: Tracer, axes: Shape) -> Tracer:
        _need_elements(x, axes)
        return prims.reduce_extreme(x, axes=axes, largest=largest)

    return reduce


MAX, MIN = (
    _reduction(
        name,
        _extreme(largest),
        "compares",
        OpDoc(
            meaning=f"The {word} element {_OVER}, or NaN if there is one.",
            gradient="The cotangent, shared equally among the winners.",
            bound="Exact. A share that is no power of two has the bound of a division.",
            example=f"{name}/2/f32:4x6:S0/axis=0",
        ),
    )
    for name, largest, word in (("max", True, "largest"), ("min", False, "smallest"))
)


def _argmax(
    x: Tracer, *, axis: int | None = None, keepdims: int = 0, dtype: DType = _I64
) -> Tracer:
    need_kind(x, "int", "float")
    axes = axes_of(x.type.ndim, None if axis is None else [axis])
    _need_elements(x, axes)
    if axis is not None:
        return _dropped(prims.argmax(x, axes=axes, dtype=dtype), axes, keepdims)
    first = prims.argmax(prims.reshape(x, shape=(x.type.size,)), axes=(0,), dtype=dtype)
    return prims.reshape(first, shape=(1,) * x.type.ndim * keepdims)


def _argmax_conventions(declared: Conventions, *_: Any) -> dict[str, Any]:
    return {"dtype": parse_dtype(declared.argmax)}


ARGMAX = Op(
    name="argmax",
    suite="reduce",
    doc=OpDoc(
        meaning="The first global index of the largest element along `axis=`, or in the flattened "
        "tensor. NaN is the largest. Its dtype follows the backend's convention.",
        gradient="None.",
        bound="Exact.",
        example="argmax/2/f32:4x6:S0/axis=1",
    ),
    operands=("x",),
    parameters=(optional("axis", parse_integer, "0"), _KEEPDIMS),
    define=_argmax,
    headroom=only("compares"),
    tags=lambda x, axis=None, **_: axis_tags(x, range(x.ndim) if axis is None else [axis]),
    conventions=_argmax_conventions,
)


def _truth(name: str, decisive: bool, meaning: str) -> Op:
    """One `decisive` element settles the result."""

    def reduce(x: Tracer, axes: Shape) -> Tracer:
        x = x if x.type.kind == "bool" else prims.astype(x, dtype=np.dtype(bool))
        return prims.reduce_extreme(x, axes=axes, largest=decisive)

    def roles(x: TensorType, *, axis: Shape | None = None, **_: Any) -> list[Rare]:
        results = x.size // max(count(x, axes_of(x.ndim, axis)), 1)
        return [Rare(decisive, (results + 1) // 2)]

    doc = OpDoc(f"{meaning} {_OVER}, as a bool.", "None.", "Exact.", f"{name}/2/bool:4x6:S0/axis=0")
    return _reduction(name, reduce, "compares", doc, roles=roles)


ALL_TRUE = _truth("all", False, "Whether no element is 0")
ANY_TRUE = _truth("any", True, "Whether some element is not 0")


def _parse_order(text: str) -> float:
    if text.lower() in ("inf", "-inf"):
        return float(text)
    if text not in ("1", "2", "3", "4"):
        raise InputError(f"ord={text} is unknown; use 1, 2, 3, 4, inf or -inf")
    return int(text)


def _norm(x: Tracer, axes: Shape, ord: float = 2) -> Tracer:
    need_kind(x, "float")
    sizes = prims.absolute(x)
    if math.isinf(ord):
        _need_elements(x, axes)
        return prims.reduce_extreme(sizes, axes=axes, largest=ord > 0)
    if ord == 1:
        return prims.reduce_sum(sizes, axes=axes)
    total = prims.reduce_sum(prims.power(sizes, int(ord)), axes=axes)
    return prims.power(total, 1, int(ord))


NORM = _reduction(
    "norm",
    _norm,
    "rounds",
    OpDoc(
        meaning=f"The vector norm of order `ord=` {_OVER}. The orders are 1, 2 (the default), 3, "
        "4, `inf` and `-inf`.",
        gradient="That of its formula. Under `inf` and `-inf` the winners share it equally.",
        bound="That of the powers, their sum and the root.",
        example="norm/2/f32:4x6:S0/axis=1",
    ),
    parameters=(*_PARAMETERS, optional("ord", _parse_order, "1", default=2)),
)
