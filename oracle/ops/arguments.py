"""The `NAME=VALUE` parts of an id: how each kind is read and written."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.tensors.dtypes import DType, dtype_name, parse_dtype
from sbpcheck.oracle.tensors.layout import Layout
from sbpcheck.oracle.tensors.mesh import Mesh
from sbpcheck.oracle.tensors.tensor import Shape, TensorType, parse_shape, shape_name

Argument: TypeAlias = (
    int | float | str | Shape | tuple[Shape, ...] | DType | Layout | Mesh | TensorType
)


@dataclass(frozen=True)
class Parameter:
    name: str
    parse: Callable[..., Argument]
    example: str
    required: bool = True
    # From the operands' types, the value that means the same as leaving the argument out.
    default: Callable[..., Argument] | None = None
    # What leaving it out stands for, where the canonical id should say it all the same.
    implied: str | None = None
    show: Callable[[Any], str] = str
    on_mesh: bool = False  # whether `parse` also takes the step's mesh


def optional(
    name: str, parse: Callable[[str], Argument], example: str, default: Argument | None = None
) -> Parameter:
    means = None if default is None else lambda *_: default
    return Parameter(name, parse, example, required=False, default=means)


def flag(name: str) -> Parameter:
    return optional(name, _parse_flag, "1", default=0)


def choice(name: str, *options: str) -> Parameter:
    """The first option is implied."""

    def parse(text: str) -> str:
        if text.lower() not in options:
            raise InputError(f"{name}={text} is unknown; use {' or '.join(options)}")
        return text.lower()

    return Parameter(name, parse, options[0], implied=options[0])


def integers(name: str, example: str, required: bool = True) -> Parameter:
    return Parameter(name, _parse_integers, example, required, show=lambda n: ",".join(map(str, n)))


def parse_integer(text: str) -> int:
    if not re.fullmatch(r"[+-]?[0-9]{1,20}", text.strip()):
        raise InputError(f"{text!r} is not a whole number; write it like 0 or 2")
    return int(text)


def parse_number(text: str) -> float:
    """An int if it is whole, so that 2 and 2.0 make one id."""
    if re.fullmatch(r"[+-]?[0-9]{1,20}", text.strip()):
        return int(text)
    if not re.fullmatch(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?", text.strip()):
        raise InputError(f"{text!r} is not a number; write it like 2, -0.5 or 1e-3")
    if not math.isfinite(number := float(text)):
        raise InputError(f"{text[:40]!r} is too large; use a number that f64 can hold")
    return int(number) if number.is_integer() and abs(number) < 2**63 else number


def parse_tensor(text: str, mesh: Mesh) -> TensorType:
    fields = text.split(":")
    if len(fields) != 3:
        raise InputError(
            f"{text!r} is no operand and no NAME=VALUE; write a tensor as DTYPE:SHAPE:LAYOUT"
        )
    dtype, shape, layout = fields
    bare = TensorType(parse_dtype(dtype), parse_shape(shape), mesh, None)
    return bare.laid_out(Layout.parse(layout))


def _parse_flag(text: str) -> int:
    if text.lower() not in ("0", "1", "false", "true"):
        raise InputError(f"{text!r} is no flag; use 1 or 0")
    return int(text.lower() in ("1", "true"))


def _parse_integers(text: str) -> Shape:
    return tuple(map(parse_integer, text.strip("()[] ").removesuffix(",").split(",")))


def _parse_new_shape(text: str) -> Shape:
    if text.lower() == "0d":
        return ()
    sizes = re.split("[x,]", text.lower().strip("()[] ").removesuffix(","))
    if not all(re.fullmatch("-1|[0-9]{1,12}", size.strip()) for size in sizes):
        raise InputError(f"{text!r} is not a shape; write it like 4x6, -1x2 or 0d")
    return tuple(map(int, sizes))


AXIS = Parameter("axis", parse_integer, example="0")
SHAPE = Parameter("shape", _parse_new_shape, example="-1x2", show=shape_name)
DTYPE = Parameter("dtype", parse_dtype, example="f64", show=dtype_name)
SCALAR = optional("scalar", parse_number, "2")
INPLACE, TRACED = flag("inplace"), flag("traced")
