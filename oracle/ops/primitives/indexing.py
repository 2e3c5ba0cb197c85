"""Primitives that read or add at indices. To them, an index of -1 means no element at all."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from sbpcheck.oracle.errors import RefusalError, UndeclaredError
from sbpcheck.oracle.judge.conventions import Outside
from sbpcheck.oracle.judge.reference import Reference, summed
from sbpcheck.oracle.ops.primitives.definition import (
    Order,
    Primitive,
    RankContext,
    SignatureTable,
    from_table,
    non_partial_entries,
    same_type,
    splits,
)
from sbpcheck.oracle.ops.primitives.shapes import constant
from sbpcheck.oracle.ops.tracing import Tracer
from sbpcheck.oracle.tensors.dtypes import Array, index
from sbpcheck.oracle.tensors.layout import PAVG, PMAX, B, Entry, P, Split, partials_of
from sbpcheck.oracle.tensors.tensor import Shape, TensorType

_Table = dict[tuple[Entry, ...], Entry]


def _resolve(indices: Array, length: int, outside: Outside, skip: int | None = None) -> Array:
    """Indices in range, or -1 for those that give zero and for `skip`."""
    found = indices.astype(np.int64)
    skipped = found == skip if skip is not None else np.zeros(found.shape, bool)
    negative, large = (found < 0) & ~skipped, (found >= length) & ~skipped
    if outside.negative == "wrap":  # What wraps to no position is as bad as one past the end.
        found = np.where(negative, found + length, found)
        negative, large = np.zeros_like(negative), large | (negative & (found < 0))
    for bad, policy, kind in (
        (large, outside.large, "too large"),
        (negative, outside.negative, "negative"),
    ):
        if bad.any() and policy is None:
            raise UndeclaredError(f"an index that is {kind}")
        if bad.any() and policy == "refuse":
            raise RefusalError(f"index {indices[bad].flat[0]} is out of range for length {length}")
        skipped = skipped | (bad & (policy == "zero"))
    return np.where(skipped, -1, np.clip(found, 0, length - 1))


RESOLVE_INDICES = Primitive(
    name="prims.resolve_indices",
    result=lambda indices, **_: replace(same_type(indices), dtype=np.dtype(np.int64)),
    reference=lambda result, indices, **how: Reference(result, _resolve(indices.value, **how)),
    signature=from_table(
        lambda indices, **_: {(entry,): entry for entry in non_partial_entries(indices)}
    ),
    local=lambda _context, indices, **how: _resolve(indices, **how),
    refuses=True,
)


def resolve_indices(indices: Tracer, *, length: int, outside: Outside, skip: int | None) -> Tracer:
    """Indices in range, with the backend's convention applied to the others."""
    return RESOLVE_INDICES.bind(indices, length=length, outside=outside, skip=skip)


def _own(indices: Array, rows: range) -> Array:
    """Positions in a shard that holds `rows`, and -1 for the rows of other ranks."""
    return np.where((rows.start <= indices) & (indices < rows.stop), indices - rows.start, -1)


def _padded(x: Array, axis: int) -> Array:
    """With a last row of zeros along `axis`, which is where -1 points."""
    return np.concatenate([x, np.zeros((*x.shape[:axis], 1, *x.shape[axis + 1 :]), x.dtype)], axis)


def _masked(x: TensorType) -> Entry:
    """Each rank gives the elements that it holds, and zeros for the rest."""
    return PMAX if x.kind == "bool" else P


def _looked_up(moved: Reference) -> Reference:
    return replace(moved, partial=moved.type.kind == "float" and moved.type.mesh.size > 1)


def _most_repeats(indices: Array) -> int:
    return int(np.bincount(indices[indices >= 0]).max(initial=0))


def _take(x: Array, indices: Array, axis: int) -> Array:
    return np.asarray(np.take(_padded(x, axis) if (indices < 0).any() else x, indices, axis))


def _other_dimensions(ndim: int, index_ndim: int, axis: int) -> Iterator[tuple[Split, Split]]:
    """Each dimension of x but `axis`, and the dimension of the result that it becomes."""
    for dim in range(ndim):
        if dim != axis:
            yield Split(dim), Split(dim if dim < axis else dim + index_ndim - 1)


def _take_table(x: TensorType, indices: TensorType, *, axis: int) -> SignatureTable:
    return {
        (B, B): B,
        (Split(axis), B): _masked(x),
        **{(dim, B): becomes for dim, becomes in _other_dimensions(x.ndim, indices.ndim, axis)},
        **{(B, Split(dim)): Split(axis + dim) for dim in range(indices.ndim)},
        **{(partial, B): partial for partial in partials_of(x.dtype)},
    }


TAKE = Primitive(
    name="prims.take",
    result=lambda x, i, *, axis: x.resized((*x.shape[:axis], *i.shape, *x.shape[axis + 1 :])),
    reference=lambda result, x, i, *, axis: _looked_up(
        x.moved(result, lambda array: _take(array, i.value, axis))
    ),
    signature=from_table(_take_table),
    local=lambda context, x, i, *, axis: _take(
        x, _own(i, context.region(context.operands[0])[axis]), axis
    ),
    gradient=lambda g, _y, x, i, *, axis: [
        index_add(g, i, axis=axis, shape=x.type.shape),
        None,
    ],
)


def take(x: Tracer, indices: Tracer, *, axis: int) -> Tracer:
    return TAKE.bind(x, indices, axis=axis)


