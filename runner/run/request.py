"""A whole run: plan it, run what is left of it, gate and store each result, and diagnose."""

import contextlib
import itertools
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sbpcheck.gate.expectations import Expectations, Gate
from sbpcheck.oracle import InputError
from sbpcheck.oracle.cases.case import Case
from sbpcheck.oracle.judge.verdict import Status
from sbpcheck.ranks.multihost.agents import LostHostError
from sbpcheck.ranks.session import Session
from sbpcheck.reports.folder import Folder
from sbpcheck.reports.groups import described_groups, group_failures
from sbpcheck.reports.provenance import as_text, provenance
from sbpcheck.reports.results import FORMAT, LEFT_OUT, CaseResult, Results, RunScope, digest_of
from sbpcheck.reports.terminal import log, show_progress
from sbpcheck.reports.text import backend_line
from sbpcheck.run.order import Work, schedule
from sbpcheck.run.parallel_jobs import run_side_by_side
from sbpcheck.run.stopping import EarlyStop
from sbpcheck.suites.catalog import VERSION
from sbpcheck.triage.evidence import MOST_EXCERPTS
from sbpcheck.triage.investigation import Allowance, investigate
from sbpcheck.triage.looking_up import look_up_causes

DEFAULT_SHRINK = 30.0
_SMOKE_SECONDS_FOR_EXPECTED_GROUPS = 2.0
_GRACE_SECONDS_FOR_RERUNS = 10.0
_NOT_RUN = Status.NOT_RUN.value


@dataclass(frozen=True)
class Request:
    """What to run, and what to hold it to."""

    cases: Sequence[Case]
    level: str  # if the cases are all of one level
    seed: int
    part: tuple[int, int]
    expectations: Expectations | None
    expectations_path: Path | None
    earlier: Results | None  # the run to go on with
    shrink_seconds: float | None  # With None, no case runs again.
    retried: Sequence[tuple[str, str]] = ()  # as in `RunScope`
    stop: EarlyStop = field(default_factory=EarlyStop)


def run_request(sessions: Sequence[Session], request: Request, folder: Folder | None) -> Results:
    """After a `KeyboardInterrupt` or a lost host, the results so far, marked as incomplete.

    With no folder it prints nothing, and lets a `KeyboardInterrupt` through.
    """
    began, session = time.perf_counter(), sessions[0]
    everything = schedule(request.cases, session)
    keys = [(case.id, mode) for case, mode in everything]
    part = slice(request.part[0] - 1, None, request.part[1])
    work = dict(zip(keys[part], everything[part], strict=True))
    if not work:
        raise InputError(f"that part of {len(keys)} cases is empty; use fewer parts")
    results = _unstarted(session, request, keys, len(work))
    gate = Gate(request.expectations, results.backend)
    for each in sessions:
        each.known_failures = gate
    if request.earlier:
        _take_over(results, request.earlier, gate)
    done = {case.key for case in results.cases}
    left = [item for key, item in work.items() if key not in done]

    if folder:
        folder.begin(results, keep_previous=request.earlier is None)
        resumed = f", after {len(done)} done before" if done else ""
        log([f"{backend_line(results.backend)}: {len(left)} case{'s' * (len(left) != 1)}{resumed}"])
    histories: dict[int, list[CaseResult]] = {-1: list(results.cases)}  # by piece
    why, interruptions = "interrupted", (KeyboardInterrupt,) if folder else ()
    try:
        _run(sessions, left, gate, request.stop, folder, results, histories)
        if len(results.cases) < len(work):
            results.cut_short = request.stop.reached
            results.notes += [
                f"{each.waiting_for} had not answered by the end, and may hang; run it alone"
                for each in sessions
                if each.waiting_for
            ]
    except interruptions:
        pass
    except LostHostError as error:
        why = str(error)
    results.rank_starts += sum(each.ranks.starts for each in sessions)
    results.restarts += sum(each.restarts for each in sessions)

    finished = {case.key: case for case in results.cases}
    results.complete = len(finished) == len(work)
    why, symptom = (
        (f"left out by {results.cut_short}", LEFT_OUT) if results.cut_short else [why] * 2
    )
    results.cases = [
        finished.get(key) or CaseResult(*key, case.suite, _NOT_RUN, 0, reason=why, symptom=symptom)
        for key, (case, _) in work.items()
    ]
    results.groups = group_failures(results.cases, results.backend)
    usable = [each for each in sessions if not each.ranks.cancelled]
    with contextlib.suppress(*interruptions, LostHostError):
        if request.shrink_seconds is None:
            causes = look_up_causes(results.cases, results.backend.split_rule)
            results.groups = described_groups(results.backend, results.cases, causes)
        elif results.has_ended and usable:
            allowance = _allowance(request, results, request.shrink_seconds)
            investigate(usable, results, [*histories.values()], allowance)
        else:
            results.groups = described_groups(results.backend, results.cases, {})
    results.seconds = round(results.seconds + time.perf_counter() - began, 2)
    if folder:
        folder.finish(results)
    return results


