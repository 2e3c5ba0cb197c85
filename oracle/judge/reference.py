"""The right value of a tensor, and how far a right result may lie from it.

There is no global tolerance. The allowed error of an element is zero unless the arithmetic that
makes it can round, which is worked out from the terms that are really added and multiplied.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from sbpcheck.oracle.tensors.dtypes import Array, DType, differs, float_info, precision, same, widen
from sbpcheck.oracle.tensors.layout import PAVG, P
from sbpcheck.oracle.tensors.splits import regions, window
from sbpcheck.oracle.tensors.tensor import Sharded, TensorType

# No sum errs by e to this power times its terms. An infinite error is kept for what is open.
_MOST_GROWTH = 50


@dataclass(frozen=True, eq=False)
class Terms:
    """For each element of a tensor, what is known of the finite terms that add up to it."""

    size: Array  # the sum of their absolute values
    grain: Array  # a power of two that divides them all, or 0 if none is known to
    error: Array  # the most that rounding can have moved their sum
    count: Array | int = 1  # how many of them the last op added up, at the most

    @staticmethod
    def single(value: Array) -> "Terms":
        """Each element as one term."""
        size = np.abs(widen(value))
        size = np.where(np.isfinite(size), size, 0.0)
        fraction, exponent = np.frexp(size)
        digits = np.ldexp(fraction, 53).astype(np.int64)
        lowest_bit = np.ldexp((digits & -digits).astype(np.float64), exponent - 53)
        return Terms(size, np.where(size == 0, np.inf, lowest_bit), np.zeros_like(size))


@dataclass(frozen=True, eq=False)
class Reference:
    """A global value. With no `terms` it is exact, and in the tensor's own dtype.

    A bool or an integer has terms only if it was decided from floats too close to call.
    """

    type: TensorType
    value: Array
    terms: Terms | None = None
    # Whether a backend may hold it as summands, and do the next op's arithmetic on each of them.
    partial: bool = False
    # Of integers that may be summands: their absolute values added up, for when they become floats.
    summand_size: Array | None = None

    @staticmethod
    def of_input(value: Array, fed: Sharded, rule: str) -> "Reference":
        """The reference of an input, whose summands a backend may add in any order."""
        mesh, layout = fed.type.mesh, fed.type.known_layout
        if layout.parts(mesh, P, PAVG) == 1:
            return Reference(fed.type, value)
        size, grain = np.empty(value.shape), np.empty(value.shape)
        for ranks in mesh.groups(layout.partial_axes()):
            region = regions(fed.type, rule)[ranks[0]]
            summands = np.stack([fed.shards[rank] for rank in ranks])
            each = Terms.single(summands if fed.type.kind == "float" else summands.astype(float))
            with np.errstate(over="ignore"):
                window(size, region)[...] = each.size.sum(axis=0) / layout.parts(mesh, PAVG)
            window(grain, region)[...] = each.grain.min(axis=0)
        if fed.type.kind != "float":
            return Reference(fed.type, value, summand_size=size)
        terms = Terms(size, grain, np.zeros(value.shape))
        return Reference(fed.type, value, terms, True).divided_among(layout.parts(mesh, PAVG))

    @staticmethod
    def settled(result: TensorType, value: Array, error: Array) -> "Reference":
        """A value that is no sum: the result of an op that needs its operand reduced."""
        value, error = np.asarray(value), np.asarray(error, np.float64)
        if not error.any():
            own = value.astype(result.dtype)
            if result.kind != "float" or same(own, value):  # With noise, it has more bits.
                return Reference(result, own)
        size = np.nan_to_num(np.abs(widen(value).astype(np.float64)), posinf=0)
        return Reference(result, value, Terms(size, np.zeros(size.shape), _known(error)))

    @property
    def precise(self) -> Array:
        """The value in a dtype with more bits than its own."""
        return widen(self.value).astype(precise_dtype(self.type.dtype), copy=False)

    @property
    def as_terms(self) -> Terms:
        return self.terms or Terms.single(self.value)

    @property
    def as_summand_size(self) -> Array:
        return (
            np.abs(self.value.astype(np.float64))
            if self.summand_size is None
            else self.summand_size
        )

    @property
    def error(self) -> Array:
        return self.terms.error if self.terms else np.zeros(self.value.shape)

    def moved(self, result: TensorType, move: Callable[[Array], Array]) -> "Reference":
        """After an op that only copies elements, or puts zeros in their place."""
        t = self.terms
        terms = t and Terms(move(t.size), move(t.grain), move(t.error))
        return Reference(result, move(self.value), terms, self.partial, _summand_size([self], move))

    def divided_among(self, parts: int) -> "Reference":
        """Allowing for a division by `parts`, and for the additions that undo it."""
        if self.type.kind != "float" or (parts == 1 and self.terms is None):
            return self
        # For each axis a reciprocal and a product round; then each addition does.
        return self.divided(parts, 2 * self.type.mesh.ndim + self.type.mesh.size)

    def divided(self, parts: int, roundings: int) -> "Reference":
        t = self.as_terms
        grain = t.grain / parts if parts.bit_count() == 1 else np.zeros_like(t.grain)
        return self.rounded(replace(t, grain=grain), roundings)

    def rounded(self, terms: Terms, roundings: float) -> "Reference":
        """With the error of that many roundings, on the elements where any can happen."""
        dtype = self.type.dtype
        bits, info = precision(dtype), float_info(dtype)
        with np.errstate(all="ignore"):
            value = np.abs(widen(self.value)).astype(np.float64)
            # No partial sum is larger than the terms of one sign together. If that is a whole
            # number of grains which the dtype can hold, no order of adding rounds.
            one_sign = terms.size / 2 + value / 2
            fits = (np.ldexp(one_sign, -bits) <= terms.grain) & (terms.grain >= float(info.tiny))
            exact = (terms.error == 0) & (fits | (terms.size == 0))
            # The second unit is for the reference's own arithmetic; `flushed` is for subnormals.
            unit = 2.0**-bits + float(np.finfo(precise_dtype(dtype)).eps) / 2
            flushed = roundings * float(info.tiny)
            growth = np.expm1(min(roundings * np.log1p(unit), _MOST_GROWTH))
            added = growth * (terms.size + terms.error) + flushed
            error = _known(terms.error + np.where(exact, 0.0, added))
            error = np.where(one_sign > float(info.max), np.inf, error)
            error = np.where(np.isfinite(value), error, terms.error)
        return replace(self, terms=replace(terms, error=error))

    def rejects(self, got: Array, pick: Callable[[Array], Array]) -> Array:
        """Where `got` is not right for the elements that `pick` selects."""
        want = pick(self.value)
        if self.terms is None:
            return differs(got, want)
        got, want, error = widen(got), widen(want), pick(self.terms.error)
        with np.errstate(invalid="ignore", over="ignore"):
            near = np.abs(got.astype(np.result_type(want, np.float64)) - want) <= error
        return np.asarray(differs(got, want) & ~near & (error < np.inf))


def precise_dtype(dtype: DType) -> DType:
    """Where a platform's long double is no wider than f64, the bounds grow to allow for that."""
    return np.dtype(np.longdouble if dtype == np.float64 else np.float64)