def _add_rows(
    shape: Shape, rows: Array, indices: Array, axis: int, order: Order = np.arange
) -> Array:
    """Zeros of `shape`, with each of `rows` added where `take` would have found it."""
    total, turn = _padded(np.zeros(shape, rows.dtype), axis), order(indices.size)
    flat = rows.reshape(*shape[:axis], indices.size, *shape[axis + 1 :])
    np.add.at(np.moveaxis(total, axis, 0), indices.ravel()[turn], np.moveaxis(flat, axis, 0)[turn])
    return np.delete(total, -1, axis)


def _index_add_table(
    rows: TensorType, indices: TensorType, *, axis: int, shape: Shape
) -> SignatureTable:
    return {
        **{(entry, B): entry for entry in (B, P, PAVG)},
        **{(became, B): dim for dim, became in _other_dimensions(len(shape), indices.ndim, axis)},
        **{(Split(axis + dim), Split(dim)): P for dim in range(indices.ndim)},
    }


INDEX_ADD = Primitive(
    name="prims.index_add",
    result=lambda rows, _i, *, axis, shape: rows.resized(shape),
    reference=lambda result, rows, i, *, axis, shape: summed(
        result, [rows], lambda a: _add_rows(shape, a, i.value, axis), _most_repeats(i.value)
    ),
    signature=from_table(_index_add_table),
    local=lambda context, rows, i, *, axis, shape: _add_rows(
        context.shape, rows, i, axis, context.order
    ),
    narrow_additions="all",
)


def index_add(rows: Tracer, indices: Tracer, *, axis: int, shape: Shape) -> Tracer:
    """Zeros of `shape`, with each row added where `take` would have found it."""
    return INDEX_ADD.bind(rows, indices, axis=axis, shape=shape)


def _positions(indices: Array, axis: int) -> Any:
    """For each index, its own position with the index in the place of coordinate `axis`."""
    return tuple(indices if d == axis else at for d, at in enumerate(np.indices(indices.shape)))


def _take_along(x: Array, indices: Array, axis: int) -> Array:
    return np.asarray(_padded(x, axis)[_positions(indices, axis)])


def _shared_splits(x: TensorType, indices: TensorType, axis: int) -> list[Split]:
    """Where the indices are shorter than `x`, a rank's indices are not for its own elements."""
    return [s for s in splits(x, but=[axis]) if x.shape[s.dim] == indices.shape[s.dim]]


def _take_along_table(x: TensorType, indices: TensorType, *, axis: int) -> SignatureTable:
    return {
        (B, B): B,
        **{(partial, B): partial for partial in partials_of(x.dtype)},
        (Split(axis), B): _masked(x),
        (B, Split(axis)): Split(axis),
        **{(split, split): split for split in _shared_splits(x, indices, axis)},
    }


def _take_along_gradient(
    g: Tracer, _y: Tracer, x: Tracer, indices: Tracer, *, axis: int
) -> list[Tracer | None]:
    return [scatter_add(constant(x, 0, x.type.shape), indices, g, axis=axis), None]


TAKE_ALONG_AXIS = Primitive(
    name="prims.take_along_axis",
    result=lambda x, i, *, axis: x.resized(i.shape),
    reference=lambda result, x, i, *, axis: _looked_up(
        x.moved(result, lambda array: _take_along(array, i.value, axis))
    ),
    signature=from_table(_take_along_table),
    local=lambda context, x, i, *, axis: _take_along(
        x, _own(i, context.region(context.operands[0])[axis]), axis
    ),
    gradient=_take_along_gradient,
)


def take_along_axis(x: Tracer, indices: Tracer, *, axis: int) -> Tracer:
    return TAKE_ALONG_AXIS.bind(x, indices, axis=axis)


def _scatter(
    x: Array, indices: Array, updates: Array, axis: int, order: Order = np.arange
) -> Array:
    total, turn = _padded(x, axis), order(indices.size)
    at = tuple(coordinate.ravel()[turn] for coordinate in _positions(indices, axis))
    np.add.at(total, at, updates.ravel()[turn])
    return np.asarray(total[index(*[slice(None)] * axis, slice(-1))])


def _scatter_reference(
    result: TensorType, x: Reference, indices: Reference, updates: Reference, *, axis: int
) -> Reference:
    ones = np.ones(indices.value.shape, np.int64)
    most = _scatter(np.ones(result.shape, np.int64), indices.value, ones, axis).max(initial=1)
    return summed(result, [x, updates], lambda a, b: _scatter(a, indices.value, b, axis), int(most))


def _scatter_table(x: TensorType, indices: TensorType, _: TensorType, *, axis: int) -> _Table:
    return {
        **{(entry, B, entry): entry for entry in (B, P, PAVG)},
        (Split(axis), B, B): Split(axis),
        (P, Split(axis), Split(axis)): P,
        **{(split, split, split): split for split in _shared_splits(x, indices, axis)},
    }


def _scatter_local(
    context: RankContext, x: Array, indices: Array, updates: Array, *, axis: int
) -> Array:
    return _scatter(
        x, _own(indices, context.region(context.result)[axis]), updates, axis, context.order
    )


SCATTER_ADD = Primitive(
    name="prims.scatter_add",
    result=same_type,
    reference=_scatter_reference,
    signature=from_table(_scatter_table),
    local=_scatter_local,
    narrow_additions="all",
    gradient=lambda g, _y, _x, i, _u, *, axis: [g, None, take_along_axis(g, i, axis=axis)],
)


def scatter_add(x: Tracer, indices: Tracer, updates: Tracer, *, axis: int) -> Tracer:
    return SCATTER_ADD.bind(x, indices, updates, axis=axis)
