"""Results as lines of plain text: one failure, and the sections of a run's summary."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from textwrap import shorten

from sbpcheck.oracle.calls.signature import split_head
from sbpcheck.oracle.judge.verdict import Status, is_failure
from sbpcheck.reports.coverage import coverage_lines
from sbpcheck.reports.grid import cast_grids
from sbpcheck.reports.results import (
    LEFT_OUT,
    NO_TIME,
    BackendInfo,
    CaseResult,
    FailureGroup,
    Hardware,
    Results,
    exit_code,
    judged_nothing,
)

_GROUPS_SHOWN, _GROUPS_ON_A_SCREEN = 20, 3
_LINES_SHOWN = 8


def printable(line: str) -> str:
    """A line in which a backend's words cannot steer a terminal, or break a file's syntax."""
    if line.isprintable():
        return line
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in line)


def backend_line(backend: BackendInfo) -> str:
    return f"{backend.name} {backend.version} on {backend.platform}"


def count_line(counts: Counter[str]) -> str:
    return ", ".join(f"{counts[status]} {status}" for status in statuses_in_order(counts))


def statuses_in_order(present: Iterable[str]) -> list[str]:
    known = [status.value for status in Status]
    return sorted(set(present), key=lambda s: (known.index(s) if s in known else len(known), s))


def case_name(case: CaseResult, backend: BackendInfo) -> str:
    return f"{case.id}  [{case.mode}]" if len(backend.modes) > 1 else case.id


def _first_few(names: Sequence[str]) -> str:
    shown, hidden = ", ".join(names[:_LINES_SHOWN]), len(names) - _LINES_SHOWN
    return f"{shown} and {hidden} more" if hidden > 0 else shown


def failure_lines(case: CaseResult, group: FailureGroup, backend: BackendInfo) -> Iterator[str]:
    """A case, standing for its group."""
    more = f"        and {group.count - 1} more like it" if group.count > 1 else ""
    yield f"{case.status}  {case_name(case, backend)}{more}"
    if case.reason:
        yield f"  {case.reason}"
    yield from (f"    {line}" for line in case.details)
    yield from (f"  {line}" for line in group.findings)
    yield from (f"  {line}" for line in group.conditions)
    if len(group.ops) > 1:
        yield f"  it shows in {_first_few(group.ops)}"
    if group.smallest not in ("", case.id):
        yield f"  shrinks to {group.smallest}"
    if group.count > 1 and group.tags and not group.conditions:
        yield f"  all {group.count} have the tags: {', '.join(group.tags)}"
    if case.expected:
        yield f"  expected: {case.expected}"
    elif case.surprise and case.surprise != "failure":
        yield f"  fails the gate: {case.surprise}"
    has_script = group.no_script in ("", NO_TIME) or bool(group.script)
    commands = [group.command, *[group.repro, group.issue] * has_script]
    yield from (f"  {command}" for command in commands if command)


def summary_lines(results: Results) -> Iterator[str]:
    """The tables, then the verdict, and last what the reader must act on."""
    yield from cast_grids(results.cases)
    yield from reason_lines(results)
    yield from _known_lines(results)
    suites = sorted({case.suite for case in results.cases})
    width = max([7, *map(len, suites)])
    for suite in suites:
        counts = Counter(case.status for case in results.cases if case.suite == suite)
        yield f"{suite:{width}} {count_line(counts)}"
    total = count_line(Counter(case.status for case in results.cases))
    yield f"{'all':{width}} {total or 'no cases'} in {results.seconds:.1f} s"
    yield from caveat_lines(results)
    yield gate_line(results)
    new = [(case, group) for case, group in _groups(results) if not case.expected]
    if news := [*_group_lines(new, results.backend), *_other_surprise_lines(results)]:
        yield from ("", *news)
    if len(new) > _GROUPS_ON_A_SCREEN:
        yield f"the gate fails on the {len(new)} new causes above, of which the first is the worst"


def _groups(results: Results) -> list[tuple[CaseResult, FailureGroup]]:
    by_key = {case.key: case for case in results.cases}
    return [(by_key[group.key], group) for group in results.groups if group.key in by_key]


def _known_lines(results: Results) -> Iterator[str]:
    """A few in full, as a reader who runs one known case wants to see it."""
    known = [(case, group) for case, group in _groups(results) if case.expected]
    if len(known) <= _GROUPS_ON_A_SCREEN:
        yield from _group_lines(known, results.backend)
        return
    yield "expected failures, by cause:"
    lines = [
        f"{group.count:6}  {case.status:8}  {label_of(case.expected)}" for case, group in known
    ]
    yield from first_few(lines, _GROUPS_SHOWN)


def label_of(reason: str) -> str:
    """An entry's reason in a few words. That is its label, if it starts with one."""
    label, colon, _ = reason.partition(": ")
    return (
        label
        if colon and label.replace("-", "").isalnum() and "-" in label
        else shorten(reason, 80)
    )