def beside_partials(*operands: Reference) -> Sequence[Reference]:
    """The float operands of one op. Beside a partial, the others may be divided into summands."""
    if len(operands) == 1 or not any(operand.partial for operand in operands):
        return operands
    mesh = operands[0].type.mesh
    return [replace(x.divided(mesh.size, 2), partial=True) for x in operands]


def rank_additions(*operands: Reference) -> int:
    """How many more additions it takes to reduce a result, if the op worked on summands."""
    return operands[0].type.mesh.size - 1 if any(x.partial for x in operands) else 0


def exactly(
    result: TensorType, operands: Sequence[Reference], op: Callable[..., Array], sums: bool = False
) -> Reference:
    """After an op that cannot round. With `sums`, it may leave its result as summands."""
    value = np.asarray(op(*(x.value for x in operands)))
    return Reference(
        result, value, summand_size=_summand_size(operands, op, sums and result.mesh.size > 1)
    )


def merged(
    result: TensorType, operands: Sequence[Reference], move: Callable[..., Array]
) -> Reference:
    """After an op that only copies the elements of several operands."""
    if all(x.terms is None and not x.partial for x in operands):
        return exactly(result, operands, move)
    operands = beside_partials(*operands)
    terms = [x.as_terms for x in operands]
    size, grain, error = (move(*(getattr(t, name) for t in terms)) for name in _FIELDS)
    joined = Reference(result, move(*(x.precise for x in operands)), partial=operands[0].partial)
    return joined.rounded(Terms(size, grain, error), rank_additions(*operands))


def summed(
    result: TensorType, operands: Sequence[Reference], add: Callable[..., Array], most: int
) -> Reference:
    """After an op that adds up to `most` of the operands' elements into each of its own."""
    if result.kind != "float":
        return exactly(result, operands, add, sums=True)
    first, *others = operands = beside_partials(*operands)
    if most <= 1 and not (others or first.terms or first.partial):  # It only moves elements.
        return Reference(result, np.asarray(add(first.value)), partial=result.mesh.size > 1)
    terms = [x.as_terms for x in operands]
    grain = np.full(result.shape, min(t.grain.min(initial=np.inf) for t in terms))
    if most <= 1 and len(terms) == 1:
        grain = add(terms[0].grain)
    size, error = add(*(t.size for t in terms)), add(*(t.error for t in terms))
    value = np.asarray(add(*(x.precise for x in operands)))
    total = Reference(result, value, partial=result.mesh.size > 1)
    return total.rounded(
        Terms(size, grain, error, max(most, 1)), max(most - 1, 0) + rank_additions(*operands)
    )


_FIELDS = ("size", "grain", "error")


def _summand_size(
    operands: Sequence[Reference], op: Callable[..., Array], always: bool = False
) -> Array | None:
    if always or any(x.summand_size is not None for x in operands):
        return np.asarray(op(*(x.as_summand_size for x in operands)))
    return None


def _known(error: Array) -> Array:
    """An error that came out as NaN, from 0 times infinity, is one that nothing bounds."""
    return np.asarray(np.where(np.isnan(error), np.inf, error))
