"""From many failures to a few groups, each with its smallest case."""

import re
import shlex
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Protocol

from sbpcheck.oracle import InputError
from sbpcheck.oracle.calls.signature import split_head
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.oracle.cases.recipes import DEFAULT_RECIPE
from sbpcheck.oracle.judge.verdict import Status, is_failure
from sbpcheck.reports.conditions import conditions, ops_of
from sbpcheck.reports.results import BackendInfo, CaseResult, FailureGroup

_RARE = re.compile("Pavg|Pmax|Pmin")
_FEWEST_TO_TELL = 3  # failures, whose shared features shrinking has not put to the test


class Shrinking(Protocol):
    @property
    def smallest(self) -> CaseResult: ...

    @property
    def passing(self) -> Sequence[CaseResult]: ...


def members_by_group(cases: Iterable[CaseResult]) -> list[list[CaseResult]]:
    """Those that fail the gate come first; among them `wrong` ones, and then large groups."""
    members: dict[Hashable, list[CaseResult]] = {}
    for case in cases:
        if is_failure(case.status):
            members.setdefault((case.status, case.surprise, _evidence(case)), []).append(case)
    return sorted(members.values(), key=_urgency)


def _evidence(case: CaseResult) -> Hashable:
    """The strongest sign of its cause. Only the weakest tells ops and modes apart."""
    if case.expected:
        return "entry", case.expected
    if case.location:
        return "raised", case.location, case.symptom
    if case.cause:
        return "shrinks to", case.cause
    if case.reached:  # An op database has many names for one op of the framework.
        return "reached", case.symptom, *case.reached
    # In a chain, either op may be at fault.
    return "looks", case.mode, case.symptom, "" if case.suite == "chain" else _first_op(case)


def _first_op(case: CaseResult) -> str:
    return split_head(case.id)[0]


def group_failures(cases: Iterable[CaseResult], backend: BackendInfo) -> list[FailureGroup]:
    groups = []
    for alike in members_by_group(cases):
        first = min(alike, key=size_of)
        tags = sorted(set.intersection(*(set(case.tags) for case in alike)))
        group = FailureGroup(first.id, first.mode, len(alike), tags, smallest=first.cause)
        group.ops = list(dict.fromkeys(map(_first_op, [first, *alike])))
        group.command = _command("run", first.id, first.mode, backend)
        if backend.writes_scripts and backend.device == "cpu":
            group.repro = _command("repro", to_reproduce(first), first.mode, backend)
            group.issue = _command("issue", to_reproduce(first), first.mode, backend)
        groups.append(group)
    return groups


def described_groups(
    backend: BackendInfo, cases: Sequence[CaseResult], found: Mapping[str, Shrinking]
) -> list[FailureGroup]:
    """The groups, each with what sets it apart from the cases of the same ops that pass.

    `found` has what shrinking found, by mode and smallest case.
    """
    passing = defaultdict(list)
    for case in cases:
        if case.status == Status.PASS:
            passing[case.mode, ops_of(case.id)].append(case)
    groups = group_failures(cases, backend)
    for group, alike in zip(groups, members_by_group(cases), strict=True):
        if shrunk := found.get(f"{group.mode} {group.smallest}"):
            ops = ops_of(group.smallest)
            tried = [case for case in shrunk.passing if ops_of(case.id) == ops]
            group.conditions = conditions(
                [*alike, shrunk.smallest], tried + passing[group.mode, ops]
            )
        elif len(alike) >= _FEWEST_TO_TELL:
            group.conditions = conditions(alike, passing[group.mode, ops_of(group.id)])
    return groups


def _urgency(alike: list[CaseResult]) -> tuple[bool, bool, int, str]:
    first = alike[0]
    return not first.surprise, first.status != Status.WRONG, -len(alike), first.symptom


def size_of(result: CaseResult) -> tuple[list[int], str]:
    """Fewest steps, ranks, oddities and then elements. One rank or no elements show less."""
    try:
        case = parse_id(result.id)
    except InputError:  # written by a later release
        return [2, len(result.id)], result.id
    sizes = [tensor.size for tensor in case.fed_types or case.requested_types]
    degenerate = len(case.ranks) == 1 or 0 in sizes
    unusual = (case.data != DEFAULT_RECIPE) + case.mesh.ndim + bool(_RARE.search(result.id))
    size = [degenerate, case.step_count, len(case.ranks), unusual, sum(sizes), len(result.id)]
    return size, result.id


def failing_part(case: CaseResult) -> str:
    """Its id, without any steps that were refused after it had failed."""
    return parse_id(case.id).prefixes()[case.steps - 1].id if case.steps else case.id


def to_reproduce(case: CaseResult) -> str:
    return case.cause or failing_part(case)


def _command(verb: str, name: str, mode: str, backend: BackendInfo) -> str:
    if backend.through_files:  # Only its user knows how to run it.
        return shlex.join(["sbpcheck", "explain", name, "--rule", backend.split_rule])
    words = ["sbpcheck", verb, name, "--backend", backend.option or backend.name]
    words += ["--mode", mode] if len(backend.modes) > 1 else []
    words += backend.device_options
    words += ["--import", ",".join(backend.imports)] if backend.imports else []
    return shlex.join(words)
