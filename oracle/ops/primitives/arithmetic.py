"""Sums, products and quotients, element by element with broadcasting, and of matrices."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from sbpcheck.oracle.judge.reference import (
    Reference,
    Terms,
    beside_partials,
    exactly,
    rank_additions,
)
from sbpcheck.oracle.ops.primitives.broadcasting import aligned, unbroadcast
from sbpcheck.oracle.ops.primitives.definition import (
    Primitive,
    RankContext,
    SignatureTable,
    entries,
    from_table,
    same_type,
)
from sbpcheck.oracle.ops.primitives.shapes import constant, transpose
from sbpcheck.oracle.ops.tracing import Tracer
from sbpcheck.oracle.tensors.dtypes import Array, accumulator
from sbpcheck.oracle.tensors.layout import PAVG, B, Entry, P, Split
from sbpcheck.oracle.tensors.tensor import TensorType

_Table = dict[tuple[Entry, ...], Entry]
LINEAR_IN_A: _Table = {(P, B): P, (PAVG, B): PAVG}
LINEAR_IN_B: _Table = {(B, P): P, (B, PAVG): PAVG}
# A reciprocal, which some devices get only to within 2 units in the last place, and a product.
_DIVISION_ROUNDINGS = 4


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


def _add_reference(result: TensorType, a: Reference, b: Reference) -> Reference:
    if result.kind != "float":
        return exactly(result, [a, b], np.add)
    a, b = beside_partials(a, b)
    s, t = a.as_terms, b.as_terms
    terms = Terms(s.size + t.size, np.minimum(s.grain, t.grain), s.error + t.error)
    total = Reference(result, np.asarray(a.precise + b.precise), partial=a.partial)
    return total.rounded(terms, 1 + rank_additions(a, b))


ADD = Primitive(
    name="prims.add",
    result=_broadcast,
    reference=_add_reference,
    signature=from_table(
        _elementwise({(P, P): P, (PAVG, PAVG): PAVG, (PAVG, B): PAVG, (B, PAVG): PAVG})
    ),
    local=lambda _context, a, b: a + b,
    gradient=lambda g, _y, a, b: [unbroadcast(g, a), unbroadcast(g, b)],
)


def shift(x: Tracer, term: float) -> Tracer:
    return add(x, constant(x, term))


def add(a: Tracer, b: Tracer) -> Tracer:
    return ADD.bind(a, b)


NEG = Primitive(
    name="prims.neg",
    result=same_type,
    reference=lambda result, x: replace(x, type=result, value=np.asarray(-x.value)),
    signature=from_table(
        lambda x: {(e,): e for e in entries(x) if isinstance(e, Split) or e in (B, P, PAVG)}
    ),
    local=lambda _context, x: -x,
    gradient=lambda g, _y, _x: [neg(g)],
)


def sub(a: Tracer, b: Tracer) -> Tracer:
    return add(a, neg(b))


def neg(x: Tracer) -> Tracer:
    return NEG.bind(x)


def multiplied(
    result: TensorType,
    a: Reference,
    b: Reference,
    multiply: Callable[[Array, Array], Array],
    terms: int,
) -> Reference:
    """After `multiply`, which adds up that many products. They may be multiplied out."""
    if result.kind != "float":
        return exactly(result, [a, b], multiply, sums=terms > 1)
    a, b = beside_partials(a, b)
    s, t = a.as_terms, b.as_terms
    error = multiply(s.error, t.size + t.error) + multiply(s.size, t.error)
    grain = np.full(result.shape, s.grain.min(initial=np.inf) * t.grain.min(initial=np.inf))
    value = np.asarray(multiply(a.precise, b.precise))
    product = Reference(result, value, partial=a.partial or (terms > 1 and result.mesh.size > 1))
    return product.rounded(
        Terms(multiply(s.size, t.size), grain, error, max(terms, 1)), terms + rank_additions(a, b)
    )


MUL = Primitive(
    name="prims.mul",
    result=_broadcast,
    reference=lambda result, a, b: multiplied(result, a, b, np.multiply, 1),
    signature=from_table(_elementwise(LINEAR_IN_A | LINEAR_IN_B)),
    local=lambda _context, a, b: a * b,
    gradient=lambda g, _y, a, b: [
        unbroadcast(mul(g, b), a),
        unbroadcast(mul(g, a), b),
    ],
)


def scale(x: Tracer, factor: float) -> Tracer:
    return mul(x, constant(x, factor))


def mul(a: Tracer, b: Tracer) -> Tracer:
    return MUL.bind(a, b)


def _div_reference(result: TensorType, a: Reference, b: Reference) -> Reference:
    t, divisor = a.as_terms, np.abs(b.precise).astype(np.float64)
    size, least = t.size / divisor, divisor - b.error
    error = np.where(least > 0, (t.error + size * b.error) / least, np.inf)
    # A division by an exact zero gives the same on every device, unless summands of both signs
    # each become infinite.
    cancels = a.partial & (t.size > np.abs(a.precise))
    certain = (divisor == 0) & (b.error == 0) & (t.error == 0) & ~cancels
    terms = Terms(
        np.where(divisor == 0, 0, size), np.zeros(size.shape), np.where(certain, 0, error)
    )
    quotient = Reference(result, np.asarray(a.precise / b.precise), partial=a.partial)
    return quotient.rounded(terms, _DIVISION_ROUNDINGS + rank_additions(a))


def div_gradient(g: Tracer, y: Tracer, a: Tracer, b: Tracer) -> list[Tracer]:
    share = div(g, b)
    against = neg(mul(share, y))
    return [unbroadcast(share, a), unbroadcast(against, b)]


DIV = Primitive(
    name="prims.div",
    result=_broadcast,
    reference=_div_reference,
    signature=from_table(_elementwise(LINEAR_IN_A)),
    local=lambda _context, a, b: a / b,
    gradient=div_gradient,
    is_singular=lambda: True,
)


def div(a: Tracer, b: Tracer) -> Tracer:
    return DIV.bind(a, b)


def _matmul_table(a: TensorType, _b: TensorType) -> SignatureTable:
    rows, columns = Split(a.ndim - 2), Split(a.ndim - 1)
    return {
        (B, B): B,
        **{(Split(dim), Split(dim)): Split(dim) for dim in range(a.ndim - 2)},
        (rows, B): rows,
        (B, columns): columns,
        (columns, rows): P,
        **LINEAR_IN_A,
        **LINEAR_IN_B,
    }


def _matmul_local(context: RankContext, a: Array, b: Array) -> Array:
    total = np.zeros(context.shape, accumulator(dtype := a.dtype))
    a, b = a.astype(total.dtype), b.astype(total.dtype)
    for k in context.order(a.shape[-1]):
        total += a[..., :, k, None] * b[..., None, k, :]
    return total.astype(dtype)


def _transposed(x: Tracer) -> Tracer:
    last = x.type.ndim - 1
    return transpose(x, perm=(*range(last - 1), last, last - 1))


# Of matrices whose batch dimensions are equal.
MATMUL = Primitive(
    name="prims.matmul",
    result=lambda a, b: a.resized((*a.shape[:-1], b.shape[-1])),
    reference=lambda result, a, b: multiplied(result, a, b, np.matmul, a.type.shape[-1]),
    signature=from_table(_matmul_table),
    local=_matmul_local,
    gradient=lambda g, _y, a, b: [
        matmul(g, _transposed(b)),
        matmul(_transposed(a), g),
    ],
)


def matmul(a: Tracer, b: Tracer) -> Tracer:
    return MATMUL.bind(a, b)
