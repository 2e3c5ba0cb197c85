"""A run's cases as columns that load fast, and the evidence that loads when a case is opened."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator

from msgspec.structs import asdict, replace

from sbpcheck.oracle import InputError
from sbpcheck.oracle.judge.verdict import is_failure
from sbpcheck.reports.diff import Diff
from sbpcheck.reports.groups import group_failures, members_by_group, size_of
from sbpcheck.reports.results import BackendInfo, CaseResult, FailureGroup, Results

_EVIDENCE_A_FILE = 200

_Key = tuple[str, str]


def case_table(run: Results, diff: Diff | None, store: Callable[[object], str]) -> object:
    """`store` puts data in a file of its own, and returns that file's name."""
    cases, groups = run.cases, list(_groups(run))
    numbers = {case.key: number for number, case in enumerate(cases)}
    group_of = {case.key: n for n, (_, members) in enumerate(groups) for case in members}
    changes = dict(_changes(diff)) if diff else {}
    files = _store_evidence(run, {group.key: group.script for group, _ in groups}, store)
    return {
        "ids": [case.id for case in cases],
        "columns": {
            "mode": _column(case.mode for case in cases),
            "suite": _column(case.suite for case in cases),
            "status": _column(case.status for case in cases),
            "tags": _column(tuple(case.tags) for case in cases),
            "reason": _column(case.reason for case in cases),
            "expected": _column(case.expected for case in cases),
            "surprise": _column(case.surprise for case in cases),
            "indirect": _column(case.indirect for case in cases),
            "group": _column(group_of.get(case.key) for case in cases),
            "change": _column(changes.get(case.key) for case in cases),
            "evidence": _column(files.get(case.key) for case in cases),
        },
        "groups": [
            asdict(replace(group, script="", count=len(members))) | {"first": numbers[group.key]}
            for group, members in groups
        ],
    }


def _column(cells: Iterable[Hashable]) -> dict[str, object]:
    """Each distinct value once, and for each case which of them it has."""
    values: dict[Hashable, int] = {}
    picks = [values.setdefault(cell, len(values)) for cell in cells]
    return {"values": list(values), "picks": picks}


def _groups(run: Results) -> Iterator[tuple[FailureGroup, list[CaseResult]]]:
    """A file names no group's members, and that of an unfinished run has no groups at all."""
    stored = {group.key: group for group in run.groups}
    for members in members_by_group(run.cases):
        if known := [stored[case.key] for case in members if case.key in stored]:
            yield known[0], members
        else:
            yield _alone(min(members, key=size_of), run.backend), members


def _alone(case: CaseResult, backend: BackendInfo) -> FailureGroup:
    """A failure as a group of one, for its commands."""
    with contextlib.suppress(InputError):  # An id of a later release cannot be cut short.
        return replace(group_failures([case], backend)[0], tags=[])
    return _alone(replace(case, steps=0), backend)


def _changes(diff: Diff) -> Iterator[tuple[_Key, tuple[str, str]]]:
    """Each changed case's kind of change, and the status that it had."""
    kinds = {"regression": diff.regressions, "fix": diff.fixes, "other": diff.others}
    for kind, changes in kinds.items():
        yield from ((now.key, (kind, was.status)) for was, now in changes)
    yield from ((case.key, ("new", "")) for case in diff.added)


def _store_evidence(
    run: Results, scripts: dict[_Key, str], store: Callable[[object], str]
) -> dict[_Key, str]:
    """The file that has each case's evidence, under the number of the case."""
    worth = [(n, c) for n, c in enumerate(run.cases) if is_failure(c.status) or c.details]
    batches: dict[int, dict[int, object]] = defaultdict(dict)
    for place, (number, case) in enumerate(worth):
        alone = _alone(case, run.backend) if is_failure(case.status) else None
        batches[place // _EVIDENCE_A_FILE][number] = {
            "details": case.details,
            "excerpt": case.excerpt,
            "cause": case.cause,
            "command": alone.command if alone else "",
            "repro": alone.repro if alone else "",
            "script": scripts.get(case.key, ""),
        }
    files = {store(batch): batch for batch in batches.values()}
    return {run.cases[number].key: file for file, batch in files.items() for number in batch}
