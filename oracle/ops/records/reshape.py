"""The ops of the suite `reshape`."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.ops import primitives as prims
from sbpcheck.oracle.ops.arguments import AXIS, SHAPE, integers, optional, parse_integer
from sbpcheck.oracle.ops.checks import axes_of, axis_of, axis_tags
from sbpcheck.oracle.ops.definition import Op, OpDoc, only
from sbpcheck.oracle.ops.primitives.shapes import RESHAPE as RESHAPE_PRIMITIVE
from sbpcheck.oracle.ops.tracing import Tracer
from sbpcheck.oracle.tensors.splits import UNEVEN_RULES, region_shape, regions
from sbpcheck.oracle.tensors.tensor import Shape, TensorType, shape_name


def _reshaped(x: TensorType, *, shape: Shape) -> Shape:
    known = math.prod(length for length in shape if length != -1)
    if shape.count(-1) > 1 or (-1 in shape and not known):
        raise InputError(f"-1 in {shape_name(shape)} could be any length; write the length out")
    full = tuple(x.size // known if length == -1 else length for length in shape)
    if math.prod(full) != x.size:
        raise InputError(
            f"{shape_name(x.shape)} cannot become {shape_name(shape)}; "
            f"use a shape of {x.size} elements"
        )
    return full


def _flattened(x: TensorType, *, start: int = 0, end: int = -1) -> Shape:
    shape = x.shape or (1,)
    first, last = axis_of(len(shape), start), axis_of(len(shape), end)
    if first > last:
        raise InputError(f"start={start} lies behind end={end}; swap them")
    return (*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :])


def _squeezed(x: TensorType, *, axis: Shape | None = None) -> Shape:
    axes = axes_of(x.ndim, axis)
    return tuple(n for dim, n in enumerate(x.shape) if n != 1 or dim not in axes)


def _expanded(x: TensorType, *, axis: int) -> Shape:
    axis = axis_of(x.ndim + 1, axis)
    return (*x.shape[:axis], 1, *x.shape[axis:])


def _view(
    name: str, new_shape: Callable[..., Shape], meaning: str, example: str, **fields: Any
) -> Op:
    """An op that keeps the elements in their row-major order."""

    def define(*operands: Tracer, **arguments: Any) -> Tracer:
        return prims.reshape(operands[0], shape=new_shape(*(x.type for x in operands), **arguments))

    def tags(x: TensorType, *others: TensorType, **arguments: Any) -> Iterator[str]:
        if x.layout is None:
            return
        shape = new_shape(x, *others, **arguments)
        if any(
            RESHAPE_PRIMITIVE.signature(x, rule=rule, shape=shape) is None for rule in UNEVEN_RULES
        ):
            yield "moves_data"
        shards = (region_shape(r) for rule in UNEVEN_RULES for r in regions(x, rule).values())
        if any(
            own == 1 < whole for shard in shards for own, whole in zip(shard, x.shape, strict=True)
        ):
            yield "unit_shard"

    return Op(
        name=name,
        suite="reshape",
        doc=OpDoc(meaning, "The cotangent, in the shape of x.", "Exact.", example),
        define=define,
        headroom=only("moves"),
        tags=tags,
        aliases=True,
        **{"operands": ("x",), **fields},
    )


RESHAPE = _view(
    "reshape",
    _reshaped,
    "The elements in row-major order, in `shape=`, where one length may be -1. It is free just "
    "when some layout of the result leaves every rank with the elements that it holds. That "
    "depends on the lengths, the mesh and the split rule, and on 2-D meshes it is not the product "
    "of the 1-D tables: on `2x2`, `2x6` as `S0,S1` becomes `12` as `S0,S0` for free, and `4x6` "
    "does not become `24`.",
    "reshape/2/f32:4x6:S0/shape=4x2x3",
    parameters=(SHAPE,),
)
RESHAPE_LIKE = _view(
    "reshape_like",
    lambda x, like: _reshaped(x, shape=like.shape),
    "A `reshape` to the global shape of another tensor, whose layout and elements do not matter.",
    "reshape_like/2/f32:4x6:S0/f32:24:S0",
    operands=("x", "like"),
    constants=(1,),
)
FLATTEN = _view(
    "flatten",
    _flattened,
    "A `reshape` that merges the dimensions from `start=` to `end=`, by default all.",
    "flatten/2/f32:4x6x2:S0/end=1",
    parameters=(
        optional("start", parse_integer, "1", default=0),
        optional("end", parse_integer, "1", default=-1),
    ),
)
SQUEEZE = _view(
    "squeeze",
    _squeezed,
    "A `reshape` that drops the dimensions of global length 1, or those among `axis=`. As in "
    "torch, a named dimension of another length stays.",
    "squeeze/2/f32:2x1x6:S0",
    parameters=(integers("axis", "0", required=False),),
)
EXPAND_DIMS = _view(
    "expand_dims",
    _expanded,
    "A `reshape` with a new dimension of length 1, which is the result's `axis=`.",
    "expand_dims/2/f32:4x6:S0/axis=1",
    parameters=(AXIS,),
)


def _transpose(x: Tracer, *, perm: Shape | None = None) -> Tracer:
    ndim = x.type.ndim
    if perm is not None and len(axes_of(ndim, perm)) != ndim:
        raise InputError(f"perm= leaves out an axis; name all {ndim}")
    order = reversed(range(ndim)) if perm is None else perm
    return prims.transpose(x, perm=tuple(axis % ndim for axis in order))


TRANSPOSE = Op(
    name="transpose",
    suite="reshape",
    doc=OpDoc(
        meaning="Dimension i of the result is dimension `perm[i]` of x. With no `perm=`, the "
        "dimensions are reversed.",
        gradient="The cotangent, transposed back.",
        bound="Exact.",
        example="transpose/2/f32:4x6x2:S0/perm=2,0,1",
    ),
    operands=("x",),
    parameters=(integers("perm", "1,0", required=False),),
    define=_transpose,
    headroom=only("moves"),
    tags=lambda x, perm=(): axis_tags(x, [axis for axis in perm if axis < 0]),
    aliases=True,
)
