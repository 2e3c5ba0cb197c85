"""Putting a run's failures down to causes, each of which is a smallest case."""

import time
from collections.abc import Sequence

from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.oracle.judge.verdict import Status, is_failure
from sbpcheck.ranks.session import Session
from sbpcheck.reports.groups import members_by_group, size_of
from sbpcheck.reports.results import CaseResult
from sbpcheck.triage.shrinking import Shrunk, same_way, shrink

# Each try at a hang costs a timeout, and an adapter's mistake is in no case.
_NOT_SHRUNK = (Status.HANG, Status.ADAPTER_ERROR)


def find_causes(session: Session, cases: Sequence[CaseResult], seconds: float) -> dict[str, Shrunk]:
    """Give a `cause` to as many failures that fail the gate as time allows. By that, each one's."""
    deadline, found = time.monotonic() + seconds, dict[str, Shrunk]()
    rule = session.backend.split_rule
    for case in cases:
        case.cause = ""
    failures = [
        c for c in cases if c.surprise and is_failure(c.status) and c.status not in _NOT_SHRUNK
    ]
    queues = [sorted(alike, key=size_of) for alike in members_by_group(failures)] if seconds else []
    queues.sort(key=lambda queue: (queue[0].status != Status.WRONG, size_of(queue[0])))
    while queues and (left := deadline - time.monotonic()) > 0:
        first, *rest = queue = queues.pop(0)
        # A group is shown by its smallest case, so that one must really have been shrunk.
        smaller = (x for x in found.values() if x.is_a_cast or size_of(x.origin) < size_of(first))
        shrunk = next((each for each in smaller if each.explains(first, rule)), None)
        if not (shrunk := shrunk or _to_its_cause(session, first, min(left, seconds / 3))):
            continue
        shrunk = found.setdefault(f"{shrunk.smallest.mode} {shrunk.smallest.id}", shrunk)
        for case in queue:
            case.cause = shrunk.smallest.id if case is first or shrunk.explains(case, rule) else ""
        queues += filter(None, [[case for case in rest if not case.cause]])
    return found


def _to_its_cause(session: Session, failure: CaseResult, seconds: float) -> Shrunk | None:
    """An op that cannot run without a cast is not to blame if that cast fails in the same way."""
    shrunk = shrink(session, failure, seconds)
    if not shrunk or shrunk.is_a_cast:
        return shrunk
    casts = parse_id(shrunk.smallest.id).needed_casts(session.backend.split_rule)
    results = (session.run(cast, failure.mode) for cast in casts)
    failing = next((result for result in results if same_way(result, shrunk.smallest)), None)
    return (failing and shrink(session, failing, seconds)) or shrunk
