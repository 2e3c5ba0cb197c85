"""Sums, products and quotients, element by element with broadcasting, and of matrices."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import numpy as np

from sbpcheck.oracle.judge.reference import Reference, Terms, exactly, meeting, reductions
from sbpcheck.oracle.ops.primitives.definition import (
    Apply,
    Primitive,
    SignatureTable,
    Site,
    T,
    entries,
    like,
    tabled,
)
from sbpcheck.oracle.ops.primitives.shapes import aligned, constant, unbroadcast
from sbpcheck.oracle.tensors.dtypes import Array
from sbpcheck.oracle.tensors.layout import PAVG, B, Entry, P, Split
from sbpcheck.oracle.tensors.tensor import TensorType

_Table = dict[tuple[Entry, ...], Entry]
_LINEAR_IN_A: _Table = {(P, B): P, (PAVG, B): PAVG}
_LINEAR_IN_B: _Table = {(B, P): P, (B, PAVG): PAVG}
# A reciprocal, which some devices get only to within 2 units in the last place, and a product.
_DIVISION_ROUNDINGS = 4


def scaled(apply: Apply[T], x: T, factor: float) -> T:
    return apply("times", x, constant(apply, x, factor))


def shifted(apply: Apply[T], x: T, term: float) -> T:
    return apply("plus", x, constant(apply, x, term))


def minus(apply: Apply[T], a: T, b: T) -> T:
    return apply("plus", a, apply("negate", b))


def _broadcast(a: TensorType, b: TensorType) -> TensorType:
    return a.resized(np.broadcast_shapes(a.shape, b.shape))


def _elementwise(partials: _Table) -> Callable[[TensorType, TensorType], SignatureTable]:
    def table(a: TensorType, b: TensorType) -> SignatureTable:
        shape = _broadcast(a, b).shape
        rows: _Table = {
            (aligned(a, shape, d), aligned(b, shape, d)): Split(d) for d in range(len(shape))
        }
        return {(B, B): B, **rows, **partials}

    return table


def _plus_reference(result: TensorType, a: Reference, b: Reference) -> Reference:
    if result.kind != "float":
        return exactly(result, [a, b], np.add)
    a, b = meeting(a, b)
    s, t = a.as_terms, b.as_terms
    terms = Terms(s.size + t.size, np.minimum(s.grain, t.grain), s.error + t.error)
    total = Reference(result, np.asarray(a.precise + b.precise), partial=a.partial)
    return total.rounded(terms, 1 + reductions(a, b))


PLUS = Primitive(
    name="plus",
    result=_broadcast,
    reference=_plus_reference,
    signature=tabled(
        _elementwise({(P, P): P, (PAVG, PAVG): PAVG, (PAVG, B): PAVG, (B, PAVG): PAVG})
    ),
    local=lambda _site, a, b: a + b,
    gradient=lambda apply, g, _y, a, b: [unbroadcast(apply, g, a), unbroadcast(apply, g, b)],
)

NEGATE = Primitive(
    name="negate",
    result=like,
    reference=lambda result, x: replace(x, type=result, value=np.asarray(-x.value)),
    signature=tabled(
        lambda x: {(e,): e for e in entries(x) if isinstance(e, Split) or e in (B, P, PAVG)}
    ),
    local=lambda _site, x: -x,
    gradient=lambda apply, g, _y, _x: [apply("negate", g)],
)


def _multiplied(
    result: TensorType,
    a: Reference,
    b: Reference,
    multiply: Callable[[Array, Array], Array],
    terms: int,
) -> Reference:
    """After `multiply`, which adds up that many products. They may be multiplied out."""
    if result.kind != "float":
        return exactly(result, [a, b], multiply, sums=terms > 1)
    a, b = meeting(a, b)
    s, t = a.as_terms, b.as_terms
    error = multiply(s.error, t.size + t.error) + multiply(s.size, t.error)
    grain = np.full(result.shape, s.grain.min(initial=np.inf) * t.grain.min(initial=np.inf))
    value = np.asarray(multiply(a.precise, b.precise))
    product = Reference(result, value, partial=a.partial or (terms > 1 and result.mesh.size > 1))
    return product.rounded(Terms(multiply(s.size, t.size), grain, error), terms + reductions(a, b))


TIMES = Primitive(
    name="times",
    result=_broadcast,
    reference=lambda result, a, b: _multiplied(result, a, b, np.multiply, 1),
    signature=tabled(_elementwise(_LINEAR_IN_A | _LINEAR_IN_B)),
    local=lambda _site, a, b: a * b,
    gradient=lambda apply, g, _y, a, b: [
        unbroadcast(apply, apply("times", g, b), a),
        unbroadcast(apply, apply("times", g, a), b),
    ],
)


def _over_reference(result: TensorType, a: Reference, b: Reference) -> Reference:
    t, divisor = a.as_terms, np.abs(b.precise).astype(np.float64)
    size, least = t.size / divisor, divisor - b.error
    error = np.where(least > 0, (t.error + size * b.error) / least, np.inf)
    # A division by an exact zero gives the same on every device.
    certain = (divisor == 0) & (b.error == 0) & (t.error == 0)
    terms = Terms(
        np.where(divisor == 0, 0, size), np.zeros(size.shape), np.where(certain, 0, error)
    )
    quotient = Reference(result, np.asarray(a.precise / b.precise), partial=a.partial)
    return quotient.rounded(terms, _DIVISION_ROUNDINGS + reductions(a))


def _over_gradient(apply: Apply[T], g: T, y: T, a: T, b: T) -> list[T]:
    share = apply("over", g, b)
    against = apply("negate", apply("times", share, y))
    return [unbroadcast(apply, share, a), unbroadcast(apply, against, b)]


OVER = Primitive(
    name="over",
    result=_broadcast,
    reference=_over_reference,
    signature=tabled(_elementwise(_LINEAR_IN_A)),
    local=lambda _site, a, b: a / b,
    gradient=_over_gradient,
)


def _product_table(a: TensorType, _b: TensorType) -> SignatureTable:
    rows, columns = Split(a.ndim - 2), Split(a.ndim - 1)
    return {
        (B, B): B,
        **{(Split(dim), Split(dim)): Split(dim) for dim in range(a.ndim - 2)},
        (rows, B): rows,
        (B, columns): columns,
        (columns, rows): P,
        **_LINEAR_IN_A,
        **_LINEAR_IN_B,
    }


def _product_local(site: Site, a: Array, b: Array) -> Array:
    total = np.zeros(site.shape, a.dtype)
    for k in site.order(a.shape[-1]):
        total += a[..., :, k, None] * b[..., None, k, :]
    return total


def _transposed(apply: Apply[T], x: T) -> T:
    last = x.type.ndim - 1
    return apply("permute", x, perm=(*range(last - 1), last, last - 1))


# Of matrices whose batch dimensions are equal.
PRODUCT = Primitive(
    name="product",
    result=lambda a, b: a.resized((*a.shape[:-1], b.shape[-1])),
    reference=lambda result, a, b: _multiplied(result, a, b, np.matmul, a.type.shape[-1]),
    signature=tabled(_product_table),
    local=_product_local,
    gradient=lambda apply, g, _y, a, b: [
        apply("product", g, _transposed(apply, b)),
        apply("product", _transposed(apply, a), g),
    ],
)

# What an op's definition knows of every sound way to compute it, at one of its values:
#   loose: from here on backends use other formulas, so no arithmetic counts as exact;
#   whole: it is reduced before it is used;
#   settled: it is reduced, and later products are not multiplied out over its terms;
#   partial: it may be held as summands, whose addition its bound has allowed for.
Mark = Literal["loose", "whole", "settled", "partial"]


def mark(apply: Apply[T], x: T, known: Mark) -> T:
    return apply("mark", x, known=known)


def _mark_reference(result: TensorType, x: Reference, *, known: Mark) -> Reference:
    if known == "loose":
        return replace(x, type=result, terms=replace(x.as_terms, grain=np.zeros(result.shape)))
    if known == "partial":
        return replace(x, type=result, partial=result.mesh.size > 1)
    if known == "settled":
        return Reference.settled(result, x.value, x.error)
    # Summands that nothing has rounded yet may still round when they are added up.
    unreduced = x.partial and x.terms is not None and x.type.mesh.size > 1 and not x.error.any()
    whole = replace(x, type=result, partial=False)
    return whole.rounded(whole.as_terms, reductions(x)) if unreduced else whole


MARK = Primitive(
    name="mark",
    result=like,
    reference=_mark_reference,
    signature=lambda x, **_: x.layout,
    local=lambda _site, x, **_: x,
    gradient=lambda apply, g, _y, _x, *, known: [
        g if known == "loose" else mark(apply, g, "loose")
    ],
)

ALL = (PLUS, NEGATE, TIMES, OVER, PRODUCT, MARK)
