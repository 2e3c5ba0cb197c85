"""From many failures to a few: group them, take the smallest of each, and say what causes it."""

import shlex
from collections.abc import Iterable, Iterator

from sbpcheck.fixtures.feeds import make_feed
from sbpcheck.oracle.case import Case
from sbpcheck.oracle.ids import parse_id
from sbpcheck.oracle.verdict import Status, is_failure
from sbpcheck.reports.results import CaseResult, FailureGroup
from sbpcheck.session import Session


def group_failures(session: Session, results: Iterable[CaseResult]) -> list[FailureGroup]:
    """Groups of one suite, mode, status and symptom. `wrong` comes first, then large groups."""
    members: dict[tuple[str, ...], list[CaseResult]] = {}
    for result in results:
        if is_failure(result.status):
            key = (result.status, result.suite, result.mode, result.symptom)
            members.setdefault(key, []).append(result)
    groups = []
    for alike in sorted(members.values(), key=lambda r: (r[0].status != Status.WRONG, -len(r))):
        smallest = min(alike, key=lambda result: (_size(parse_id(result.id)), len(result.id)))
        tags = sorted(set.intersection(*(set(result.tags) for result in alike)))
        command = _command(session, smallest)
        groups.append(FailureGroup(smallest.id, smallest.mode, len(alike), tags, [], command))
    return groups


def findings(session: Session, failure: CaseResult) -> Iterator[str]:
    """What running parts and variants of a failed case, on the same data, shows."""
    if failure.status == Status.ADAPTER_ERROR:
        return
    case, mode, rule = parse_id(failure.id), failure.mode, session.backend.split_rule
    feed = make_feed(case, rule)
    # Each prefix that hangs would cost another timeout.
    for steps in range(1, len(case.steps) + bool(case.grad)):
        if failure.status == Status.HANG:
            break
        verdict = session.check_prefix(case, mode, feed, steps)
        if is_failure(verdict.status):
            op = case.steps[steps - 1].op
            yield f"already {verdict.status} after step {steps} ({op}): {verdict.reason}"
            break

    if len(case.ranks) > 1:
        alone = case.on_one_rank()
        status = session.check(alone, mode, make_feed(alone, rule, feed.values)).status
        if status == Status.PASS:
            yield "right on one rank, so the sharding causes it"
        elif is_failure(status):
            yield f"fails on one rank too ({status}), so it takes no sharding"


def _size(case: Case) -> tuple[int, ...]:
    """Fewest steps, then ranks, then elements. One rank or no elements show less, so go last."""
    elements = sum(tensor.size for tensor in case.fed_types)
    degenerate = len(case.ranks) == 1 or any(tensor.size == 0 for tensor in case.fed_types)
    return degenerate, len(case.steps) + bool(case.grad), len(case.ranks), elements


def _command(session: Session, failure: CaseResult) -> str:
    words = ["sbpcheck", "run", failure.id, "--backend", session.name]
    if (failure.mode,) != session.backend.default_modes:
        words += ["--mode", failure.mode]
    if session.device != "cpu":
        words += ["--device", session.device]
    return shlex.join(words)
