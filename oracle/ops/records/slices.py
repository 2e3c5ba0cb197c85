"""The ops of the suite `gather` that cut and join along an axis."""

from collections.abc import Iterator
from typing import Any

from sbpcheck.oracle.errors import InputError, RefusalError, UndeclaredError
from sbpcheck.oracle.judge.conventions import Conventions
from sbpcheck.oracle.ops import primitives as prims
from sbpcheck.oracle.ops.arguments import AXIS, INPLACE, TRACED, Parameter, optional, parse_integer
from sbpcheck.oracle.ops.checks import axis_of, axis_tags, need_one_dtype, need_shape
from sbpcheck.oracle.ops.definition import Op, OpDoc, only
from sbpcheck.oracle.ops.tracing import Tracer
from sbpcheck.oracle.tensors.tensor import Shape, TensorType

_START = Parameter("start", parse_integer, example="1")
_MOST_PARTS = 8


def _extent(size: int, step: int) -> int:
    return (size - 1) * step + 1 if size else 0


def _fits(length: int, start: int, extent: int) -> bool:
    return 0 <= (start + length if start < 0 else start) <= length - extent


def _span(length: int, start: int, size: int, step: int, beyond: str | None) -> range:
    extent = _extent(size, step)
    if size < 0 or step < 1 or extent > length:
        raise InputError(
            f"{size} elements at a step of {step} do not fit a length of {length}; "
            "use a step of 1 or more, and a size from 0 up to what fits"
        )
    if not _fits(length, start, extent) and not size:
        raise InputError(f"an empty slice cannot start at {start}; use {-length} to {length}")
    if not _fits(length, start, extent) and beyond is None:
        raise UndeclaredError("a start out of range")
    if not _fits(length, start, extent) and beyond == "refuse":
        raise RefusalError(f"{extent} elements from {start} are out of range for length {length}")
    first = min(max(start + length if start < 0 else start, 0), length - extent)
    return range(first, first + extent, step)


def _conventions(declared: Conventions, *_: Any) -> dict[str, Any]:
    return {"beyond": declared.start}


def _tags(x: TensorType, axis: int, start: int, extent: int) -> Iterator[str]:
    yield from axis_tags(x, [axis])
    if not _fits(x.shape[axis], start, extent):
        yield "start_outside"


def _slice(
    x: Tracer,
    *,
    axis: int,
    start: int,
    size: int,
    step: int = 1,
    beyond: str | None = "clamp",
    **_: Any,
) -> Tracer:
    axis = axis_of(x.type.ndim, axis)
    return prims.slice_along(
        x, axis=axis, span=_span(x.type.shape[axis], start, size, step, beyond)
    )


SLICE = Op(
    name="slice",
    suite="gather",
    doc=OpDoc(
        meaning="`size=` elements along `axis=`, every `step=`-th from `start=`. A negative start "
        "counts from the end.",
        gradient="The cotangent, in its place among zeros.",
        bound="Exact.",
        example="slice/2/f32:4x6:S0/axis=1/start=1/size=4",
    ),
    operands=("x",),
    parameters=(
        AXIS,
        _START,
        Parameter("size", parse_integer, example="2"),
        optional("step", parse_integer, "2", default=1),
        TRACED,
    ),
    define=_slice,
    headroom=only("moves"),
    tags=lambda x, *, axis, start, size, step=1, **_: _tags(x, axis, start, _extent(size, step)),
    conventions=_conventions,
    aliases=True,
)


def _like_but_along(x: Tracer, other: Tracer, axis: int) -> Shape:
    length = other.type.shape[axis] if other.type.ndim == x.type.ndim else 1
    return (*x.type.shape[:axis], length, *x.type.shape[axis + 1 :])


def _update_slice(
    x: Tracer,
    update: Tracer,
    *,
    axis: int,
    start: int,
    beyond: str | None = "clamp",
    **_: Any,
) -> Tracer:
    axis = axis_of(x.type.ndim, axis)
    need_one_dtype(x, update)
    need_shape(update, "the update", _like_but_along(x, update, axis))
    span = _span(x.type.shape[axis], start, update.type.shape[axis], 1, beyond)
    return prims.update_slice(x, update, axis=axis, span=span)


UPDATE_SLICE = Op(
    name="update_slice",
    suite="gather",
    doc=OpDoc(
        meaning="x with the update in the place of the slice from `start=` along `axis=`.",
        gradient="For x, the cotangent with zeros in that slice. For the update, that slice of it.",
        bound="Exact, unless one operand is partial and the other must be divided into summands.",
        example="update_slice/2/f32:4x6:S0/f32:4x2:S0/axis=1/start=3",
    ),
    operands=("x", "update"),
    parameters=(AXIS, _START, INPLACE, TRACED),
    define=_update_slice,
    headroom=only("moves"),
    tags=lambda x, update, *, axis, start, **_: _tags(x, axis, start, update.shape[axis]),
    conventions=_conventions,
)


def _concat(*parts: Tracer, axis: int) -> Tracer:
    axis = axis_of(parts[0].type.ndim, axis)
    need_one_dtype(*parts)
    for part in parts[1:]:
        need_shape(part, "a part", _like_but_along(parts[0], part, axis))
    return prims.concatenate(*parts, axis=axis)


CONCAT = Op(
    name="concat",
    suite="gather",
    doc=OpDoc(
        meaning=f"2 to {_MOST_PARTS} tensors, one after another along `axis=`.",
        gradient="Each part's slice of the cotangent.",
        bound="Exact, unless one part is partial and another must be divided into summands.",
        example="concat/2/f32:4x6:S0/f32:4x2:S0/axis=1",
    ),
    operands=("first", "second"),
    counts=tuple(range(2, _MOST_PARTS + 1)),
    parameters=(AXIS,),
    define=_concat,
    headroom=only("moves"),
    tags=lambda *parts, axis: [tag for part in parts for tag in axis_tags(part, [axis])],
)
