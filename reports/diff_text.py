"""What changed between two runs, told by cause."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from sbpcheck.oracle.judge.verdict import is_failure
from sbpcheck.reports.diff import Change, Diff, outcome
from sbpcheck.reports.groups import members_by_group, size_of
from sbpcheck.reports.results import CaseResult, Results
from sbpcheck.reports.text import backend_line, case_name, count_line, label_of

_CAUSES_SHOWN = 50


@dataclass(frozen=True)
class _Cause:
    """The changed cases of one cause. Each is as the run that has the cause holds it."""

    cases: list[CaseResult]
    steps: list[str]  # for each, as in "wrong -> pass"
    title: str
    in_both: int  # how many of its cases fail in both runs


def diff_lines(diff: Diff, every_case: bool = False) -> Iterator[str]:
    if diff.added or diff.dropped:
        yield _overlap_line(diff)
    for label, run in (("old", diff.old), ("new", diff.new)):
        yield f"{label}: {backend_line(run.backend)}{'' if run.complete else ', incomplete'}"
    yield ""

    mended = _faults(diff.old, diff.new, [(was, _step(was, now)) for was, now in diff.fixes])
    arisen = _faults(diff.new, diff.old, [(now, _step(was, now)) for was, now in diff.regressions])
    sections = {
        "mended faults": [cause for cause in mended if not cause.in_both],
        "faults that show in fewer cases": [cause for cause in mended if cause.in_both],
        "other fixes": _by_reason(diff.fixes, at=0),
        "other changes": _faults(
            diff.new, diff.old, [(now, _step(was, now)) for was, now in diff.others]
        ),
        "failures of cases that the old run lacks": _faults(
            diff.new, diff.old, [(case, case.status) for case in diff.added]
        ),
        "other regressions": _by_reason(diff.regressions, at=1),
        "faults that show in more cases": [cause for cause in arisen if cause.in_both],
        "new faults": [cause for cause in arisen if not cause.in_both],
    }
    for title, causes in sections.items():
        if causes:
            yield from _section(title, causes, diff.new, every_case)
    if mended or arisen:
        gone, new = len(sections["mended faults"]), len(sections["new faults"])
        faults = "1 fault is" if gone == 1 else f"{gone} faults are"
        yield f"{faults} mended, and {new} {'is' if new == 1 else 'are'} new"
    yield (
        f"regressions: {len(diff.regressions)}, fixes: {len(diff.fixes)}, "
        f"other changes: {len(diff.others)}, same: {diff.same}, "
        f"only in old: {len(diff.dropped)}, only in new: {len(diff.added)}"
    )


def _section(title: str, causes: Sequence[_Cause], run: Results, every_case: bool) -> Iterator[str]:
    yield f"{title} ({len(causes)}):"
    shown = causes if every_case else causes[:_CAUSES_SHOWN]
    for cause in shown:
        steps = ", ".join(f"{count} {step}" for step, count in Counter(cause.steps).most_common())
        yield f"  {cause.title}"
        yield f"    {steps}{f'; {cause.in_both} fail in both runs' * bool(cause.in_both)}"
        pairs = sorted(zip(cause.cases, cause.steps, strict=True), key=lambda x: size_of(x[0]))
        if every_case:
            yield from (f"    {step}  {case_name(case, run.backend)}" for case, step in pairs)
        else:
            yield f"    {'smallest: ' * (len(pairs) > 1)}{case_name(pairs[0][0], run.backend)}"
    if len(shown) < len(causes):
        yield f"  and {len(causes) - len(shown)} more; --all shows them"
    yield ""


def _step(was: CaseResult, now: CaseResult) -> str:
    return f"{outcome(was)} -> {outcome(now)}"


def _faults(
    run: Results, other: Results, changed: Iterable[tuple[CaseResult, str]]
) -> list[_Cause]:
    """By the causes of `run`, those of the changed cases that fail in it."""
    steps = {case.key: step for case, step in changed if is_failure(case.status)}
    failing = {case.key for case in other.cases if is_failure(case.status)}
    titles = {group.key: group.title for group in run.groups}
    by_cause: dict[Hashable, list[CaseResult]] = defaultdict(list)
    for number, members in enumerate(members_by_group(run.cases) if steps else ()):
        # A known cause may have several entries, and an entry several statuses.
        by_cause[label_of(members[0].expected) or number] += members
    causes = []
    for members in by_cause.values():
        if cases := [case for case in members if case.key in steps]:
            first = min(cases, key=size_of)
            stored = next(filter(None, (titles.get(case.key) for case in members)), "")
            title = first.expected or stored or first.reason or first.status
            in_both = sum(case.key in failing and case.key not in steps for case in members)
            causes.append(_Cause(cases, [steps[case.key] for case in cases], title, in_both))
    return causes


def _by_reason(changes: Iterable[Change], at: int) -> list[_Cause]:
    """Those in which the worse side, which is `at`, is no failure."""
    alike: dict[Hashable, list[Change]] = defaultdict(list)
    for change in changes:
        if not is_failure(change[at].status):
            alike[outcome(change[at]), change[at].symptom].append(change)
    return [
        _Cause(
            [change[at] for change in own],
            [_step(*change) for change in own],
            own[0][at].reason or "the result has a layout with no SBP form",
            in_both=0,
        )
        for own in sorted(alike.values(), key=len, reverse=True)
    ]


def _overlap_line(diff: Diff) -> str:
    """Only shared cases can be regressions, so this says how much the exit code leaves out."""
    shared = diff.same + len(diff.regressions) + len(diff.fixes) + len(diff.others)
    line = f"the runs share {shared} case{'s' * (shared != 1)}"
    if diff.added:
        counts = count_line(Counter(case.status for case in diff.added))
        line += f"; {len(diff.added)} {'is' if len(diff.added) == 1 else 'are'} new: {counts}"
    return line + (f"; {len(diff.dropped)} ran only in the old one" if diff.dropped else "")
