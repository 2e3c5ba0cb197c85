"""All that follows a run's last case: shrinking its failures, reruns, and scripts."""

import queue
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from sbpcheck.ranks.session import Session
from sbpcheck.reports.results import CaseResult, FailureGroup, Results
from sbpcheck.triage.causes import described_groups, find_causes
from sbpcheck.triage.diagnosis import diagnose
from sbpcheck.triage.evidence import add_evidence

_GROUPS_DIAGNOSED, _GROUPS_WITH_SCRIPTS, _GROUPS_IN_A_HURRY = 50, 300, 3


def investigate(
    sessions: Sequence[Session],
    results: Results,
    shrink_seconds: float,
    histories: Sequence[Sequence[CaseResult]],
    in_a_hurry: bool,
) -> None:
    """Each of `histories` has the cases that ran one after another in one job."""
    causes = find_causes(sessions[0], results.cases, shrink_seconds)
    results.groups = described_groups(results.backend, results.cases, causes)
    places = {case.key: (each, n) for each in histories for n, case in enumerate(each)}
    most = _GROUPS_WITH_SCRIPTS
    if in_a_hurry or results.cut_short:  # The groups that fail the gate come first.
        new = sum(bool(each[n].surprise) for each, n in (places[x.key] for x in results.groups))
        most = min(new, _GROUPS_IN_A_HURRY if in_a_hurry else most)
    for group in results.groups[most:]:
        group.no_script = f"this run writes those of its first {most} groups"

    idle: queue.SimpleQueue[Session] = queue.SimpleQueue()
    for session in sessions:
        idle.put(session)

    def look_into(number: int, group: FailureGroup) -> None:
        session, (history, place) = idle.get(), places[group.key]
        try:
            if number < _GROUPS_DIAGNOSED:
                diagnose(session, group, history[: place + 1])
            add_evidence(session, group, history[place], shrinks=shrink_seconds > 0)
        finally:
            idle.put(session)

    with ThreadPoolExecutor(len(sessions)) as threads:
        try:
            list(threads.map(look_into, range(most), results.groups))
        except BaseException:
            for session in sessions:
                session.cancel()
            raise
