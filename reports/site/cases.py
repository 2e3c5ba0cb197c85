"""A run's cases as pieces, cut so that most of them are the same as the night before.

Ids, outcomes and evidence change at different rates, and so are in different pieces. Nothing in
those depends on the seed or on a case's duration unless it must.
"""

import contextlib
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from sbpcheck.oracle import InputError
from sbpcheck.oracle.judge.verdict import is_failure
from sbpcheck.reports.groups import group_failures, members_by_group, size_of
from sbpcheck.reports.results import FORMAT, BackendInfo, CaseResult, FailureGroup, Results
from sbpcheck.reports.site.entries import digest
from sbpcheck.reports.site.pieces import Pieces

_CASES_A_BLOCK = 2048
# Evidence is far larger than an outcome, so less of it is stored again when one case changes.
_CASES_AN_EVIDENCE_PIECE = 256

_Key = tuple[str, str]


class Block(msgspec.Struct):
    """Some cases of one mode, by the names of their pieces."""

    mode: str
    listing: str
    outcomes: str
    evidence: list[tuple[int, str]]  # each piece, after the number of the first case that it covers


class Table(msgspec.Struct):
    blocks: list[Block]
    groups: str


class Column(msgspec.Struct):
    """Each distinct value once, and for each case which of them it has."""

    values: list[Any]
    picks: list[int]

    @classmethod
    def of(cls, cells: Iterable[Hashable]) -> "Column":
        values: dict[Hashable, int] = {}
        picks = [values.setdefault(cell, len(values)) for cell in cells]
        return cls(list(values), picks)

    def cells(self) -> list[Any]:
        return [self.values[pick] for pick in self.picks]


class _Listing(msgspec.Struct):
    ids: list[str]  # without the run's seed
    columns: dict[str, Column]


def is_saved_check(run: Results) -> bool:
    """Whether `check`, `check_model` or `check_checkpoint` made it."""
    return run.command.startswith("sbpcheck.check") and bool(run.cases)


def unseeded_id(name: str, seed: int) -> str:
    return name.removesuffix(f"/seed={seed}") if seed else name


def store_cases(run: Results, pieces: Pieces) -> str:
    """The name of the run's `Table`."""
    groups = {
        digest(unseeded_id(group.id, run.seed), group.mode): (group, members)
        for group, members in _groups(run)
    }
    group_of = {case.key: name for name, (_, members) in groups.items() for case in members}
    # An earlier release may have made more groups of the same failures. Their scripts stay too.
    leaders = {group.key: group for group in run.groups}
    blocks = [
        Block(
            mode=cases[0].mode,
            listing=pieces.add(_listing(cases, run.seed)),
            outcomes=pieces.add(_outcomes(cases, run.seed, group_of)),
            evidence=[(start, pieces.add(each)) for start, each in _evidence(cases, run, leaders)],
        )
        for cases in _blocks(run.cases)
    ]
    described = [
        # A script and a report are long, and go with the evidence of the group's smallest case.
        asdict(group)
        | {"script": bool(group.script), "report": bool(group.report)}
        | {"name": name, "count": len(members)}
        for name, (group, members) in groups.items()
    ]
    return pieces.add(Table(blocks, pieces.add(described)))


def pieces_of_table(name: str, pieces: Pieces) -> Iterator[str]:
    yield name
    table = pieces.read(name, Table)
    yield table.groups
    for block in table.blocks:
        yield from (block.listing, block.outcomes, *(each for _, each in block.evidence))


def read_outcomes(name: str, pieces: Pieces, unless_in: str) -> Results:
    """As much of a stored run as a comparison with another needs. Its ids are without its seed."""
    cases, shared = [], pieces.read(unless_in, Table).blocks
    for block in (each for each in pieces.read(name, Table).blocks if each not in shared):
        listing = pieces.read(block.listing, _Listing)
        outcomes = pieces.read(block.outcomes, dict[str, Column])
        columns = (listing.columns["suite"], outcomes["status"], outcomes["indirect"])
        rows = zip(listing.ids, *map(Column.cells, columns), strict=True)
        for case_id, suite, status, indirect in rows:
            cases.append(CaseResult(case_id, block.mode, suite, status, 0.0, indirect=indirect))
    return Results(format=FORMAT, complete=True, backend=BackendInfo("", "", ""), cases=cases)


def _blocks(cases: Sequence[CaseResult]) -> Iterator[list[CaseResult]]:
    by_mode: dict[str, list[CaseResult]] = defaultdict(list)
    for case in cases:
        by_mode[case.mode].append(case)
    for alike in by_mode.values():
        for start in range(0, len(alike), _CASES_A_BLOCK):
            yield alike[start : start + _CASES_A_BLOCK]


def _listing(cases: Sequence[CaseResult], seed: int) -> _Listing:
    columns = {
        "suite": Column.of(case.suite for case in cases),
        "tags": Column.of(tuple(case.tags) for case in cases),
    }
    return _Listing([unseeded_id(case.id, seed) for case in cases], columns)


def _outcomes(
    cases: Sequence[CaseResult], seed: int, group_of: dict[_Key, str]
) -> dict[str, Column]:
    fields = ("status", "indirect", "reason", "symptom", "expected", "surprise")
    return {field: Column.of(getattr(case, field) for case in cases) for field in fields} | {
        "group": Column.of(group_of.get(case.key, "") for case in cases),
        "seeded": Column.of(unseeded_id(case.id, seed) != case.id for case in cases),
    }


def _evidence(
    cases: Sequence[CaseResult], run: Results, leaders: dict[_Key, FailureGroup]
) -> Iterable[tuple[int, dict[int, object]]]:
    """What loads only when a case is opened, by the case's number in its block."""
    batches: dict[int, dict[int, object]] = defaultdict(dict)
    for number, case in enumerate(cases):
        if not (is_failure(case.status) or case.details):
            continue
        facts = {
            "details": case.details,
            "excerpt": case.excerpt,
            "cause": case.cause,
            "modules": case.modules,
            "where": case.where,
        }
        if is_failure(case.status) and not is_saved_check(run):  # No command knows such a check.
            alone = _alone(case, run.backend)
            facts |= {"command": alone.command, "repro": alone.repro}
        if group := leaders.get(case.key):
            facts |= {"script": group.script, "report": group.report}
        start = number - number % _CASES_AN_EVIDENCE_PIECE
        batches[start][number] = {name: fact for name, fact in facts.items() if fact}
    return batches.items()


def _groups(run: Results) -> Iterator[tuple[FailureGroup, list[CaseResult]]]:
    """A file names no group's members, and that of an unfinished run has no groups at all."""
    stored = {group.key: group for group in run.groups}
    for members in members_by_group(run.cases):
        if known := [stored[case.key] for case in members if case.key in stored]:
            yield max(known, key=lambda group: bool(group.script)), members
        else:
            group = _alone(min(members, key=size_of), run.backend)
            bare = FailureGroup(group.id, group.mode, group.count)
            yield bare if is_saved_check(run) else group, members


def _alone(case: CaseResult, backend: BackendInfo) -> FailureGroup:
    """A failure as a group of one, for its commands."""
    with contextlib.suppress(InputError):  # An id of a later release cannot be cut short.
        return replace(group_failures([case], backend)[0], tags=[])
    return _alone(replace(case, steps=0), backend)
