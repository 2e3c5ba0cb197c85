"""A whole run: every selected case in every mode, and then the results."""

import contextlib
import time
from collections.abc import Callable, Sequence
from importlib.metadata import version

from sbpcheck.diagnosis import findings, group_failures
from sbpcheck.oracle.case import Case
from sbpcheck.oracle.verdict import Status, Verdict
from sbpcheck.reports.results import FORMAT, BackendInfo, CaseResult, Results
from sbpcheck.session import Session

_GROUPS_DIAGNOSED = 20
_INTERRUPTED = Verdict(Status.NOT_RUN, "interrupted", symptom="interrupted")


def schedule(cases: Sequence[Case], modes: Sequence[str]) -> list[tuple[Case, str]]:
    """Cases that need the same ranks side by side, so that those start only once."""
    ordered = sorted(cases, key=lambda case: case.world_size)
    return [(case, mode) for mode in modes for case in ordered]


def run_cases(
    session: Session, cases: Sequence[Case], report: Callable[[CaseResult], None]
) -> Results:
    """After a `KeyboardInterrupt`, the results so far, marked as incomplete."""
    began = time.perf_counter()
    work = schedule(cases, session.modes)
    done: list[CaseResult] = []
    with contextlib.suppress(KeyboardInterrupt):
        for case, mode in work:
            done.append(session.run(case, mode))
            report(done[-1])
    complete = len(done) == len(work)
    done += [session.record(case, mode, _INTERRUPTED, 0.0) for case, mode in work[len(done) :]]

    groups = group_failures(session, done)
    by_key = {(result.id, result.mode): result for result in done}
    with contextlib.suppress(KeyboardInterrupt):
        for group in groups[:_GROUPS_DIAGNOSED] if complete else []:
            group.findings.extend(findings(session, by_key[group.id, group.mode]))

    backend = session.backend
    return Results(
        format=FORMAT,
        complete=complete,
        backend=BackendInfo(backend.name, backend.version, session.device, backend.split_rule),
        sbpcheck=version("sbpcheck"),
        seconds=round(time.perf_counter() - began, 2),
        cases=done,
        groups=groups,
    )
