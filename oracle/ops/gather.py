"""gather: numpy's `take`. The dimensions of `indices` take the place of dimension `axis`."""

from collections.abc import Iterator

import numpy as np

from sbpcheck.oracle.dtypes import Array, dtype_name, index
from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.layout import PAVG, PMAX, B, Entry, Layout, P, Split, partials_of
from sbpcheck.oracle.ops.definition import (
    Apply,
    Indexes,
    Op,
    Parameter,
    Primitive,
    Site,
    T,
    axis_by_axis,
    parse_integer,
)
from sbpcheck.oracle.reference import Reference
from sbpcheck.oracle.splits import region_shape
from sbpcheck.oracle.tensor import Shape, TensorType


def _take(x: Array, indices: Array, axis: int) -> Array:
    return np.asarray(np.take(x, indices, axis))


def _result(x: TensorType, indices: TensorType, *, axis: int) -> TensorType:
    if not -x.ndim <= axis < x.ndim:
        cure = f"use {-x.ndim} to {x.ndim - 1}" if x.ndim else "give it a dimension"
        raise InputError(f"a {x.ndim}-d tensor has no axis {axis}; {cure}")
    if dtype_name(indices.dtype) not in ("i32", "i64"):
        raise InputError(f"indices cannot be {dtype_name(indices.dtype)}; use i32 or i64")
    if indices.mesh != x.mesh:
        raise InputError(
            f"x is on mesh {x.mesh} and the indices are on {indices.mesh}; cast one of them first"
        )
    axis %= x.ndim
    if x.shape[axis] == 0 and indices.size:
        raise InputError(f"axis {axis} is empty, so no index is in range; use empty indices")
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    return TensorType(x.dtype, shape, x.mesh, None)


def _reference(result: TensorType, x: Reference, indices: Reference, *, axis: int) -> Reference:
    return x.moved(result, lambda array: _take(array, indices.value, axis))


def _gradient(apply: Apply[T], cotangent: T, x: T, indices: T, *, axis: int) -> list[T | None]:
    axis %= x.type.ndim
    return [apply("gather_grad", cotangent, indices, axis=axis, shape=x.type.shape), None]


def _other_dimensions(ndim: int, index_ndim: int, axis: int) -> Iterator[tuple[Split, Split]]:
    """Each dimension of x but `axis`, and the dimension of the result that it becomes."""
    for dim in range(ndim):
        if dim != axis:
            yield Split(dim), Split(dim if dim < axis else dim + index_ndim - 1)


def _signature(x: TensorType, indices: TensorType, *, axis: int) -> Layout | None:
    axis %= x.ndim
    table: dict[tuple[Entry, ...], Entry] = {
        (B, B): B,
        # Each rank gives the rows that it holds, and zeros for the rest.
        (Split(axis), B): PMAX if x.kind == "bool" else P,
        **{(dim, B): becomes for dim, becomes in _other_dimensions(x.ndim, indices.ndim, axis)},
        **{(B, Split(dim)): Split(axis + dim) for dim in range(indices.ndim)},
        **{(partial, B): partial for partial in partials_of(x.dtype)},
    }
    return axis_by_axis(table, x, indices)


def _local(site: Site, x: Array, indices: Array, *, axis: int) -> Array:
    axis %= x.ndim
    rows = site.region(site.operands[0])[axis]
    result = np.zeros(region_shape(site.region(site.result)), x.dtype)
    held = (rows.start <= indices) & (indices < rows.stop)
    result[index(*[slice(None)] * axis, held)] = _take(x, indices[held] - rows.start, axis)
    return result


def _indexes(
    result: Indexes | None, x: TensorType, _indices: TensorType, *, axis: int
) -> list[Indexes | None]:
    return [result, Indexes(x.shape[axis], x.mesh)]


def _tags(x: TensorType, indices: TensorType, *, axis: int) -> Iterator[str]:
    if indices.layout and indices.layout.parts(x.mesh, *partials_of(indices.dtype)) > 1:
        yield "partial_index"
    if axis < 0:
        yield "negative_axis"
    if x.layout and x.layout.parts(x.mesh, Split(axis % x.ndim)) > 1:
        yield "split_axis"


GATHER = Op(
    name="gather",
    suite="gather",
    operands=("x", "indices"),
    parameters=(Parameter("axis", parse_integer, example="0"),),
    result=_result,
    reference=_reference,
    gradient=_gradient,
    signature=_signature,
    local=_local,
    indexes=_indexes,
    gradient_terms=lambda _x, indices, **_: max(indices.size, 1),
    tags=_tags,
)


def _add_at(shape: Shape, rows: Array, indices: Array, axis: int) -> Array:
    """Zeros of `shape`, with each of `rows` added where `take` would have found it."""
    total = np.zeros(shape, rows.dtype)
    flat = rows.reshape(*shape[:axis], indices.size, *shape[axis + 1 :])
    with np.errstate(invalid="ignore"):  # inf - inf
        np.add.at(np.moveaxis(total, axis, 0), indices.ravel(), np.moveaxis(flat, axis, 0))
    return total


def _grad_result(rows: TensorType, _indices: TensorType, *, axis: int, shape: Shape) -> TensorType:
    return TensorType(rows.dtype, shape, rows.mesh, None)


def _grad_reference(
    result: TensorType, rows: Reference, indices: Reference, *, axis: int, shape: Shape
) -> Reference:
    repeats = int(np.bincount(indices.value.ravel()).max(initial=0))
    return rows.summed(result, lambda array: _add_at(shape, array, indices.value, axis), repeats)


def _grad_signature(
    rows: TensorType, indices: TensorType, *, axis: int, shape: Shape
) -> Layout | None:
    others = _other_dimensions(len(shape), indices.ndim, axis)
    table: dict[tuple[Entry, ...], Entry] = {
        **{(entry, B): entry for entry in (B, P, PAVG)},
        **{(became, B): dim for dim, became in others},
        **{(Split(axis + dim), Split(dim)): P for dim in range(indices.ndim)},
    }
    return axis_by_axis(table, rows, indices)


def _grad_local(site: Site, rows: Array, indices: Array, *, axis: int, shape: Shape) -> Array:
    return _add_at(region_shape(site.region(site.result)), rows, indices, axis)


GATHER_GRAD = Primitive(
    name="gather_grad",
    result=_grad_result,
    reference=_grad_reference,
    signature=_grad_signature,
    local=_grad_local,
)
