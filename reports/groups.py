"""From many failures to a few groups, each with its smallest case."""

import shlex
from collections.abc import Iterable

from sbpcheck.oracle import InputError
from sbpcheck.oracle.ids import parse_id
from sbpcheck.oracle.verdict import Status, is_failure
from sbpcheck.reports.results import BackendInfo, CaseResult, FailureGroup


def group_failures(cases: Iterable[CaseResult], backend: BackendInfo) -> list[FailureGroup]:
    """Those that fail the gate come first; among them `wrong` ones, and then large groups."""
    members: dict[tuple[str, ...], list[CaseResult]] = {}
    for case in cases:
        if is_failure(case.status):
            # In a chain, either op may be at fault. A known cause says more than either.
            op = "" if case.suite == "chain" or case.expected else case.id.partition("/")[0]
            key = (case.status, op, case.mode, case.symptom, case.surprise, case.expected)
            members.setdefault(key, []).append(case)
    groups = []
    for alike in sorted(members.values(), key=_urgency):
        smallest = min(alike, key=_size)
        tags = sorted(set.intersection(*(set(case.tags) for case in alike)))
        command = _command(smallest, backend)
        groups.append(FailureGroup(smallest.id, smallest.mode, len(alike), tags, command))
    return groups


def _urgency(alike: list[CaseResult]) -> tuple[bool, bool, int, str]:
    first = alike[0]
    return not first.surprise, first.status != Status.WRONG, -len(alike), first.symptom


def _size(result: CaseResult) -> tuple[list[int], str]:
    """Fewest steps, then ranks, then elements. One rank or no elements show less, so go last."""
    try:
        case = parse_id(result.id)
    except InputError:  # written by a later release
        return [2, len(result.id)], result.id
    sizes = [tensor.size for tensor in case.fed_types or case.requested_types]
    degenerate = len(case.ranks) == 1 or 0 in sizes
    steps = len(case.steps) + bool(case.grad)
    return [degenerate, steps, len(case.ranks), sum(sizes), len(result.id)], result.id


def _command(case: CaseResult, backend: BackendInfo) -> str:
    words = ["sbpcheck", "run", case.id, "--backend", backend.option or backend.name]
    words += ["--mode", case.mode] if len(backend.modes) > 1 else []
    words += ["--device", backend.device] if backend.device != "cpu" else []
    return shlex.join(words)
