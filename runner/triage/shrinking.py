"""Shrinking a failure, and telling which other failures its smallest case explains."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from sbpcheck.fixtures.recipes import recipe_of
from sbpcheck.oracle import InputError
from sbpcheck.oracle.cases.ids import case_id, parse_id
from sbpcheck.oracle.judge.verdict import Status
from sbpcheck.oracle.programs.graph import DEFAULT_RECIPE, Case
from sbpcheck.oracle.programs.neighbours import simpler
from sbpcheck.ranks.session import Session
from sbpcheck.reports.results import CaseResult
from sbpcheck.suites.filling import legal

# Shrinking makes these, or leaves them, whatever the cause.
_INCIDENTAL = frozenset(["broadcast", "chain", "scalar", "unit_axis", "unit_shard"])
_TELLING_LENGTH = 50


@dataclass(frozen=True)
class Shrunk:
    smallest: CaseResult
    passing: Sequence[CaseResult]  # the cases on the way that passed
    finished: bool  # whether no simpler case fails the same way, or else time ran out

    def explains(self, other: CaseResult) -> bool:
        """Whether another failure has all that this one needs, and so likely its cause."""
        own = self.smallest
        # An exception that says enough, from one place, has one cause whatever the op.
        telling = own.status == Status.ERROR and len(own.symptom) > _TELLING_LENGTH
        one_place = telling and _places(own) == _places(other)
        return same_way(own, other) and (one_place or self.is_part_of(other))

    def is_part_of(self, other: CaseResult) -> bool:
        own, theirs = parse_id(self.smallest.id), parse_id(other.id)
        ops = iter(step.op for step in theirs.steps)
        return (
            all(step.op in ops for step in own.steps)  # in that order
            and set(self.smallest.tags) - _INCIDENTAL <= set(other.tags)
            and own.data in (DEFAULT_RECIPE, theirs.data)
        )


def _places(failure: CaseResult) -> list[str]:
    return [line for line in failure.details if line.startswith("at ")]


def same_way(a: CaseResult, b: CaseResult) -> bool:
    """For `wrong`, what is wrong must agree, but not in which tensor: a result spoils gradients."""
    if (a.status, a.mode) != (b.status, b.mode):
        return False
    if a.status == Status.WRONG:
        return a.symptom.rpartition(" ")[2] == b.symptom.rpartition(" ")[2]
    return a.symptom == b.symptom


def shrink(session: Session, failure: CaseResult, seconds: float) -> Shrunk | None:
    """None if it does not fail that way alone on fresh ranks."""
    deadline, rule = time.monotonic() + seconds, session.backend.split_rule
    if not _fails_alone(session, failure):
        return None
    fair = legal(failure.id) is not None
    trail, tried, passing = [failure], {failure.id}, list[CaseResult]()
    progress = True
    while progress:
        progress = False
        for case in simpler(parse_id(trail[-1].id), rule):
            if time.monotonic() > deadline:
                return Shrunk(_confirmed(session, trail), passing, finished=False)
            if (name := case_id(case)) in tried or not _is_runnable(case, fair):
                continue
            tried.add(name)
            result = session.run(case, failure.mode)
            if result.status == Status.PASS:
                passing.append(result)
            elif progress := same_way(result, failure):
                trail.append(result)
                break
    return Shrunk(_confirmed(session, trail), passing, finished=True)


def _is_runnable(case: Case, fair: bool) -> bool:
    """Whether its id says it; and if the failure's case was a fair test, whether this one is."""
    try:
        recipe_of(case)
        return parse_id(case_id(case)) == case and bool(legal(case_id(case)) or not fair)
    except InputError:
        return False


def _confirmed(session: Session, trail: Sequence[CaseResult]) -> CaseResult:
    """The smallest that does not owe its failure to the cases before it."""
    return next((each for each in trail[:0:-1] if _fails_alone(session, each)), trail[0])


def _fails_alone(session: Session, failure: CaseResult) -> bool:
    session.ranks.stop()
    return same_way(session.run(parse_id(failure.id), failure.mode), failure)
