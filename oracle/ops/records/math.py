"""The ops of the suite `math`, but for the normalisations."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.ops import primitives as prims
from sbpcheck.oracle.ops.arguments import (
    DTYPE,
    INPLACE,
    SCALAR,
    TRACED,
    Parameter,
    choice,
    optional,
    parse_integer,
    parse_number,
)
from sbpcheck.oracle.ops.checks import (
    axis_of,
    axis_tags,
    broadcast_shape,
    need_fit,
    need_kind,
    need_one_dtype,
    need_shape,
)
from sbpcheck.oracle.ops.definition import Headroom, Op, OpDoc, Role, Work, only
from sbpcheck.oracle.ops.primitives.arithmetic import div_gradient
from sbpcheck.oracle.ops.tracing import Tracer
from sbpcheck.oracle.tensors.dtypes import DType, dtype_name, kind_of
from sbpcheck.oracle.tensors.tensor import Shape, TensorType, shape_name


def _binary(primitive: Callable[[Tracer, Tracer], Tracer]) -> Callable[..., Any]:
    def define(
        x: Tracer,
        y: Tracer | None = None,
        *,
        scalar: float | None = None,
        traced: int = 0,
        **_: Any,
    ) -> Tracer:
        need_kind(x, "int", "float")
        if (y is None) == (scalar is None):
            raise InputError("it needs a second operand or scalar=, and not both; give it one")
        if scalar is not None:
            need_fit(x, "scalar", scalar)
            y = prims.constant(x, scalar)
        elif traced:
            raise InputError("traced=1 is for a scalar; drop it, or use scalar=")
        assert y is not None
        need_one_dtype(x, y)
        broadcast_shape(x.type.shape, y.type.shape)
        return primitive(x, y)

    return define


def _copies(x: TensorType, y: TensorType) -> int:
    """The most copies of one element that broadcasting makes."""
    size = math.prod(broadcast_shape(x.shape, y.shape))
    return max(size // max(min(x.size, y.size), 1), 1)


def _digits(scalar: float) -> int:
    """How many times as many significant values there are after working with a scalar."""
    top, bottom = abs(scalar).as_integer_ratio()
    return max(top, bottom) + 1


def _binary_headroom(work: Work) -> Callable[..., Headroom]:
    def headroom(
        x: TensorType, y: TensorType | None = None, *, scalar: float = 0, **_: Any
    ) -> Headroom:
        if y is not None:
            return Headroom(work, terms=2 if work == "adds" else 1, gradient_terms=_copies(x, y))
        digits = _digits(scalar)
        return (
            Headroom("rounds") if x.kind == "float" and digits > 256 else Headroom("adds", digits)
        )

    return headroom


def _binary_tags(x: TensorType, y: TensorType | None = None, **_: Any) -> Iterator[str]:
    if y is not None and x.shape != y.shape:
        yield "broadcast"


ADD = Op(
    name="add",
    suite="math",
    doc=OpDoc(
        meaning="x + y with numpy's broadcasting, or x + `scalar=`.",
        gradient="The cotangent, summed over the copies that broadcasting made.",
        bound="That of a sum.",
        example="add/2/f32:4x6:S0/f32:6:B",
    ),
    operands=("x", "y"),
    counts=(1, 2),
    parameters=(SCALAR, INPLACE, TRACED),
    define=_binary(prims.add),
    headroom=_binary_headroom("adds"),
    tags=_binary_tags,
)


def add(x: Tracer, y: Tracer) -> Tracer:
    return ADD.bind(x, y)


MUL = Op(
    name="mul",
    suite="math",
    doc=OpDoc(
        meaning="x times y with numpy's broadcasting, or x times `scalar=`.",
        gradient="The cotangent times the other operand, summed over broadcast copies.",
        bound="That of a product.",
        example="mul/2/f32:4x6:S0/f32:4x6:S0",
    ),
    operands=("x", "y"),
    counts=(1, 2),
    parameters=(SCALAR, INPLACE, TRACED),
    define=_binary(prims.mul),
    headroom=_binary_headroom("multiplies"),
    tags=_binary_tags,
)


def _div(x: Tracer, y: Tracer) -> Tracer:
    need_kind(x, "float")
    need_one_dtype(x, y)
    broadcast_shape(x.type.shape, y.type.shape)
    return prims.div(prims.inexact(x), prims.divisor(y))


def _div_gradient(g: Tracer, result: Tracer, x: Tracer, y: Tracer) -> list[Tracer]:
    """Open where y is zero: an earlier op may drop that infinity, or multiply it by zero."""
    of_x, of_y = div_gradient(g, result, x, prims.divisor(y, any_zero=True))
    return [of_x, prims.inexact(of_y)]


DIV = Op(
    name="div",
    suite="math",
    doc=OpDoc(
        meaning="Floats x over y, with numpy's broadcasting. Where y is a zero that arithmetic "
        "made, or x is partial and y is zero, any value is right.",
        gradient="That of this formula, summed over broadcast copies. Where y is zero, any value "
        "is right.",
        bound="That of a reciprocal and a product.",
        example="div/2/f32:4x6:S0/f32:4x6:S0",
    ),
    operands=("x", "y"),
    define=_div,
    gradient=_div_gradient,
    headroom=only("rounds"),
    tags=_binary_tags,
)


def _sqrt(x: Tracer) -> Tracer:
    need_kind(x, "float")
    return prims.sqrt(prims.settled(x))


SQRT = Op(
    name="sqrt",
    suite="math",
    doc=OpDoc(
        meaning="The square root of floats, and NaN for a negative one.",
        gradient="That of this formula. At 0 and below, any value is right.",
        bound="That of a power.",
        example="sqrt/2/f32:4x6:S0",
    ),
    operands=("x",),
    define=_sqrt,
    headroom=only("rounds"),
    roles=lambda _x: ["positive"],
)


def along(line: Tracer, ndim: int, axis: int) -> Tracer:
    """A 1-d tensor, ready to broadcast along one axis of `ndim`."""
    return prims.reshape(line, shape=(*line.type.shape, *[1] * (ndim - axis - 1)))


def _bias_add(x: Tracer, bias: Tracer, *, axis: int = -1) -> Tracer:
    axis = axis_of(x.type.ndim, axis)
    need_shape(bias, "the bias", (x.type.shape[axis],))
    return add(x, along(bias, x.type.ndim, axis))


BIAS_ADD = Op(
    name="bias_add",
    suite="math",
    doc=OpDoc(
        meaning="x plus a 1-d bias along `axis=`, by default the last.",
        gradient="The cotangent; for the bias, summed over the other axes.",
        bound="That of a sum.",
        example="bias_add/2/f32:4x6:S0/f32:4:S0/axis=0",
    ),
    operands=("x", "bias"),
    parameters=(optional("axis", parse_integer, "1", default=-1),),
    define=_bias_add,
    headroom=lambda x, bias, **_: Headroom("adds", 2, max(x.size // max(bias.size, 1), 1)),
    tags=lambda x, _bias, axis=None: axis_tags(x, [x.ndim - 1 if axis is None else axis]),
)


def _matmul(a: Tracer, b: Tracer) -> Tracer:
    need_kind(a, "int", "float")
    need_one_dtype(a, b)
    left, right = a.type.shape, b.type.shape
    if not (left and right) or left[-1] != right[max(-2, -len(right))]:
        raise InputError(
            f"{shape_name(left)} and {shape_name(right)} have no inner length in common; "
            "use shapes like 4x6 and 6x2"
        )
    batch = broadcast_shape(left[:-2], right[:-2])

    def stack(x: Tracer, matrix: Shape) -> Tracer:
        x = prims.reshape(x, shape=matrix) if x.type.ndim == 1 else x
        shape = (*batch, *x.type.shape[-2:])
        return x if x.type.shape == shape else prims.broadcast_to(x, shape=shape)

    product = prims.matmul(stack(a, (1, *left)), stack(b, (*right, 1)))
    shape = (*batch, *left[-2:-1], *right[-1:] * (len(right) > 1))
    return product if product.type.shape == shape else prims.reshape(product, shape=shape)


def _matmul_headroom(a: TensorType, b: TensorType) -> Headroom:
    inner = max(a.shape[-1], 1)
    return Headroom("multiplies", inner, max(a.size // inner, b.size // inner, 1))


MATMUL = Op(
    name="matmul",
    suite="math",
    doc=OpDoc(
        meaning="numpy's `matmul`, of vectors, matrices and stacks of them.",
        gradient="The cotangent times the other operand's transpose.",
        bound="That of a sum of products.",
        example="matmul/2/f32:4x6:S1/f32:6x2:S0",
    ),
    operands=("a", "b"),
    define=_matmul,
    headroom=_matmul_headroom,
    tags=lambda a, b: [
        *axis_tags(a, [a.ndim - 1]),
        *["broadcast"] * (a.shape[:-2] != b.shape[:-2]),
    ],
)


def _clamp(x: Tracer, *, low: float | None = None, high: float | None = None, **_: Any) -> Tracer:
    need_kind(x, "int", "float")
    ends = {name: end for name, end in (("low", low), ("high", high)) if end is not None}
    if not ends or (low is not None and high is not None and low > high):
        raise InputError("it needs low=, high= or both, with low at most high; add or swap them")
    for name, end in ends.items():
        need_fit(x, name, end)
    return prims.clamp(x, low=low, high=high)


CLAMP = Op(
    name="clamp",
    suite="math",
    doc=OpDoc(
        meaning="x, held between `low=` and `high=`, either of which may be left out.",
        gradient="The cotangent where x lies between them. On a bound, any slope from 0 to 1.",
        bound="Exact.",
        example="clamp/2/f32:4x6:S0/low=-1.25/high=1.5",
    ),
    operands=("x",),
    parameters=(optional("low", parse_number, "-1"), optional("high", parse_number, "1"), INPLACE),
    define=_clamp,
    headroom=only("compares"),
    roles=lambda x, **_: ["small"],
)


def _relu(x: Tracer, **_: Any) -> Tracer:
    return CLAMP.bind(x, low=0)


RELU = Op(
    name="relu",
    suite="math",
    doc=OpDoc("A `clamp` with `low=0`.", "As `clamp`'s.", "Exact.", "relu/2/f32:4x6:S0"),
    operands=("x",),
    parameters=(INPLACE,),
    define=_relu,
    headroom=only("compares"),
)


def _gelu(x: Tracer, *, approximate: str) -> Tracer:
    need_kind(x, "float")
    x = prims.inexact(prims.settled(x))
    if approximate == "tanh":
        cubic = prims.add(x, prims.scale(prims.power(x, 3), 0.044715))
        step = prims.tanh(prims.scale(cubic, math.sqrt(2 / math.pi)))
    else:
        step = prims.erf(prims.scale(x, math.sqrt(0.5)))
    return prims.mul(prims.scale(x, 0.5), prims.shift(step, 1))


GELU = Op(
    name="gelu",
    suite="math",
    doc=OpDoc(
        meaning="x (1 + erf(x / sqrt 2)) / 2. With `approximate=tanh`, "
        "tanh(sqrt(2 / pi) (x + 0.044715 x^3)) takes the place of the erf.",
        gradient="That of this formula.",
        bound="That of this formula. It scales with x, and not with the result, which in the "
        "negative tail is far smaller.",
        example="gelu/2/f32:4x6:S0/approximate=none",
    ),
    operands=("x",),
    parameters=(choice("approximate", "none", "tanh"),),
    define=_gelu,
    headroom=only("rounds"),
)


def _astype_roles(x: TensorType, *, dtype: DType) -> list[Role | None]:
    if x.kind == "float":
        return ["positive" if dtype_name(dtype) == "u8" else None]
    return ["small" if dtype_name(dtype) == "f16" else None]


ASTYPE = Op(
    name="astype",
    suite="math",
    doc=OpDoc(
        meaning="x as `dtype=`. Floats round to the nearest float and towards zero to an integer, "
        "integers wrap, and all but 0 is true. A float that the integer dtype cannot hold may "
        "become anything.",
        gradient="The cotangent, in the dtype of x.",
        bound="Exact. Summands may be rounded one by one, and a dtype wider than f32 may go to 16 "
        "bits by way of f32.",
        example="astype/2/f32:4x6:S0/dtype=f64",
    ),
    operands=("x",),
    parameters=(DTYPE,),
    define=lambda x, *, dtype: prims.astype(x, dtype=dtype),
    headroom=lambda x, *, dtype: Headroom(
        "adds" if x.kind == "float" and kind_of(dtype) == "int" else "compares"
    ),
    roles=_astype_roles,
    aliases=True,
)


def _fill(x: Tracer, *, scalar: float, **_: Any) -> Tracer:
    need_fit(x, "scalar", scalar)
    out = x.type.laid_out(x.type.layout.reduced()) if x.type.layout else None
    return prims.full(x, scalar, out=out) if out else prims.constant(x, scalar, x.type.shape)


FILL = Op(
    name="fill",
    suite="math",
    doc=OpDoc(
        meaning="A tensor like x whose global value is `scalar=` everywhere.",
        gradient="None.",
        bound="Exact, but for rounding the scalar to the dtype.",
        example="fill/2/f32:4x6:P/scalar=2",
    ),
    operands=("x",),
    parameters=(Parameter("scalar", parse_number, example="2"), INPLACE, TRACED),
    define=_fill,
    constants=(0,),
    headroom=only("moves"),
)
