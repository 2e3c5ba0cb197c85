"""The right value of a tensor, and how far a right result may lie from it.

There is no global tolerance. The allowed error of an element is zero unless the arithmetic that
makes it can round, which is worked out from the terms that are really added.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from sbpcheck.oracle.dtypes import Array, differs, float_info, precision, widen
from sbpcheck.oracle.layout import PAVG, P
from sbpcheck.oracle.splits import regions, window
from sbpcheck.oracle.tensor import Sharded, TensorType


@dataclass(frozen=True, eq=False)
class Terms:
    """For each element of a float tensor, what is known of the finite terms that add up to it."""

    size: Array  # the sum of their absolute values
    grain: Array  # a power of two that divides them all, or 0 if none is known to
    error: Array  # the most that rounding can have moved their sum


@dataclass(frozen=True, eq=False)
class Reference:
    """A global value. No `terms` means that it was never added to anything, and so is exact."""

    type: TensorType
    value: Array
    terms: Terms | None = None

    @staticmethod
    def of_input(value: Array, fed: Sharded, rule: str) -> "Reference":
        """The reference of an input, whose summands a backend may add in any order."""
        mesh, layout = fed.type.mesh, fed.type.known_layout
        if fed.type.kind != "float" or layout.parts(mesh, P, PAVG) == 1:
            return Reference(fed.type, value)
        size, grain = np.empty(value.shape), np.empty(value.shape)
        for ranks in mesh.groups(layout.partial_axes()):
            region = regions(fed.type, rule)[ranks[0]]
            each = _single_terms(np.stack([fed.shards[rank] for rank in ranks]))
            with np.errstate(over="ignore"):
                window(size, region)[...] = each.size.sum(axis=0) / layout.parts(mesh, PAVG)
            window(grain, region)[...] = each.grain.min(axis=0)
        terms = Terms(size, grain, np.zeros(value.shape))
        return Reference(fed.type, value, terms).shared_out(layout.parts(mesh, PAVG))

    def moved(self, result: TensorType, move: Callable[[Array], Array]) -> "Reference":
        """After an op that only copies elements."""
        t = self.terms
        terms = t and Terms(move(t.size), move(t.grain), move(t.error))
        return Reference(result, move(self.value), terms)

    def summed(self, result: TensorType, add: Callable[[Array], Array], most: int) -> "Reference":
        """After an op that adds up to `most` float elements into each element of its result."""
        t = self.terms or _single_terms(self.value)
        grain = np.full(result.shape, t.grain.min(initial=np.inf)) if most > 1 else add(t.grain)
        with np.errstate(invalid="ignore"):  # inf - inf is NaN in any order
            total = Reference(result, add(widen(self.value)))
        return total._rounded(Terms(add(t.size), grain, add(t.error)), most + result.mesh.size)

    def shared_out(self, parts: int) -> "Reference":
        """Allowing for a division by `parts`, and for the additions that undo it."""
        if self.type.kind != "float" or (parts == 1 and self.terms is None):
            return self
        t = self.terms or _single_terms(self.value)
        grain = t.grain / parts if parts.bit_count() == 1 else np.zeros_like(t.grain)
        # For each axis a reciprocal and a product round; then each addition does.
        roundings = 2 * self.type.mesh.ndim + self.type.mesh.size
        return self._rounded(replace(t, grain=grain), roundings)

    def rejects(self, got: Array, pick: Callable[[Array], Array]) -> Array:
        """Where `got` is not right for the elements that `pick` selects."""
        want = pick(self.value)
        if self.terms is None:
            return differs(got, want)
        got, want = widen(got), widen(want)
        with np.errstate(invalid="ignore", over="ignore"):
            near = np.abs(got - want) <= pick(self.terms.error)
        return np.asarray(differs(got, want) & ~near)

    def blurred(self, pick: Callable[[Array], Array]) -> Array:
        """Where the bound is so wide that even a lost share of the terms would lie inside it."""
        if self.terms is None:
            return np.zeros(pick(self.value).shape, bool)
        size = pick(self.terms.size)
        return np.asarray((size > 0) & (pick(self.terms.error) > size / 4))

    def _rounded(self, terms: Terms, roundings: int) -> "Reference":
        """With the error of that many roundings, on the elements where any can happen."""
        bits = precision(self.type.dtype)
        value = np.abs(widen(self.value))
        # No partial sum is larger than the terms of one sign together. If that is a whole
        # number of grains which the dtype can hold, no order of adding rounds.
        one_sign = terms.size / 2 + value / 2
        exact = (terms.error == 0) & (np.ldexp(one_sign, -bits) <= terms.grain)
        exact |= ~np.isfinite(value)
        # The second unit is for the reference's own float64 sum; `flushed` is for subnormals.
        relative = np.expm1(roundings * np.log1p(2.0**-bits + 2.0**-53))
        flushed = roundings * float(float_info(self.type.dtype).tiny)
        added = np.where(exact, 0.0, relative * (terms.size + terms.error) + flushed)
        return replace(self, terms=replace(terms, error=np.asarray(terms.error + added)))


def _single_terms(value: Array) -> Terms:
    """Each element as one term."""
    size = np.abs(widen(value))
    size = np.where(np.isfinite(size), size, 0.0)
    fraction, exponent = np.frexp(size)
    digits = np.ldexp(fraction, 53).astype(np.int64)
    lowest_bit = np.ldexp((digits & -digits).astype(np.float64), exponent - 53)
    return Terms(size, np.where(size == 0, np.inf, lowest_bit), np.zeros_like(size))
