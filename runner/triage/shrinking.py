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
from sbpcheck.reports.conditions import conditions, ops_of
from sbpcheck.reports.results import CaseResult

# Shrinking makes these, or leaves them, whatever the cause.
_INCIDENTAL = frozenset(["broadcast", "chain", "scalar", "unit_axis", "unit_shard"])
# Shrinking takes these away if it can, so a smallest case that still has one needs it.
_NEEDED = re.compile(r"Pavg|Pmax|Pmin|(?<=/)(?:bool|b?f16|f64|[iu]8|i16)(?=:)|setup=\w+")


@dataclass(frozen=True)
class Shrunk:
    origin: CaseResult
    smallest: CaseResult
    passing: Sequence[CaseResult]  # the cases on the way that passed
    finished: bool  # whether no simpler case fails the same way, or else time ran out

    @property
    def conditions(self) -> list[str]:
        """What sets the smallest case apart from those of its ops that passed on the way."""
        ops = ops_of(self.smallest.id)
        return conditions([self.smallest], [x for x in self.passing if ops_of(x.id) == ops])

    def explains(self, other: CaseResult, rule: str) -> bool:
        """Whether another failure has all that this one needs, and so likely its cause."""
        own = self.smallest
        if not same_way(own, other):
            return False
        # One exception from one place has one cause, whatever the op.
        if (own.location and own.location == other.location) or self.is_part_of(other):
            return True
        moved = _moved(case := parse_id(own.id)) if self.is_a_cast else set()
        casts = parse_id(other.id).needed_casts(rule) if moved else ()
        return any(moved <= _moved(x) and _is_part(case, own.tags, x, x.tags(rule)) for x in casts)

    @property
    def is_a_cast(self) -> bool:
        case = parse_id(self.smallest.id)
        return case.step_count == 1 and list(case.ops) == ["cast"]

    def is_part_of(self, other: CaseResult) -> bool:
        return _is_part(
            parse_id(self.smallest.id), self.smallest.tags, parse_id(other.id), other.tags
        )


def _is_part(own: Case, own_tags: Sequence[str], other: Case, other_tags: Sequence[str]) -> bool:
    ops = iter(other.ops)
    return (
        all(op in ops for op in own.ops)  # in that order
        and set(own_tags) - _INCIDENTAL <= set(other_tags)
        and own.data in (DEFAULT_RECIPE, other.data)
        and set(_NEEDED.findall(own.id)) <= set(_NEEDED.findall(other.id))
    )


def _moved(cast: Case) -> set[type]:
    """The kinds of entry that a cast leaves."""
    pairs = zip(cast.fed_types[0].known_layout, cast.requested_types[0].known_layout, strict=False)
    return {type(source) for source, target in pairs if source != target}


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
