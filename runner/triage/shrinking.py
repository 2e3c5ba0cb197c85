"""Shrinking a failure, and telling which other failures its smallest case explains."""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass

from sbpcheck.oracle import InputError
from sbpcheck.oracle.cases.case import Case
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.oracle.cases.recipes import DEFAULT_RECIPE
from sbpcheck.oracle.judge.verdict import Status
from sbpcheck.ranks.session import Session
from sbpcheck.reports.results import CaseResult

# Shrinking makes these, or leaves them, whatever the cause.
_INCIDENTAL = frozenset(["broadcast", "chain", "scalar", "unit_axis", "unit_shard"])
_TELLING_LENGTH = 50
# Shrinking takes these away if it can, so a smallest case that still has one needs it.
_NEEDED = re.compile(r"Pavg|Pmax|Pmin|(?<=/)(?:bool|b?f16|f64|[iu]8|i16)(?=:)|setup=\w+")


@dataclass(frozen=True)
class Shrunk:
    origin: CaseResult
    smallest: CaseResult
    passing: Sequence[CaseResult]  # the cases on the way that passed
    finished: bool  # whether no simpler case fails the same way, or else time ran out

    def explains(self, other: CaseResult) -> bool:
        """Whether another failure has all that this one needs, and so likely its cause."""
        own = self.smallest
        # An exception that says enough, from one place, has one cause whatever the op.
        telling = own.status == Status.ERROR and len(own.symptom) > _TELLING_LENGTH
        one_place = telling and own.location == other.location
        return same_way(own, other) and (one_place or self.is_part_of(other))

    def is_part_of(self, other: CaseResult) -> bool:
        own, theirs = parse_id(self.smallest.id), parse_id(other.id)
        ops = iter(theirs.ops)
        return (
            all(op in ops for op in own.ops)  # in that order
            and set(self.smallest.tags) - _INCIDENTAL <= set(other.tags)
            and own.data in (DEFAULT_RECIPE, theirs.data)
            and set(_NEEDED.findall(own.id)) <= set(_NEEDED.findall(theirs.id))
        )


def same_way(a: CaseResult, b: CaseResult) -> bool:
    """For `wrong`, what is wrong must agree, but not in which tensor: a result spoils gradients."""
    if (a.status, a.mode) != (b.status, b.mode):
        return False
    return (a.aspect or a.symptom) == (b.aspect or b.symptom)


def shrink(session: Session, failure: CaseResult, seconds: float) -> Shrunk | None:
    """None if it does not fail that way alone on fresh ranks."""
    deadline, rule = time.monotonic() + seconds, session.backend.split_rule
    if not _fails_alone(session, failure):
        return None
    fair = parse_id(failure.id).is_fair()
    trail, tried, passing = [failure], {failure.id}, list[CaseResult]()
    progress = True
    while progress:
        progress = False
        for case in parse_id(trail[-1].id).simpler(rule):
            if time.monotonic() > deadline:
                return Shrunk(failure, _confirmed(session, trail), passing, finished=False)
            if (name := case.id) in tried or not _is_runnable(case, fair):
                continue
            tried.add(name)
            result = session.run(case, failure.mode)
            if result.status == Status.PASS:
                passing.append(result)
            elif progress := same_way(result, failure):
                trail.append(result)
                break
    return Shrunk(failure, _confirmed(session, trail), passing, finished=True)


def _is_runnable(case: Case, fair: bool) -> bool:
    """Whether its id says it; and if the failure's case was a fair test, whether this one is."""
    try:
        case.recipe()
        return parse_id(case.id) == case and (case.is_fair() or not fair)
    except InputError:
        return False


def _confirmed(session: Session, trail: Sequence[CaseResult]) -> CaseResult:
    """The smallest that does not owe its failure to the cases before it."""
    return next((each for each in trail[:0:-1] if _fails_alone(session, each)), trail[0])


def _fails_alone(session: Session, failure: CaseResult) -> bool:
    session.ranks.stop()
    return same_way(session.run(parse_id(failure.id), failure.mode), failure)
