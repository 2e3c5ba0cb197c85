"""Results as lines of plain text: one failure, and the summary of a run."""

from collections import Counter
from collections.abc import Iterator, Sequence

from sbpcheck.oracle.verdict import Status
from sbpcheck.reports.grid import cast_grids
from sbpcheck.reports.results import CaseResult, FailureGroup, Results

_GROUPS_SHOWN = 20
_REASONS_SHOWN = 8


def printable(line: str) -> str:
    """A line in which a backend's words cannot steer the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in line)


def count_line(counts: Counter[str]) -> str:
    return ", ".join(f"{counts[status]} {status}" for status in _in_order(counts))


def headline(case: CaseResult, show_mode: bool) -> str:
    return f"{case.status}  {case.id}{f'  [{case.mode}]' if show_mode else ''}"


def failure_lines(case: CaseResult, group: FailureGroup, show_mode: bool) -> Iterator[str]:
    """A failure, standing for its group."""
    more = f"        and {group.count - 1} more like it" if group.count > 1 else ""
    yield headline(case, show_mode) + more
    yield f"  {case.reason}"
    yield from (f"    {line}" for line in case.details)
    yield from (f"  {line}" for line in group.findings)
    if group.count > 1 and group.tags:
        yield f"  all {group.count} have the tags: {', '.join(group.tags)}"
    yield f"  {group.command}"


def summary_lines(results: Results) -> Iterator[str]:
    yield from cast_grids(results.cases)
    for status in (Status.UNSUPPORTED, Status.NOT_RUN):
        yield from _reasons(status, [case for case in results.cases if case.status == status])

    by_key = {(case.id, case.mode): case for case in results.cases}
    show_mode = len({case.mode for case in results.cases}) > 1
    for group in results.groups[:_GROUPS_SHOWN]:
        yield from failure_lines(by_key[group.id, group.mode], group, show_mode)
        yield ""
    if hidden := results.groups[_GROUPS_SHOWN:]:
        yield f"and {len(hidden)} more groups of failures, in the results file"
        yield ""

    for suite in sorted({case.suite for case in results.cases}):
        counts = Counter(case.status for case in results.cases if case.suite == suite)
        yield f"{suite:8}{count_line(counts)}"
    total = count_line(Counter(case.status for case in results.cases))
    ending = "" if results.complete else ", interrupted"
    yield f"{'all':8}{total} in {results.seconds:.1f} s{ending}"


def _reasons(status: str, cases: Sequence[CaseResult]) -> Iterator[str]:
    if not cases:
        return
    counts = Counter(case.symptom for case in cases)
    examples = {case.symptom: case.reason for case in reversed(cases)}
    yield f"{status}, by reason:"
    for symptom, count in counts.most_common(_REASONS_SHOWN):
        yield f"  {count:6}  {examples[symptom]}"
    if len(counts) > _REASONS_SHOWN:
        yield f"  and {len(counts) - _REASONS_SHOWN} more reasons, in the results file"
    yield ""


def _in_order(counts: Counter[str]) -> list[str]:
    known = [status.value for status in Status]
    return [status for status in dict.fromkeys([*known, *sorted(counts)]) if counts[status]]
