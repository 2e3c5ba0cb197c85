"""The constraints that many ops share. Each raises `InputError` with the cause and the cure."""

from collections.abc import Iterable, Iterator

import numpy as np

from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.ops.tracing import Typed
from sbpcheck.oracle.tensors.dtypes import Kind, bounds, dtype_name, float_info
from sbpcheck.oracle.tensors.tensor import Shape, TensorType, shape_name


def axis_of(ndim: int, axis: int) -> int:
    """An axis that may be counted from the end, counted from the start."""
    if not -ndim <= axis < ndim:
        cure = f"use {-ndim} to {ndim - 1}" if ndim else "give it a dimension"
        raise InputError(f"a {ndim}-d tensor has no axis {axis}; {cure}")
    return axis % ndim


def axes_of(ndim: int, axes: Iterable[int] | None) -> Shape:
    found = list(range(ndim)) if axes is None else [axis_of(ndim, axis) for axis in axes]
    if len(set(found)) < len(found):
        raise InputError("an axis is named twice; name each once")
    return tuple(sorted(found))


def need_kind(x: Typed, *kinds: Kind) -> None:
    if x.type.kind not in kinds:
        wanted = " or ".join(kinds)
        raise InputError(f"it takes no {dtype_name(x.type.dtype)}; use a dtype of kind {wanted}")


def need_indices(indices: Typed) -> None:
    if dtype_name(indices.type.dtype) not in ("i32", "i64"):
        raise InputError(f"indices cannot be {dtype_name(indices.type.dtype)}; use i32 or i64")


def need_one_dtype(first: Typed, *others: Typed) -> None:
    for other in others:
        if other.type.dtype != first.type.dtype:
            names = f"{dtype_name(first.type.dtype)} and {dtype_name(other.type.dtype)}"
            raise InputError(f"its operands are {names}; give them one dtype, or add an astype")


def need_shape(x: Typed, name: str, shape: Shape) -> None:
    if x.type.shape != shape:
        raise InputError(
            f"the shape of {name} is {shape_name(x.type.shape)}; use {shape_name(shape)}"
        )


def need_fit(x: Typed, name: str, number: float) -> None:
    """A Python number must be a value of the tensor's dtype, give or take rounding."""
    dtype = x.type.dtype
    if x.type.kind == "float":
        low, high = float(float_info(dtype).min), float(float_info(dtype).max)
    elif isinstance(number, int):
        low, high = map(int, bounds(dtype))
    else:
        raise InputError(f"{name}={number} is no {dtype_name(dtype)}; use a whole number")
    if not low <= number <= high:
        raise InputError(f"{name}={number} does not fit {dtype_name(dtype)}; use {low} to {high}")


def broadcast_shape(a: Shape, b: Shape) -> Shape:
    try:
        return np.broadcast_shapes(a, b)
    except ValueError:
        raise InputError(
            f"{shape_name(a)} and {shape_name(b)} do not broadcast; "
            "make the lengths equal or 1, counting from the last"
        ) from None


def axis_tags(x: TensorType, axes: Iterable[int]) -> Iterator[str]:
    """The tags of an op that works along these axes of `x`."""
    for axis in axes:
        if axis < 0:
            yield "negative_axis"
        if x.layout and x.parts(axis % x.ndim) > 1:
            yield "split_axis"
