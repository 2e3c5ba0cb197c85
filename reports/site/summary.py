"""The few numbers of a run that the first screen and the trends need."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence

from sbpcheck.oracle.judge.verdict import is_failure
from sbpcheck.reports.diff import Diff
from sbpcheck.reports.results import Results, exit_code
from sbpcheck.reports.site.history import start_time
from sbpcheck.reports.text import caveat_lines, statuses_in_order


def run_key(run: Results) -> str:
    """What a link calls a run. It stays the same when later runs join the site."""
    facts = (run.backend.name, run.backend.device, run.started, run.seconds, run.command)
    return _digest(repr((*facts, len(run.cases))))


def selection(run: Results) -> str:
    """Equal for runs that set out to do the same cases, so that their counts can be compared."""
    plan = run.plan
    chosen = plan.digest or sorted(case.key for case in run.cases)
    return _digest(repr((chosen, plan.part, plan.parts)))


def run_before(run: Results, earlier: Sequence[Results]) -> Results | None:
    """The last whole run of the same selection; failing that, the last with a case in common."""
    chosen, keys = selection(run), {case.key for case in run.cases}
    for other in reversed(earlier):
        if other.complete and selection(other) == chosen:
            return other
    sharing = (other for other in reversed(earlier) if any(c.key in keys for c in other.cases))
    return next(sharing, None)


def run_summary(run: Results, diff: Diff | None) -> dict[str, object]:
    suites: dict[str, Counter[str]] = defaultdict(Counter)
    for case in run.cases:
        suites[case.suite][case.status] += 1
    return {
        "key": run_key(run),
        "selection": selection(run),
        "version": run.backend.version,
        "device": run.backend.device,
        "modes": list(dict.fromkeys(case.mode for case in run.cases)),
        "started": start_time(run),
        "seconds": run.seconds,
        "command": run.command,
        "complete": run.complete,
        "plan": run.plan,
        "gate": exit_code(run.cases, run.complete),
        "surprises": sum(bool(case.surprise) for case in run.cases),
        "caveats": list(caveat_lines(run)),
        "counts": _in_order(sum(suites.values(), Counter())),
        "suites": [(suite, _in_order(counts)) for suite, counts in suites.items()],
        "changes": diff and _changes(diff),
    }


def _changes(diff: Diff) -> dict[str, object]:
    return {
        "since": run_key(diff.old),
        "regression": len(diff.regressions),
        "fix": len(diff.fixes),
        "other": len(diff.others),
        "same": diff.same,
        "new": len(diff.added),
        "newFailures": sum(is_failure(case.status) for case in diff.added),
        "dropped": len(diff.dropped),
    }


def _in_order(counts: Counter[str]) -> list[tuple[str, int]]:
    return [(status, counts[status]) for status in statuses_in_order(counts)]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]
