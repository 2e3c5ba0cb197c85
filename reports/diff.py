"""What changed between two runs."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from sbpcheck.oracle.judge.verdict import Status, is_failure
from sbpcheck.reports.results import CaseResult, Results
from sbpcheck.reports.text import backend_line, case_name, count_line, first_few

_SHOWN = 50

Change = tuple[CaseResult, CaseResult]


@dataclass
class Diff:
    old: Results
    new: Results
    regressions: list[Change] = field(default_factory=list)
    fixes: list[Change] = field(default_factory=list)
    others: list[Change] = field(default_factory=list)
    added: list[CaseResult] = field(default_factory=list)
    dropped: list[CaseResult] = field(default_factory=list)
    same: int = 0

    def exit_code(self) -> int:
        """1 for a regression; 3 if the runs cannot rule one out."""
        if self.regressions:
            return 1
        unfinished = not self.new.complete or any(
            case.status == Status.NOT_RUN for case in self.new.cases
        )
        return 3 if unfinished or not (self.same or self.fixes or self.others) else 0


def compare(old: Results, new: Results) -> Diff:
    """By id and mode. A case that was `not_run` counts as absent."""
    before, after = (
        {case.key: case for case in run.cases if case.status != Status.NOT_RUN}
        for run in (old, new)
    )
    diff = Diff(old, new, dropped=[case for key, case in before.items() if key not in after])
    for key, now in after.items():
        was = before.get(key)
        if was is None:
            diff.added.append(now)
        elif _outcome(was) == _outcome(now):
            diff.same += 1
        else:
            gain = _merit(now) - _merit(was)
            (diff.fixes if gain > 0 else diff.regressions if gain else diff.others).append(
                (was, now)
            )
    return diff


def diff_lines(diff: Diff) -> Iterator[str]:
    if diff.added or diff.dropped:
        yield _overlap_line(diff)
    for label, run in (("old", diff.old), ("new", diff.new)):
        yield f"{label}: {backend_line(run.backend)}{'' if run.complete else ', incomplete'}"
    yield ""

    def describe(statuses: str, case: CaseResult) -> str:
        return f"{statuses}  {case_name(case, diff.new.backend)}  {case.reason}"

    sections = {
        title: [describe(f"{_outcome(was)} -> {_outcome(now)}", now) for was, now in changes]
        for title, changes in (
            ("regressions", diff.regressions),
            ("fixes", diff.fixes),
            ("other changes", diff.others),
        )
    }
    sections["failures of cases that the old run lacks"] = [
        describe(case.status, case) for case in diff.added if is_failure(case.status)
    ]
    for title, lines in sections.items():
        if lines:
            yield f"{title} ({len(lines)}):"
            yield from first_few(lines, _SHOWN)
    yield (
        f"regressions: {len(diff.regressions)}, fixes: {len(diff.fixes)}, "
        f"other changes: {len(diff.others)}, same: {diff.same}, "
        f"only in old: {len(diff.dropped)}, only in new: {len(diff.added)}"
    )


def _overlap_line(diff: Diff) -> str:
    """Only shared cases can be regressions, so this says how much the exit code leaves out."""
    shared = diff.same + len(diff.regressions) + len(diff.fixes) + len(diff.others)
    line = f"the runs share {shared} case{'s' * (shared != 1)}"
    if diff.added:
        counts = count_line(Counter(case.status for case in diff.added))
        line += f"; {len(diff.added)} {'is' if len(diff.added) == 1 else 'are'} new: {counts}"
    return line + (f"; {len(diff.dropped)} ran only in the old one" if diff.dropped else "")


def _outcome(case: CaseResult) -> str:
    return "indirect" if case.indirect and case.status == Status.PASS else case.status


def _merit(case: CaseResult) -> int:
    """A direct pass beats an indirect one, that beats a refusal, and that beats any failure."""
    return {Status.PASS.value: 3, "indirect": 2}.get(_outcome(case), not is_failure(case.status))
