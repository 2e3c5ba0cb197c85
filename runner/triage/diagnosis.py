"""Running a group's smallest failure again: alone, after its forerunners, in parts, on one rank."""

from collections.abc import Iterator, Sequence

from sbpcheck.oracle.calls.one_device import NoBaselineError
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.oracle.judge.verdict import Status, is_failure
from sbpcheck.ranks.session import Session
from sbpcheck.reports.results import CaseResult, FailureGroup

_TRIES = 3
_MAY_KEEP_RANKS = (Status.WRONG, Status.ERROR)  # A replay restarts them where the run did.
_REPLAY_CASES, _REPLAY_SECONDS = 500, 10.0


def diagnose(session: Session, group: FailureGroup, history: Sequence[CaseResult]) -> None:
    """Fill in `rerun` and `findings`. `history` is what its ranks ran, up to the group's case."""
    failure = history[-1]
    # A hang costs a timeout each time, and a failure that is expected holds no news.
    tries = 1 if failure.status == Status.HANG or failure.expected else _TRIES
    repeats = sum(_fails_on_fresh_ranks(session, [failure]) for _ in range(tries))
    if repeats == tries:
        group.rerun = "repeats"
        group.findings = list(findings(session, failure))
    elif (
        not repeats
        and len(replay := _replay(history)) > 1
        and (_fails_on_fresh_ranks(session, replay))
    ):
        group.rerun = "order-dependent"
        group.findings = [
            f"order-dependent: it is not {failure.status} alone, but is after "
            f"the {len(replay) - 1} cases that ran before it"
        ]
    else:
        group.rerun = "flaky"
        group.findings = [
            f"flaky: alone on fresh ranks it is {failure.status} {repeats} of {tries} times"
        ]


def _fails_on_fresh_ranks(session: Session, results: Sequence[CaseResult]) -> bool:
    """Whether the last of these cases gets its status again when they run again."""
    session.ranks.stop()
    last = results[-1]
    again = session.run_all((parse_id(result.id) for result in results), last.mode)
    return {result.id: result.status for result in again}[last.id] == last.status


def _replay(history: Sequence[CaseResult]) -> Sequence[CaseResult]:
    """The last case, after as many as time allows of those that its ranks had run before."""
    last, start, seconds = history[-1], len(history) - 1, 0.0
    world = parse_id(last.id).world_size
    while start and len(history) - start <= _REPLAY_CASES and seconds < _REPLAY_SECONDS:
        earlier = history[start - 1]
        restarted = is_failure(earlier.status) and earlier.status not in _MAY_KEEP_RANKS
        if restarted or (earlier.mode, parse_id(earlier.id).world_size) != (last.mode, world):
            break
        start, seconds = start - 1, seconds + earlier.seconds
    return history[start:]


def findings(session: Session, failure: CaseResult) -> Iterator[str]:
    """What parts and variants of a failed case show, on the same data."""
    known_hang = failure.status == Status.HANG and failure.expected  # Each part may cost a timeout.
    if failure.status == Status.ADAPTER_ERROR or known_hang:
        return
    case, mode = parse_id(failure.id), failure.mode
    try:
        feed = session.feed(case)
    except NoBaselineError:  # Its reason says that it fails on one device.
        return
    for prefix in case.prefixes():
        verdict = session.check_prefix(prefix, mode, feed)
        if is_failure(verdict.status):
            step = f"step {prefix.step_count} ({prefix.ops[-1]})"
            yield f"already {verdict.status} after {step}: {verdict.reason}"
            break

    if len(case.ranks) > 1 and (alone := session.check_on_one_rank(case, mode, feed)):
        status, alike = alone.status, alone.symptom == failure.symptom
        if status == Status.PASS:
            yield "right on one rank, so the sharding causes it"
        elif is_failure(status) and alike:  # Another failure says nothing of this one.
            yield "also fails on one rank, so sharding is not the cause"