def hardware_line(hardware: Hardware) -> str:
    models = [f"{n} x {model}" for model, n in Counter(g.model for g in hardware.gpus).items()]
    versions = [f"{name} {version}" for name, version in hardware.versions.items()]
    hosts = f"{hardware.hosts} host{'s' * (hardware.hosts > 1)}"
    return f"on {', '.join([hosts, *models, *versions])}"


def caveat_lines(results: Results) -> Iterator[str]:
    """What a green gate does not vouch for."""
    cases, hardware = results.cases, results.hardware
    if hardware.gpus or hardware.hosts > 1:
        yield hardware_line(hardware)
    if hardware.shared_gpus:
        yield "ranks shared GPUs, over gloo: this says nothing of NCCL"
    if indirect := sum(case.indirect and case.status == Status.PASS for case in cases):
        yield f"{indirect} passed on their value alone, as their layout has no SBP form (indirect)"
    if measured := sum(case.basis == "measured" and case.status == Status.PASS for case in cases):
        yield f"{measured} passed within measured noise, as no derived bound could tell (measured)"
    yield from results.notes
    yield from _left_out_lines(results)
    yield from coverage_lines(results)
    refused = (case for case in cases if case.status == Status.UNSUPPORTED)
    if results.expectations and (beyond := sum(not (c.expected or c.surprise) for c in refused)):
        yield f"{beyond} unsupported cases are beyond the level or version of the expectations"


def _left_out_lines(results: Results) -> Iterator[str]:
    left = [case for case in results.cases if case.symptom == LEFT_OUT]
    if not left:
        return
    total, option = len(results.cases), "--last-failed" if results.plan.retried else "--resume"
    yield f"{results.cut_short} left out {len(left)} of {total} cases; {option} runs them"
    tried = {split_head(case.id)[0] for case in results.cases if case.symptom != LEFT_OUT}
    if untried := sorted({split_head(case.id)[0] for case in left} - tried):
        yield f"it ran no case of {_first_few(untried)}"


def gate_line(results: Results) -> str:
    surprises = Counter(case.surprise for case in results.cases if case.surprise)
    against = f" against {results.expectations}" if results.expectations else ""
    why = "cases did not run"
    if results.cases and judged_nothing(results.cases):
        passed = any(case.refused for case in results.cases)
        why = f"every case is unsupported{', or must be refused' * passed}"
    verdict = {
        0: "passes",
        1: f"fails: {'; '.join(f'{kind} ({count})' for kind, count in surprises.most_common())}",
        3: f"is undecided, as {why}",
    }[exit_code(results.cases, results.has_ended)]
    unfinished = "" if results.complete else "; the run is incomplete"
    cut = f", as {results.cut_short} cut it short" if results.cut_short else ""
    return f"the gate{against} {verdict}{unfinished}{cut}"


def finding_lines(results: Results) -> Iterator[str]:
    """The failure groups, and the cases that fail the gate without being failures."""
    yield from _group_lines(_groups(results), results.backend)
    yield from _other_surprise_lines(results)


def _group_lines(
    groups: Sequence[tuple[CaseResult, FailureGroup]], backend: BackendInfo
) -> Iterator[str]:
    for case, group in groups[:_GROUPS_SHOWN]:
        yield from failure_lines(case, group, backend)
        yield ""
    if hidden := groups[_GROUPS_SHOWN:]:
        yield from (f"and {len(hidden)} more groups of failures, in the results file", "")


def _other_surprise_lines(results: Results) -> Iterator[str]:
    others = [case for case in results.cases if case.surprise and not is_failure(case.status)]
    for kind in dict.fromkeys(case.surprise for case in others):
        alike = [case for case in others if case.surprise == kind]
        yield f"{kind} ({len(alike)}); if that is right, update the file with `sbpcheck expect`:"
        yield from first_few([f"{case_name(c, results.backend)}  {c.reason}" for c in alike])


def reason_lines(results: Results) -> Iterator[str]:
    """Why cases were not judged."""
    for status in (Status.UNSUPPORTED, Status.NOT_RUN):
        cases = [case for case in results.cases if case.status == status]
        if cases:
            examples = {case.symptom: case.reason for case in reversed(cases)}
            counts = Counter(case.symptom for case in cases).most_common()
            yield f"{status}, by reason:"
            yield from first_few([f"{count:6}  {examples[symptom]}" for symptom, count in counts])


def first_few(lines: Sequence[str], shown: int = _LINES_SHOWN) -> Iterator[str]:
    """An indented list that is cut short, and a blank line."""
    yield from (f"  {line}".rstrip() for line in lines[:shown])
    if len(lines) > shown:
        yield f"  and {len(lines) - shown} more"
    yield ""
