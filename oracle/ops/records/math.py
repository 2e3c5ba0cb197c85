"""The ops of the suite `math`, but for the normalisations."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from sbpcheck.oracle.errors import InputError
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
from sbpcheck.oracle.ops.definition import Growth, Op, Role, Text, Work, does
from sbpcheck.oracle.ops.primitives.arithmetic import mark, scaled, shifted
from sbpcheck.oracle.ops.primitives.definition import Apply, T
from sbpcheck.oracle.ops.primitives.shapes import constant
from sbpcheck.oracle.tensors.dtypes import DType, dtype_name, kind_of
from sbpcheck.oracle.tensors.tensor import Shape, TensorType, shape_name


def _binary(primitive: str) -> Callable[..., Any]:
    def define(
        apply: Apply[T],
        x: T,
        y: T | None = None,
        *,
        scalar: float | None = None,
        traced: int = 0,
        **_: Any,
    ) -> T:
        need_kind(x, "int", "float")
        if (y is None) == (scalar is None):
            raise InputError("it needs a second operand or scalar=, and not both; give it one")
        if scalar is not None:
            need_fit(x, "scalar", scalar)
            y = constant(apply, x, scalar)
        elif traced:
            raise InputError("traced=1 is for a scalar; drop it, or use scalar=")
        assert y is not None
        need_one_dtype(x, y)
        broadcast_shape(x.type.shape, y.type.shape)
        return apply(primitive, x, y)

    return define


def _copies(x: TensorType, y: TensorType) -> int:
    """The most copies of one element that broadcasting makes."""
    size = math.prod(broadcast_shape(x.shape, y.shape))
    return max(size // max(min(x.size, y.size), 1), 1)


def _digits(scalar: float) -> int:
    """How many times as many significant values there are after working with a scalar."""
    top, bottom = abs(scalar).as_integer_ratio()
    return max(top, bottom) + 1


def _binary_growth(work: Work) -> Callable[..., Growth]:
    def growth(
        x: TensorType, y: TensorType | None = None, *, scalar: float = 0, **_: Any
    ) -> Growth:
        if y is not None:
            return Growth(work, terms=2 if work == "adds" else 1, gradient_terms=_copies(x, y))
        digits = _digits(scalar)
        return Growth("rounds") if x.kind == "float" and digits > 256 else Growth("adds", digits)

    return growth


def _binary_tags(x: TensorType, y: TensorType | None = None, **_: Any) -> Iterator[str]:
    if y is not None and x.shape != y.shape:
        yield "broadcast"


ADD = Op(
    name="add",
    suite="math",
    text=Text(
        meaning="x + y with numpy's broadcasting, or x + `scalar=`.",
        gradient="The cotangent, summed over the copies that broadcasting made.",
        bound="That of a sum.",
        example="add/2/f32:4x6:S0/f32:6:B",
    ),
    operands=("x", "y"),
    counts=(1, 2),
    parameters=(SCALAR, INPLACE, TRACED),
    define=_binary("plus"),
    growth=_binary_growth("adds"),
    tags=_binary_tags,
)

MUL = Op(
    name="mul",
    suite="math",
    text=Text(
        meaning="x times y with numpy's broadcasting, or x times `scalar=`.",
        gradient="The cotangent times the other operand, summed over broadcast copies.",
        bound="That of a product.",
        example="mul/2/f32:4x6:S0/f32:4x6:S0",
    ),
    operands=("x", "y"),
    counts=(1, 2),
    parameters=(SCALAR, INPLACE, TRACED),
    define=_binary("times"),
    growth=_binary_growth("multiplies"),
    tags=_binary_tags,
)


def _div(apply: Apply[T], x: T, y: T) -> T:
    need_kind(x, "float")
    need_one_dtype(x, y)
    broadcast_shape(x.type.shape, y.type.shape)
    return apply("over", mark(apply, x, "loose"), mark(apply, y, "settled"))


DIV = Op(
    name="div",
    suite="math",
    text=Text(
        meaning="Floats x over y, with numpy's broadcasting.",
        gradient="That of this formula, summed over broadcast copies.",
        bound="That of a reciprocal and a product.",
        example="div/2/f32:4x6:S0/f32:4x6:S0",
    ),
    operands=("x", "y"),
    define=_div,
    growth=does("rounds"),
    tags=_binary_tags,
)


def _sqrt(apply: Apply[T], x: T) -> T:
    need_kind(x, "float")
    return apply("power", mark(apply, x, "settled"), over=1, under=2)


SQRT = Op(
    name="sqrt",
    suite="math",
    text=Text(
        meaning="The square root of floats that are not negative.",
        gradient="That of this formula.",
        bound="That of a power.",
        example="sqrt/2/f32:4x6:S0",
    ),
    operands=("x",),
    define=_sqrt,
    growth=does("rounds"),
    roles=lambda _x: ["positive"],
)


def along(apply: Apply[T], line: T, ndim: int, axis: int) -> T:
    """A 1-d tensor, ready to broadcast along one axis of `ndim`."""
    return apply("view", line, shape=(*line.type.shape, *[1] * (ndim - axis - 1)))


def _bias_add(apply: Apply[T], x: T, bias: T, *, axis: int = -1) -> T:
    axis = axis_of(x.type.ndim, axis)
    need_shape(bias, "the bias", (x.type.shape[axis],))
    return apply("add", x, along(apply, bias, x.type.ndim, axis))


BIAS_ADD = Op(
    name="bias_add",
    suite="math",
    text=Text(
        meaning="x plus a 1-d bias along `axis=`, by default the last.",
        gradient="The cotangent; for the bias, summed over the other axes.",
        bound="That of a sum.",
        example="bias_add/2/f32:4x6:S0/f32:4:S0/axis=0",
    ),
    operands=("x", "bias"),
    parameters=(optional("axis", parse_integer, "1", default=-1),),
    define=_bias_add,
    growth=lambda x, bias, **_: Growth("adds", 2, max(x.size // max(bias.size, 1), 1)),
    tags=lambda x, _bias, axis=None: axis_tags(x, [x.ndim - 1 if axis is None else axis]),
)


def _matmul(apply: Apply[T], a: T, b: T) -> T:
    need_kind(a, "int", "float")
    need_one_dtype(a, b)
    left, right = a.type.shape, b.type.shape
    if not (left and right) or left[-1] != right[max(-2, -len(right))]:
        raise InputError(
            f"{shape_name(left)} and {shape_name(right)} have no inner length in common; "
            "use shapes like 4x6 and 6x2"
        )
    batch = broadcast_shape(left[:-2], right[:-2])

    def stack(x: T, matrix: Shape) -> T:
        x = apply("view", x, shape=matrix) if x.type.ndim == 1 else x
        shape = (*batch, *x.type.shape[-2:])
        return x if x.type.shape == shape else apply("expand", x, shape=shape)

    product = apply("product", stack(a, (1, *left)), stack(b, (*right, 1)))
    shape = (*batch, *left[-2:-1], *right[-1:] * (len(right) > 1))
    return product if product.type.shape == shape else apply("view", product, shape=shape)


def _matmul_growth(a: TensorType, b: TensorType) -> Growth:
    inner = max(a.shape[-1], 1)
    return Growth("multiplies", inner, max(a.size // inner, b.size // inner, 1))


MATMUL = Op(
    name="matmul",
    suite="math",
    text=Text(
        meaning="numpy's `matmul`, of vectors, matrices and stacks of them.",
        gradient="The cotangent times the other operand's transpose.",
        bound="That of a sum of products.",
        example="matmul/2/f32:4x6:S1/f32:6x2:S0",
    ),
    operands=("a", "b"),
    define=_matmul,
    growth=_matmul_growth,
    tags=lambda a, b: [
        *axis_tags(a, [a.ndim - 1]),
        *["broadcast"] * (a.shape[:-2] != b.shape[:-2]),
    ],
)


def _clamp(
    apply: Apply[T], x: T, *, low: float | None = None, high: float | None = None, **_: Any
) -> T:
    need_kind(x, "int", "float")
    ends = {name: end for name, end in (("low", low), ("high", high)) if end is not None}
    if not ends or (low is not None and high is not None and low > high):
        raise InputError("it needs low=, high= or both, with low at most high; add or swap them")
    for name, end in ends.items():
        need_fit(x, name, end)
    return apply("clip", x, low=low, high=high)


CLAMP = Op(
    name="clamp",
    suite="math",
    text=Text(
        meaning="x, held between `low=` and `high=`, either of which may be left out.",
        gradient="The cotangent where x lies between them. On a bound, any slope from 0 to 1.",
        bound="Exact.",
        example="clamp/2/f32:4x6:S0/low=-1.25/high=1.5",
    ),
    operands=("x",),
    parameters=(optional("low", parse_number, "-1"), optional("high", parse_number, "1"), INPLACE),
    define=_clamp,
    growth=does("compares"),
    roles=lambda x, **_: ["small"],
)

RELU = Op(
    name="relu",
    suite="math",
    text=Text("A `clamp` with `low=0`.", "As `clamp`'s.", "Exact.", "relu/2/f32:4x6:S0"),
    operands=("x",),
    parameters=(INPLACE,),
    define=lambda apply, x, **_: apply("clamp", x, low=0),
    growth=does("compares"),
)


def _gelu(apply: Apply[T], x: T, *, approximate: str) -> T:
    need_kind(x, "float")
    x = mark(apply, mark(apply, x, "settled"), "loose")
    if approximate == "tanh":
        cubic = apply("plus", x, scaled(apply, apply("power", x, over=3), 0.044715))
        step = apply("tanh", scaled(apply, cubic, math.sqrt(2 / math.pi)))
    else:
        step = apply("erf", scaled(apply, x, math.sqrt(0.5)))
    return apply("times", scaled(apply, x, 0.5), shifted(apply, step, 1))


GELU = Op(
    name="gelu",
    suite="math",
    text=Text(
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
    growth=does("rounds"),
)


def _astype_roles(x: TensorType, *, dtype: DType) -> list[Role | None]:
    if x.kind == "float":
        return ["positive" if dtype_name(dtype) == "u8" else None]
    return ["small" if dtype_name(dtype) == "f16" else None]


ASTYPE = Op(
    name="astype",
    suite="math",
    text=Text(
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
    define=lambda apply, x, *, dtype: apply("convert", x, dtype=dtype),
    growth=lambda x, *, dtype: Growth(
        "adds" if x.kind == "float" and kind_of(dtype) == "int" else "compares"
    ),
    roles=_astype_roles,
    aliases=True,
)


def _fill(apply: Apply[T], x: T, *, scalar: float, **_: Any) -> T:
    need_fit(x, "scalar", scalar)
    out = x.type.laid_out(x.type.layout.reduced()) if x.type.layout else None
    return (
        apply("constant", out=out, value=scalar)
        if out
        else constant(apply, x, scalar, x.type.shape)
    )


FILL = Op(
    name="fill",
    suite="math",
    text=Text(
        meaning="A tensor like x whose global value is `scalar=` everywhere.",
        gradient="None.",
        bound="Exact, but for rounding the scalar to the dtype.",
        example="fill/2/f32:4x6:P/scalar=2",
    ),
    operands=("x",),
    parameters=(Parameter("scalar", parse_number, example="2"), INPLACE, TRACED),
    define=_fill,
    constants=(0,),
    growth=does("moves"),
)

ALL = (ADD, MUL, DIV, SQRT, BIAS_ADD, MATMUL, RELU, GELU, CLAMP, ASTYPE, FILL)