def _allowance(request: Request, results: Results, shrink_seconds: float) -> Allowance:
    """Expected failures hold no news. They get little time where that is short, or starts slow."""
    if seconds := request.stop.seconds:
        shrinking, new_groups = min(shrink_seconds, seconds / 4), seconds / 4
        in_all = shrinking + new_groups + _GRACE_SECONDS_FOR_RERUNS
        return Allowance(shrinking, new_groups, expected_groups=0, in_all=in_all)
    if results.cut_short or results.backend.device != "cpu":
        return Allowance(shrink_seconds, expected_groups=0)
    if request.level == "smoke":
        return Allowance(shrink_seconds, expected_groups=_SMOKE_SECONDS_FOR_EXPECTED_GROUPS)
    return Allowance(shrink_seconds)


def _run(
    sessions: Sequence[Session],
    work: Work,
    gate: Gate,
    stop: EarlyStop,
    folder: Folder | None,
    results: Results,
    histories: dict[int, list[CaseResult]],
) -> None:
    excerpts = itertools.count()
    progress = show_progress(len(work), results.backend) if folder else contextlib.nullcontext()
    with (
        progress as advance,
        contextlib.closing(run_side_by_side(sessions, work, gate.mark, stop)) as stream,
    ):
        for arrived in stream:
            for piece, case in arrived:
                if case.excerpt and next(excerpts) >= MOST_EXCERPTS:
                    case.excerpt = None
                results.cases.append(case)
                histories.setdefault(piece, []).append(case)
            if folder and advance:
                folder.add([case for _, case in arrived])
                for _, case in arrived:
                    advance(case)


def _unstarted(
    session: Session, request: Request, keys: Sequence[tuple[str, str]], count: int
) -> Results:
    scope = RunScope(count, digest_of(keys), *request.part, request.level, VERSION, session.samples)
    scope.retried = list(request.retried)
    return Results(
        format=FORMAT,
        complete=False,
        backend=session.backend,
        hardware=session.ranks.hardware,
        seed=request.seed,
        expectations=as_text(str(request.expectations_path or "")),
        expectations_digest=request.expectations.digest if request.expectations else "",
        code_digest=session.code_digest,
        plan=scope,
        ops_with_rules=session.ops_with_rules,
        cases=[],
        **provenance(),
    )


def _take_over(results: Results, earlier: Results, gate: Gate) -> None:
    """Keep what an earlier try at the same run finished."""
    if earlier.backend != results.backend:
        raise InputError(
            f"the run to resume is of {backend_line(earlier.backend)}, not of "
            f"{backend_line(results.backend)}; drop --resume to start again"
        )
    if earlier.versions != results.versions:
        raise InputError(
            "the run to resume had other versions of sbpcheck, Python or numpy; "
            "drop --resume to start again"
        )
    if earlier.plan.retried:
        raise InputError("the run to resume was one of --last-failed; give that, and not --resume")
    if earlier.plan != results.plan:
        raise InputError(
            f"the run to resume selected other cases; add --resume to its own command: "
            f"{earlier.command}"
        )
    if earlier.code_digest != results.code_digest:
        log(["the adapter's code has changed since the run to resume, so every case runs again"])
        return
    results.started, results.seconds = earlier.started, earlier.seconds
    results.rank_starts, results.restarts = earlier.rank_starts, earlier.restarts
    results.cases = [case for case in earlier.cases if case.status != Status.NOT_RUN]
    for case in results.cases:
        gate.mark(case)
