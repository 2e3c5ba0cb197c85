"""The causes of failures whose simpler neighbours have all run too, as those of a check have."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cache

from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.oracle.judge.verdict import is_failure
from sbpcheck.reports.groups import size_of
from sbpcheck.reports.results import CaseResult
from sbpcheck.triage.shrinking import Shrunk

_TELLING_TAGS = ("uneven", "nested_split", "strided_split", "permuted_ranks")


def look_up_causes(cases: Sequence[CaseResult], rule: str) -> dict[str, Shrunk]:
    """As `find_causes`, with no case run again."""
    known = {case.key: case for case in cases}

    @cache
    def smallest(key: tuple[str, str]) -> CaseResult:
        failure = known[key]
        alike = (x for x in _neighbours(failure, known, rule) if _looks(x) == _looks(failure))
        return min((smallest(x.key) for x in alike), key=size_of, default=failure)

    by_cause = defaultdict(list)
    for case in cases:
        if is_failure(case.status):
            by_cause[_needs(smallest(case.key))].append(case)
    found = {}
    for alike in by_cause.values():
        first = min(alike, key=size_of)
        for case in alike:
            case.cause = first.id
        found[f"{first.mode} {first.id}"] = Shrunk(first, first, [], finished=True)
    return found


def _neighbours(
    result: CaseResult, known: Mapping[tuple[str, str], CaseResult], rule: str
) -> Iterator[CaseResult]:
    keys = ((case.id, result.mode) for case in parse_id(result.id).simpler(rule))
    return (known[key] for key in keys if key in known)


def _looks(result: CaseResult) -> Hashable:
    return result.mode, result.status, result.symptom


def _needs(smallest: CaseResult) -> Hashable:
    """Two tensors that are split often meet one fault. Two that are partial seldom do."""
    partial = [bool(x.known_layout.partial_axes()) for x in parse_id(smallest.id).fed_types]
    return _looks(smallest), *(tag in smallest.tags for tag in _TELLING_TAGS), *partial
