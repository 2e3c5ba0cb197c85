"""Primitives that put elements in other places, or make constant ones."""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np

from sbpcheck.oracle.judge.reference import Reference, Terms, merged
from sbpcheck.oracle.ops.primitives.definition import (
    Primitive,
    SignatureTable,
    entries,
    from_table,
    same_type,
    splits,
)
from sbpcheck.oracle.ops.tracing import Tracer
from sbpcheck.oracle.tensors.dtypes import Array, index
from sbpcheck.oracle.tensors.layout import B, Entry, Layout, Split
from sbpcheck.oracle.tensors.splits import IndivisibleError, regions
from sbpcheck.oracle.tensors.tensor import Shape, TensorType


def _full_reference(result: TensorType, *, out: TensorType, value: float) -> Reference:
    if result.kind != "float" or float(np.array(float(value)).astype(out.dtype)) == value:
        return Reference(result, _full(result.shape, out, value))
    # A backend may or may not round it to the dtype before it is used.
    wanted = np.full(result.shape, float(value))
    return Reference(result, wanted).rounded(Terms.single(wanted), 1)


def _full(shape: Shape, out: TensorType, value: float) -> Array:
    return np.full(shape, np.array(float(value) if out.kind == "float" else value), out.dtype)


FULL = Primitive(
    name="prims.full",
    result=lambda *, out, value: out,
    reference=_full_reference,
    signature=lambda *, out, **_: out.layout,
    local=lambda context, *, out, value: _full(context.shape, out, value),
)


def full(like: Tracer, value: float, *, out: TensorType) -> Tracer:
    return FULL.bind_on(like.apply, out=out, value=value)


def constant(like: Tracer, value: float, shape: Shape = ()) -> Tracer:
    """A replicated constant with the dtype and mesh of another tensor."""
    whole = Layout.broadcast(like.type.mesh)
    return full(like, value, out=like.type.resized(shape).laid_out(whole))


def _flat_indices(tensor: TensorType, rule: str) -> Iterator[object]:
    """For each rank, the row-major positions that it holds, in a form that equal sets share."""
    strides = [math.prod(tensor.shape[dim + 1 :]) for dim in range(tensor.ndim)]
    for region in regions(tensor, rule).values():
        runs: list[tuple[int, int]] = []  # (count, stride), outermost first
        for span, stride in zip(region, strides, strict=True):
            if runs and len(span) > 1 and runs[-1][1] == len(span) * stride:
                runs[-1] = (runs[-1][0] * len(span), stride)
            elif len(span) > 1:
                runs.append((len(span), stride))
        first = sum(span.start * stride for span, stride in zip(region, strides, strict=True))
        yield (first, runs) if all(region) else None


def _reshape_signature(x: TensorType, *, rule: str, shape: Shape) -> Layout | None:
    """A layout in which each rank holds the elements that it has. No table can say that."""
    result, held = x.resized(shape), list(_flat_indices(x, rule))
    cuts: list[Entry] = [*splits(result), B]
    for choice in product(
        *(cuts if isinstance(entry, Split) else [entry] for entry in x.known_layout)
    ):
        try:
            if list(_flat_indices(result.laid_out(Layout(choice)), rule)) == held:
                return Layout(choice)
        except IndivisibleError:
            continue
    return None


RESHAPE = Primitive(
    name="prims.reshape",
    result=lambda x, *, shape: x.resized(shape),
    reference=lambda result, x, *, shape: x.moved(result, lambda array: array.reshape(shape)),
    signature=_reshape_signature,
    local=lambda context, x, **_: x.reshape(context.shape),
    gradient=lambda g, _y, x, **_: [reshape(g, shape=x.type.shape)],
)


def reshape(x: Tracer, *, shape: Shape) -> Tracer:
    return RESHAPE.bind(x, shape=shape)


def _transpose_table(x: TensorType, *, perm: Shape) -> SignatureTable:
    return {(e,): Split(perm.index(e.dim)) if isinstance(e, Split) else e for e in entries(x)}


TRANSPOSE = Primitive(
    name="prims.transpose",
    result=lambda x, *, perm: x.resized(tuple(x.shape[dim] for dim in perm)),
    reference=lambda result, x, *, perm: x.moved(result, lambda array: array.transpose(perm)),
    signature=from_table(_transpose_table),
    local=lambda _context, x, *, perm: x.transpose(perm),
    gradient=lambda g, _y, _x, *, perm: [
        transpose(g, perm=tuple(map(perm.index, range(len(perm)))))
    ],
)


def transpose(x: Tracer, *, perm: Shape) -> Tracer:
    return TRANSPOSE.bind(x, perm=perm)


def _along_table(x: TensorType, *others: TensorType, axis: int, **_: Any) -> SignatureTable:
    """All operands have one entry, which does not split `axis`."""
    return {(entry,) * (1 + len(others)): entry for entry in entries(x, but=[axis])}


def _at(axis: int, span: range) -> Any:
    return index(*[slice(None)] * axis, slice(span.start, span.stop, span.step))


def _with_length(x: TensorType, axis: int, length: int) -> TensorType:
    return x.resized((*x.shape[:axis], length, *x.shape[axis + 1 :]))


SLICE_ALONG = Primitive(
    name="prims.slice_along",
    result=lambda x, *, axis, span: _with_length(x, axis, len(span)),
    reference=lambda result, x, *, axis, span: x.moved(result, lambda a: a[_at(axis, span)]),
    signature=from_table(_along_table),
    local=lambda _context, x, *, axis, span: x[_at(axis, span)],
    gradient=lambda g, _y, x, **where: [update_slice(constant(x, 0, x.type.shape), g, **where)],
)


def slice_along(x: Tracer, *, axis: int, span: range) -> Tracer:
    return SLICE_ALONG.bind(x, axis=axis, span=span)


def _updated(x: Array, update: Array, axis: int, span: range) -> Array:
    pasted = x.copy()
    pasted[_at(axis, span)] = update
    return pasted


UPDATE_SLICE = Primitive(
    name="prims.update_slice",
    result=same_type,
    reference=lambda result, *both, **where: merged(
        result, both, lambda x, update: _updated(x, update, **where)
    ),
    signature=from_table(_along_table),
    local=lambda _context, x, update, **where: _updated(x, update, **where),
    gradient=lambda g, _y, _x, update, **where: [
        update_slice(g, constant(g, 0, update.type.shape), **where),
        slice_along(g, **where),
    ],
)


def update_slice(x: Tracer, update: Tracer, *, axis: int, span: range) -> Tracer:
    return UPDATE_SLICE.bind(x, update, axis=axis, span=span)


def _concatenate_gradient(g: Tracer, _y: Tracer, *parts: Tracer, axis: int) -> Sequence[Tracer]:
    shares, start = [], 0
    for part in parts:
        span = range(start, start := start + part.type.shape[axis])
        shares.append(slice_along(g, axis=axis, span=span))
    return shares


CONCATENATE = Primitive(
    name="prims.concatenate",
    result=lambda *parts, axis: _with_length(parts[0], axis, sum(x.shape[axis] for x in parts)),
    reference=lambda result, *parts, axis: merged(
        result, parts, lambda *arrays: np.concatenate(arrays, axis)
    ),
    signature=from_table(_along_table),
    local=lambda _context, *parts, axis: np.concatenate(parts, axis),
    gradient=_concatenate_gradient,
)


def concatenate(*parts: Tracer, axis: int) -> Tracer:
    return CONCATENATE.bind(*parts, axis=axis)
