"""The parts of a split run, put together again."""

from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path

from msgspec.structs import replace

from sbpcheck.oracle import InputError
from sbpcheck.oracle.judge.verdict import is_failure
from sbpcheck.reports.conditions import still_true
from sbpcheck.reports.folder import read_latest
from sbpcheck.reports.groups import described_groups, members_by_group
from sbpcheck.reports.results import CaseResult, FailureGroup, Results


def merge_parts(paths: Sequence[Path]) -> tuple[Results, list[int]]:
    """The whole run, and the numbers of its parts that are missing or incomplete."""
    parts: dict[int, Results] = {}
    for path in paths:
        part = read_latest(path)
        first = next(iter(parts.values()), part)
        if part.cut_short:
            raise InputError(f"{path} was cut short by {part.cut_short}; finish it with --resume")
        if part.backend != first.backend:
            raise InputError(
                f"{path} is of another backend, version or device than {paths[0]}; "
                "merge only the parts of one run"
            )
        if (part.plan.digest, part.plan.parts) != (first.plan.digest, first.plan.parts):
            raise InputError(
                f"{path} selects other cases than {paths[0]}, or splits them otherwise; "
                "run every part with the same options"
            )
        if not _held_alike(part, first):
            raise InputError(
                f"{path} was held to other expectations than {paths[0]}; "
                "run every part with the same --expect"
            )
        if part.plan.part in parts:
            raise InputError(f"{path} is part {part.plan.part} again; give each part once")
        parts[part.plan.part] = part

    ordered = [parts[number] for number in sorted(parts)]
    # In the order of the whole run, which dealt its cases out in turn.
    turns = zip_longest(*(part.cases for part in ordered))
    first, cases = ordered[0], [case for turn in turns for case in turn if case]
    done = {n for n, part in parts.items() if part.complete and len(part.cases) >= part.plan.cases}
    lacking = [n for n in range(1, first.plan.parts + 1) if n not in done]
    for case in cases:  # Another program may have written the file, with no word of the gate.
        if is_failure(case.status) and not (case.expected or case.surprise):
            case.surprise = "failure"
    whole = replace(
        first,
        complete=not lacking,
        seconds=round(sum(part.seconds for part in ordered), 2),
        rank_starts=sum(part.rank_starts for part in ordered),
        restarts=sum(part.restarts for part in ordered),
        plan=replace(first.plan, cases=sum(part.plan.cases for part in ordered), part=1, parts=1),
        groups=_groups(cases, ordered),
        cases=cases,
    )
    return whole, lacking


def _groups(cases: Sequence[CaseResult], parts: Sequence[Results]) -> list[FailureGroup]:
    """Each keeps what its part found out, unless a failure in another part contradicts that."""
    groups = described_groups(parts[0].backend, cases, {})
    diagnosed = {group.key: group for part in parts for group in part.groups}
    for group, alike in zip(groups, members_by_group(cases), strict=True):
        # A group's smallest case was also the smallest in its own part.
        if not (own := diagnosed.get(group.key)):
            continue
        group.rerun, group.findings = own.rerun, own.findings
        holding = still_true(own.conditions, alike)
        if group.smallest:  # Shrinking has tried cases that the results do not have.
            group.conditions = holding
        if own.repro == group.repro:
            group.title, group.script, group.no_script = own.title, own.script, own.no_script
            group.report = own.report if holding == own.conditions else ""
    return groups


def _held_alike(a: Results, b: Results) -> bool:
    """Older results have just the file's name."""
    if a.expectations_digest and b.expectations_digest:
        return a.expectations_digest == b.expectations_digest
    return Path(a.expectations).name == Path(b.expectations).name
