"""What changed between two runs."""

from dataclasses import dataclass, field

from sbpcheck.oracle.judge.verdict import Status, is_failure
from sbpcheck.reports.results import CaseResult, Results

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
        elif outcome(was) == outcome(now):
            diff.same += 1
        else:
            gain = _merit(now) - _merit(was)
            (diff.fixes if gain > 0 else diff.regressions if gain else diff.others).append(
                (was, now)
            )
    return diff


def outcome(case: CaseResult) -> str:
    return "indirect" if case.indirect and case.status == Status.PASS else case.status


def _merit(case: CaseResult) -> int:
    """A direct pass beats an indirect one, that beats a refusal, and that beats any failure."""
    return {Status.PASS.value: 3, "indirect": 2}.get(outcome(case), not is_failure(case.status))
