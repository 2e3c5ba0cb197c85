"""All that follows a run's last case: shrinking its failures, reruns, and scripts."""

import math
import queue
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

from sbpcheck.ranks.session import Session
from sbpcheck.reports.groups import described_groups
from sbpcheck.reports.results import NO_TIME, CaseResult, FailureGroup, Results
from sbpcheck.triage.causes import find_causes
from sbpcheck.triage.diagnosis import diagnose
from sbpcheck.triage.evidence import add_evidence

_GROUPS_DIAGNOSED, _GROUPS_WITH_SCRIPTS = 50, 300


@dataclass(frozen=True)
class Allowance:
    """In seconds. No group is begun after its time, and one that is begun has until `in_all`."""

    shrinking: float
    new_groups: float = math.inf  # those that fail the gate
    expected_groups: float = math.inf
    in_all: float = math.inf  # Then the sessions are cancelled, as a rerun may hang.


def investigate(
    sessions: Sequence[Session],
    results: Results,
    histories: Sequence[Sequence[CaseResult]],
    allowance: Allowance,
) -> None:
    """Each of `histories` has cases that ran one after another in one job."""
    with _cancelled_after(allowance.in_all, sessions):
        causes = find_causes(sessions[0], results.cases, allowance.shrinking)
        results.groups = described_groups(results.backend, results.cases, causes)
        _look_into_groups(sessions, results, histories, allowance)


@contextmanager
def _cancelled_after(seconds: float, sessions: Sequence[Session]) -> Iterator[None]:
    timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), _cancel, [sessions])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()


def _cancel(sessions: Sequence[Session]) -> None:
    for session in sessions:
        session.cancel()


def _look_into_groups(
    sessions: Sequence[Session],
    results: Results,
    histories: Sequence[Sequence[CaseResult]],
    allowance: Allowance,
) -> None:
    places = {case.key: (each, n) for each in histories for n, case in enumerate(each)}
    began, idle = time.monotonic(), queue.SimpleQueue[Session]()
    for session in sessions:
        idle.put(session)

    def look_into(number: int, group: FailureGroup) -> None:
        history, place = places[group.key]
        first = history[place]
        seconds = allowance.expected_groups if first.expected else allowance.new_groups
        if number >= _GROUPS_WITH_SCRIPTS:
            group.no_script = f"a run writes those of its first {_GROUPS_WITH_SCRIPTS} groups"
        elif time.monotonic() - began >= seconds:
            group.no_script = NO_TIME
        if group.no_script:
            return
        session = idle.get()
        try:
            if number < _GROUPS_DIAGNOSED:
                diagnose(session, group, history[: place + 1])
            add_evidence(session, group, first, shrinks=allowance.shrinking > 0)
        finally:
            if session.ranks.cancelled and not group.script:  # That is why its reruns failed.
                group.rerun, group.findings, group.no_script = "", [], NO_TIME
            idle.put(session)

    with ThreadPoolExecutor(len(sessions)) as threads:
        try:
            list(threads.map(look_into, range(len(results.groups)), results.groups))
        except BaseException:  # Or the threads would finish their groups first.
            _cancel(sessions)
            raise
