"""Primitives that put elements in other places, or make constant ones."""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np

from sbpcheck.oracle.judge.reference import Reference, Terms, merged
from sbpcheck.oracle.ops.primitives.definition import (
    Apply,
    Primitive,
    SignatureTable,
    T,
    entries,
    like,
    splits,
    tabled,
)
from sbpcheck.oracle.tensors.dtypes import Array, index
from sbpcheck.oracle.tensors.layout import B, Entry, Layout, Split
from sbpcheck.oracle.tensors.splits import IndivisibleError, regions
from sbpcheck.oracle.tensors.tensor import Shape, TensorType


def constant(apply: Apply[T], of: T, value: float, shape: Shape = ()) -> T:
    """A replicated constant with the dtype and mesh of another tensor."""
    out = of.type.resized(shape).laid_out(Layout.broadcast(of.type.mesh))
    return apply("constant", out=out, value=value)


def _constant_reference(result: TensorType, *, out: TensorType, value: float) -> Reference:
    if result.kind != "float" or float(np.array(float(value)).astype(out.dtype)) == value:
        return Reference(result, _full(result.shape, out, value))
    # A backend may or may not round it to the dtype before it is used.
    wanted = np.full(result.shape, float(value))
    return Reference(result, wanted).rounded(Terms.single(wanted), 1)


def _full(shape: Shape, out: TensorType, value: float) -> Array:
    return np.full(shape, np.array(float(value) if out.kind == "float" else value), out.dtype)


CONSTANT = Primitive(
    name="constant",
    result=lambda *, out, value: out,
    reference=_constant_reference,
    signature=lambda *, out, **_: out.layout,
    local=lambda site, *, out, value: _full(site.shape, out, value),
)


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


def _view_signature(x: TensorType, *, rule: str, shape: Shape) -> Layout | None:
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


VIEW = Primitive(
    name="view",
    result=lambda x, *, shape: x.resized(shape),
    reference=lambda result, x, *, shape: x.moved(result, lambda array: array.reshape(shape)),
    signature=_view_signature,
    local=lambda site, x, **_: x.reshape(site.shape),
    gradient=lambda apply, g, _y, x, **_: [apply("view", g, shape=x.type.shape)],
)


def _permute_table(x: TensorType, *, perm: Shape) -> SignatureTable:
    return {(e,): Split(perm.index(e.dim)) if isinstance(e, Split) else e for e in entries(x)}


PERMUTE = Primitive(
    name="permute",
    result=lambda x, *, perm: x.resized(tuple(x.shape[dim] for dim in perm)),
    reference=lambda result, x, *, perm: x.moved(result, lambda array: array.transpose(perm)),
    signature=tabled(_permute_table),
    local=lambda _site, x, *, perm: x.transpose(perm),
    gradient=lambda apply, g, _y, _x, *, perm: [
        apply("permute", g, perm=tuple(map(perm.index, range(len(perm)))))
    ],
)


def aligned(x: TensorType, shape: Shape, dim: int) -> Entry:
    """The entry that `x` needs for its broadcast to `shape` to be split along `dim`."""
    own = dim - (len(shape) - x.ndim)
    return Split(own) if own >= 0 and x.shape[own] == shape[dim] else B


def _expand_table(x: TensorType, *, shape: Shape) -> SignatureTable:
    table: dict[tuple[Entry, ...], Entry] = {
        (aligned(x, shape, dim),): Split(dim) for dim in range(len(shape))
    }
    return table | {(entry,): entry for entry in entries(x, but=range(x.ndim))}


def unbroadcast(apply: Apply[T], cotangent: T, x: T) -> T:
    """The gradient of an operand that was broadcast."""
    shape = cotangent.type.shape
    if shape == x.type.shape:
        return cotangent
    axes = tuple(dim for dim in range(len(shape)) if aligned(x.type, shape, dim) == B)
    return apply("view", apply("total", cotangent, axes=axes), shape=x.type.shape)


EXPAND = Primitive(
    name="expand",
    result=lambda x, *, shape: x.resized(shape),
    reference=lambda result, x, *, shape: x.moved(result, lambda a: np.broadcast_to(a, shape)),
    signature=tabled(_expand_table),
    local=lambda site, x, **_: np.broadcast_to(x, site.shape).copy(),
    gradient=lambda apply, g, _y, x, **_: [unbroadcast(apply, g, x)],
)


def _along_table(x: TensorType, *others: TensorType, axis: int, **_: Any) -> SignatureTable:
    """All operands have one entry, which does not split `axis`."""
    return {(entry,) * (1 + len(others)): entry for entry in entries(x, but=[axis])}


def _at(axis: int, span: range) -> Any:
    return index(*[slice(None)] * axis, slice(span.start, span.stop, span.step))


def _with_length(x: TensorType, axis: int, length: int) -> TensorType:
    return x.resized((*x.shape[:axis], length, *x.shape[axis + 1 :]))


WINDOW = Primitive(
    name="window",
    result=lambda x, *, axis, span: _with_length(x, axis, len(span)),
    reference=lambda result, x, *, axis, span: x.moved(result, lambda a: a[_at(axis, span)]),
    signature=tabled(_along_table),
    local=lambda _site, x, *, axis, span: x[_at(axis, span)],
    gradient=lambda apply, g, _y, x, **where: [
        apply("paste", constant(apply, x, 0, x.type.shape), g, **where)
    ],
)


def _paste(x: Array, update: Array, axis: int, span: range) -> Array:
    pasted = x.copy()
    pasted[_at(axis, span)] = update
    return pasted


PASTE = Primitive(
    name="paste",
    result=like,
    reference=lambda result, *both, **where: merged(
        result, both, lambda x, update: _paste(x, update, **where)
    ),
    signature=tabled(_along_table),
    local=lambda _site, x, update, **where: _paste(x, update, **where),
    gradient=lambda apply, g, _y, _x, update, **where: [
        apply("paste", g, constant(apply, g, 0, update.type.shape), **where),
        apply("window", g, **where),
    ],
)


def _join_gradient(apply: Apply[T], g: T, _y: T, *parts: T, axis: int) -> Sequence[T]:
    shares, start = [], 0
    for part in parts:
        span = range(start, start := start + part.type.shape[axis])
        shares.append(apply("window", g, axis=axis, span=span))
    return shares


JOIN = Primitive(
    name="join",
    result=lambda *parts, axis: _with_length(parts[0], axis, sum(x.shape[axis] for x in parts)),
    reference=lambda result, *parts, axis: merged(
        result, parts, lambda *arrays: np.concatenate(arrays, axis)
    ),
    signature=tabled(_along_table),
    local=lambda _site, *parts, axis: np.concatenate(parts, axis),
    gradient=_join_gradient,
)

ALL = (CONSTANT, VIEW, PERMUTE, EXPAND, WINDOW, PASTE, JOIN)
