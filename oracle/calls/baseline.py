"""A call's baseline: the values that it is tried on, and what one device makes of them."""

import copy
from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from sbpcheck.oracle.calls import values
from sbpcheck.oracle.calls.one_device import (
    Inputs,
    NoBaselineError,
    OneDevice,
    Outcome,
    Raised,
    named,
    results_of,
    shapes_of,
)
from sbpcheck.oracle.calls.signature import USER
from sbpcheck.oracle.calls.trial import Trial
from sbpcheck.oracle.judge.verdict import Status, Verdict
from sbpcheck.oracle.tensors.dtypes import Array, DType, kind_of, same, widen

TRIALS = ("the examples' own values", "distinct values")


class Baseline:
    """Raises `NoBaselineError` if the call has no one right result."""

    def __init__(self, device: OneDevice, seed: int) -> None:
        self.device, described = device, device.describe()
        self.signature, examples = described.signature, described.examples
        self._key = f"{self.signature.call}/{self.signature.call.sample}/{seed}"
        self._traits = described.traits
        self.notes: list[str] = []  # what it leaves unchecked, and why
        if self.signature.unsupported:
            _unsupported(self.signature.unsupported)
        first, second = device.run([Inputs(examples)] * 2)
        if isinstance(first, Raised) and self.signature.call.suite != USER:
            _unsupported(f"it does not run on one device: {first.reason}")
        if isinstance(first, Raised):
            needs_more = first.reason.startswith("AttributeError")
            _fails(
                "the function", first, "; if it needs sharded tensors, give reference=" * needs_more
            )
        if self._traits.draws or isinstance(second, Raised) or not _equal(first, second):
            _unsupported("its result is random, or changes from one call to the next")
        if not results_of(first) and _equal(first, named(arguments=examples)):
            _unsupported("it returns no tensor and no number, and changes no argument")

        self.wanted = self._differentiable(examples, first) if self.signature.grad else []
        own = self._trial(0, examples, first)
        if isinstance(own, Raised):
            _fails("its backward pass", own)
        self.trials = [own, self._distinct(own)]

    @property
    def elements(self) -> int:
        return sum(x.size for trial in self.trials for x in trial.own.values())

    def trial_of(self, given: Sequence[Array], cotangents: Sequence[Array]) -> Trial | None:
        """None if these values are not in the call's domain."""
        return self._in_domain(given, self.trials[0], cotangents)

    def with_trial(self, trial: Trial) -> "Baseline":
        """With that one in the place of each of its own."""
        other = copy.copy(self)
        other.trials = [trial] * len(self.trials)
        return other

    def _differentiable(self, examples: Sequence[Array], forward: Outcome) -> list[int]:
        """The float tensors, but for those by which the framework has no derivative."""
        floats = [n for n, x in enumerate(examples) if kind_of(x.dtype) == "float"]
        inputs = Inputs(examples, self._cotangents(0, forward))
        if not (floats and inputs.cotangents):
            return []
        if not isinstance(self.device.run([inputs], floats)[0], Raised):
            return floats
        wanted = []
        for position in floats:
            (made,) = self.device.run([inputs], [position])
            if not isinstance(made, Raised):
                wanted.append(position)
            elif made.lacks_derivative or self.signature.call.suite != USER:
                label = self.signature.tensors[position].label
                self.notes.append(f"{label} has no gradient on one device: {made.reason}")
            else:
                _fails("its backward pass", made, "; mend that, or give grad=False")
        return wanted

    def _cotangents(self, number: int, forward: Outcome) -> list[Array]:
        return [
            values.cotangent(x, f"{self._key}/{number}/cotangent/{n}")
            for n, x in enumerate(results_of(forward))
            if kind_of(x.dtype) == "float" or x.dtype.kind == "c"
        ]

    def _trial(
        self,
        number: int,
        given: Sequence[Array],
        forward: Outcome,
        cotangents: Sequence[Array] = (),
    ) -> Trial | Raised:
        made = (cotangents or self._cotangents(number, forward)) if self.wanted else ()
        inputs = Inputs(given, made)
        (own,) = self.device.run([inputs], self.wanted) if self.wanted else [forward]
        if isinstance(own, Raised):
            return own
        return Trial(
            f"{self._key}/{number}", inputs, own, forward, self.device, self.wanted, self._traits
        )

    def _distinct(self, own: Trial) -> Trial:
        """All tensors get other values at once; or if the call does not take those, one by one."""
        examples = list(own.inputs.values)
        choices = [
            list(values.variants(x, f"{self._key}/{n}", _index_limit(examples, n)))
            for n, x in enumerate(examples)
        ]
        boldest = [next(iter(each), x) for each, x in zip(choices, examples, strict=True)]
        if found := self._in_domain(boldest, own):
            return found
        best = own
        for position, each in enumerate(choices):
            now = best.inputs.values
            tries = (self._in_domain([*now[:position], x, *now[position + 1 :]], own) for x in each)
            if found := next(filter(None, tries), None):
                best = found
            elif each:
                label = self.signature.tensors[position].label
                self.notes.append(f"{label} has just the example's values, as others fail")
        return best

    def _in_domain(
        self, given: Sequence[Array], own: Trial, cotangents: Sequence[Array] = ()
    ) -> Trial | None:
        try:
            (forward,) = self.device.run([Inputs(given)])
            if isinstance(forward, Raised) or _dtypes(forward) != _dtypes(own.own):
                return None
            trial = self._trial(1, given, forward, cotangents)
        except NoBaselineError:  # An index that nothing checks can crash the process.
            return None
        if isinstance(trial, Raised) or _not_finite(trial.own) > _not_finite(own.own):
            return None
        return trial


def _index_limit(examples: Sequence[Array], position: int) -> int:
    others = (x for n, x in enumerate(examples) if n != position)
    lengths = [length for x in others for length in x.shape if length > 1]
    return min(lengths, default=examples[position].size)


def _dtypes(outcome: Outcome) -> list[DType]:
    return [x.dtype for x in results_of(outcome)]


def _equal(a: Outcome, b: Outcome) -> bool:
    return shapes_of(a) == shapes_of(b) and all(same(a[key], b[key]) for key in a)


def _not_finite(outcome: Outcome) -> int:
    return sum(int(np.sum(~np.isfinite(widen(x)))) for x in outcome.values())


def _unsupported(reason: str) -> NoReturn:
    raise NoBaselineError(Verdict(Status.UNSUPPORTED, reason, symptom=reason))


def _fails(what: str, raised: Raised, advice: str = "") -> NoReturn:
    reason = f"{what} fails on one device too, where it raised {raised.reason}{advice}"
    details = (f"at {raised.location}",) if raised.location else ()
    raise NoBaselineError(
        Verdict(Status.ERROR, reason, details, "fails on one device", location=raised.location)
    )
