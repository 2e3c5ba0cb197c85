"""Comparing a tensor's numbers with its reference, on the strongest basis that can tell."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np

from sbpcheck.oracle.judge.noise import LIMIT, Measurement
from sbpcheck.oracle.judge.reference import Reference, Terms
from sbpcheck.oracle.judge.verdict import Basis
from sbpcheck.oracle.tensors.dtypes import Array, same, widen
from sbpcheck.oracle.tensors.splits import Region, window

# From the number of a draw, the tensor with that draw's noise. Draw 0 has none.
Redraw: TypeAlias = Callable[[int], Reference]

# Nearly all results pass on a few draws. None fails before many have been made.
FEW_DRAWS, MANY_DRAWS = 4, 32
# A bound has power if it is under a quarter of the value, for this share of a shard's values.
_TIGHT_SHARE = 0.9


@dataclass(frozen=True, eq=False)
class Comparison:
    basis: Basis
    want: Reference  # with the errors that this basis allows
    rejected: Sequence[Array]  # for each shard, its wrong elements
    tells: bool = True  # If not, zeros or half of the right values might have passed as well.

    @property
    def is_wrong(self) -> bool:
        return any(mask.any() for mask in self.rejected)

    @property
    def passes(self) -> bool:
        return self.tells and not self.is_wrong


def compare(want: Reference, shards: Sequence[tuple[Region, Array]], redraw: Redraw) -> Comparison:
    """`shards` have their summands reduced."""
    picks = [partial(window, region=region) for region, _ in shards]
    got = [value for _, value in shards]
    rejected = [
        np.zeros((), bool) if same(value, pick(want.value)) else want.rejects(value, pick)
        for value, pick in zip(got, picks, strict=True)
    ]
    if want.terms is None or not want.error.any():
        return Comparison("exact", want, rejected)
    by_bound = Comparison("bound", want, rejected)
    if not by_bound.passes or want.type.kind != "float" or _has_power(want, picks):
        return by_bound

    for draws in (FEW_DRAWS, MANY_DRAWS):
        measured = measure(want, redraw, draws)
        parts = [measured.shard(pick) for pick in picks]
        if not measured.fixed.any():
            return replace(by_bound, tells=all(map(same, got, (p(want.value) for p in picks))))
        if all(
            _is_tight(x.right, p(want.error), x.fixed) for x, p in zip(parts, picks, strict=True)
        ):
            return by_bound  # It only leaves some elements open.
        by_noise = Comparison(
            "measured",
            within_noise(want, measured, picks),
            list(map(Measurement.rejects, parts, got)),
            all(map(Measurement.tells, parts, got)),
        )
        if by_noise.passes:
            break
    return by_noise


def with_power(want: Reference, redraw: Redraw) -> Reference:
    """For showing a right value: with the error that noise allows, if the bound has no power."""
    whole = [np.asarray]
    if want.terms is None or want.type.kind != "float" or _has_power(want, whole):
        return want
    return within_noise(want, measure(want, redraw, MANY_DRAWS), whole)


def measure(want: Reference, redraw: Redraw, draws: int) -> Measurement:
    """Elements whose error nothing bounds are open: they get an infinite deviation."""
    right, *others = (redraw(draw) for draw in range(1 + draws))
    measured = Measurement.of(right.precise, want.type.dtype, (x.precise for x in others))
    is_open = np.any([x.error == np.inf for x in (right, *others)], axis=0)
    deviations = tuple(np.where(is_open, np.inf, each) for each in measured.deviations)
    return replace(measured, deviations=deviations)


def _has_power(want: Reference, picks: Sequence[Callable[[Array], Array]]) -> bool:
    error = want.error
    return bool(np.all(error < np.inf)) and all(
        _is_tight(pick(want.value), pick(error), True) for pick in picks
    )


def _is_tight(right: Array, error: Array, fixed: Array | bool) -> bool:
    with np.errstate(all="ignore"):
        size = np.abs(widen(right))
        size = np.where(np.isfinite(size) & fixed, size, 0)
        share = size / size.max(initial=0)  # Sums of the largest floats would overflow.
        return not share.sum(where=error < size / 4) < _TIGHT_SHARE * share.sum()


def within_noise(
    want: Reference, measured: Measurement, picks: Sequence[Callable[[Array], Array]]
) -> Reference:
    error = np.full(measured.right.shape, np.inf)
    for pick in picks:
        pick(error)[...] = LIMIT * measured.shard(pick).noise
    terms = replace(Terms.single(measured.right), error=error)
    return replace(want, value=measured.right, terms=terms)
