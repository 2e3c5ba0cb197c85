"""The runner's handle on a world of one rank, in which calls run on plain tensors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from sbpcheck.backends.frameworks import CALL_BACKENDS
from sbpcheck.backends.registry import CannotRunError
from sbpcheck.oracle import InputError
from sbpcheck.oracle.calls import one_device
from sbpcheck.oracle.calls.baseline import Baseline
from sbpcheck.oracle.calls.one_device import Description, Inputs, NoBaselineError, Outcome
from sbpcheck.oracle.calls.signature import CallName, Signature
from sbpcheck.oracle.judge.verdict import Status, Verdict
from sbpcheck.ranks import outcome
from sbpcheck.ranks.messages import (
    AnyMessage,
    Describe,
    Described,
    Enumerate,
    Enumerated,
    Evaluate,
    Evaluated,
    NotLoaded,
    PackedArray,
    PackedInputs,
    PackedOutcome,
)
from sbpcheck.ranks.supervisor import Supervisor

M = TypeVar("M")

_LISTING_SECONDS = 600
_KEPT_ELEMENTS = 2**22


class Baselines:
    """Keeps the latest ones, as a call's cases on the next mesh need the same."""

    def __init__(self, alone: Supervisor, timeout: float) -> None:
        self.alone, self.timeout = alone, timeout
        self._kept: dict[tuple[CallName, int], Baseline | Verdict] = {}
        self._elements = 0

    def signatures(self, suite: str, glob: str) -> list[Signature]:
        """Of every call of the suite whose name the glob matches."""
        return self.ask(Enumerate(suite, glob), Enumerated, _LISTING_SECONDS).signatures

    def of(self, called: CallName, seed: int) -> Baseline:
        if (key := (called, seed)) not in self._kept:
            while self._elements > _KEPT_ELEMENTS:
                self._elements -= _elements(self._kept.pop(next(iter(self._kept))))
            try:
                self._kept[key] = Baseline(_Remote(self, called), seed)
            except NoBaselineError as error:
                self._kept[key] = error.verdict
            self._elements += _elements(self._kept[key])
        if isinstance(kept := self._kept[key], Verdict):
            raise NoBaselineError(kept)
        return kept

    def forget(self) -> None:
        self.alone.stop()
        self._kept, self._elements = {}, 0

    def ask(self, question: AnyMessage, kind: type[M], seconds: float) -> M:
        if not (modes := self.alone.backend.call_modes):
            raise InputError(
                f"backend {self.alone.backend.name} runs only the oracle's own ops; "
                f"give --backend {' or '.join(CALL_BACKENDS)}"
            )
        pool = self.alone.pool_for(1, modes[-1])
        pool.ask(question)
        replies = pool.collect(seconds)
        (reply,) = replies.values()
        if isinstance(reply, kind):
            return reply
        if isinstance(reply, NotLoaded):
            raise (InputError if reply.bad_input else CannotRunError)(reply.reason)
        failure = outcome.failure(replies, {0}, seconds)
        assert failure
        if isinstance(question, Enumerate):
            raise CannotRunError(f"the backend cannot list {question.suite}: {failure.reason}")
        verb = "hangs" if failure.status == Status.HANG else "crashes"
        reason = f"the function {verb} on one device too: {failure.reason}"
        raise NoBaselineError(Verdict(failure.status, reason, failure.details, "on one device"))


def _elements(kept: Baseline | Verdict) -> int:
    return kept.elements if isinstance(kept, Baseline) else 0


@dataclass(frozen=True)
class _Remote:
    """The oracle's `OneDevice`."""

    baselines: Baselines
    called: CallName

    def describe(self) -> Description:
        said = self.baselines.ask(Describe(self.called), Described, self.baselines.timeout)
        return Description(said.signature, [x.unpack() for x in said.examples], said.traits)

    def run(
        self, each: Sequence[Inputs], wanted: Sequence[int] = ()
    ) -> list[Outcome | one_device.Raised]:
        packed = [
            PackedInputs(
                [*map(PackedArray.of, x.values)], [*map(PackedArray.of, x.cotangents)], x.jitter
            )
            for x in each
        ]
        outcomes: list[PackedOutcome] = []
        while rest := packed[len(outcomes) :]:
            question = Evaluate(self.called, rest, list(wanted))
            said = self.baselines.ask(question, Evaluated, self.baselines.timeout * len(rest))
            outcomes += said.outcomes
            if said.spoiled:
                self.baselines.alone.stop()
        return [
            made.raised or {key: x.unpack() for key, x in made.tensors.items()} for made in outcomes
        ]
