"""A whole run: plan it, run what is left of it, gate and store each result, and diagnose."""

import contextlib
import itertools
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from sbpcheck.gate.expectations import Expectations, Gate
from sbpcheck.oracle import InputError
from sbpcheck.oracle.cases.case import Case
from sbpcheck.oracle.judge.verdict import Status
from sbpcheck.ranks.multihost.agents import LostHostError
from sbpcheck.ranks.session import Session
from sbpcheck.reports.folder import Folder
from sbpcheck.reports.groups import group_failures
from sbpcheck.reports.provenance import as_text, provenance
from sbpcheck.reports.results import FORMAT, CaseResult, Results, RunScope, digest_of
from sbpcheck.reports.terminal import log, show_progress
from sbpcheck.reports.text import backend_line
from sbpcheck.run.parallel_jobs import Work, run_side_by_side
from sbpcheck.selection.sampling import in_sample
from sbpcheck.suites.catalog import VERSION
from sbpcheck.triage.causes import described_groups, find_causes
from sbpcheck.triage.diagnosis import diagnose
from sbpcheck.triage.evidence import MOST_EXCERPTS, add_evidence
from sbpcheck.triage.looking_up import look_up_causes

DEFAULT_SHRINK = 30.0
_GROUPS_DIAGNOSED = 50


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


def schedule(cases: Sequence[Case], session: Session) -> list[tuple[Case, str]]:
    """Cases that need the same ranks side by side, so that those start only once."""
    ordered, rule = sorted(cases, key=lambda case: case.world_size), session.backend.split_rule
    by_mode: dict[str, list[Case]] = {mode: [] for mode in session.modes}
    for case in ordered:
        for mode in session.modes_of(case):
            sample = None if case.runs_unknown_code else session.samples.get(mode)
            if not sample or in_sample(sample, case.id, partial(case.tags, rule)):
                by_mode.setdefault(mode, []).append(case)
    return [(case, mode) for mode, own in by_mode.items() for case in own]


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
    histories = [list(results.cases), *([] for _ in sessions)]
    why, interruptions = "interrupted", (KeyboardInterrupt,) if folder else ()
    try:
        _run(sessions, left, gate, folder, results, histories[1:])
    except interruptions:
        pass
    except LostHostError as error:
        why = str(error)

    finished = {case.key: case for case in results.cases}
    results.complete = len(finished) == len(work)
    results.cases = [
        finished.get(key) or _interrupted(*key, case, why) for key, (case, _) in work.items()
    ]
    results.groups = group_failures(results.cases, results.backend)
    with contextlib.suppress(*interruptions, LostHostError):
        if request.shrink_seconds is None:
            causes = look_up_causes(results.cases, results.backend.split_rule)
            results.groups = described_groups(results.backend, results.cases, causes)
        else:
            _investigate(session, results, request.shrink_seconds, histories)
    results.seconds = round(results.seconds + time.perf_counter() - began, 2)
    if folder:
        folder.finish(results)
    return results


def _investigate(
    session: Session, results: Results, seconds: float, histories: Sequence[list[CaseResult]]
) -> None:
    causes = find_causes(session, results.cases, seconds * results.complete)
    results.groups = described_groups(results.backend, results.cases, causes)
    if not results.complete:
        return
    finished = {case.key: case for case in results.cases}
    for group in results.groups[:_GROUPS_DIAGNOSED]:
        history = next(each for each in histories if finished[group.key] in each)
        diagnose(session, group, history[: history.index(finished[group.key]) + 1])
    add_evidence(session, results.groups, finished, shrinks=seconds > 0)


def _run(
    sessions: Sequence[Session],
    work: Work,
    gate: Gate,
    folder: Folder | None,
    results: Results,
    histories: Sequence[list[CaseResult]],
) -> None:
    excerpts = itertools.count()
    progress = show_progress(len(work), results.backend) if folder else contextlib.nullcontext()
    with (
        progress as advance,
        contextlib.closing(run_side_by_side(sessions, work)) as stream,
    ):
        for arrived in stream:
            for job, case in arrived:
                gate.mark(case)
                if case.excerpt and next(excerpts) >= MOST_EXCERPTS:
                    case.excerpt = None
                results.cases.append(case)
                histories[job].append(case)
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
    if earlier.hardware.shared_gpus != results.hardware.shared_gpus:
        raise InputError("the run to resume differs in --share-gpus; drop --resume to start again")
    if earlier.versions != results.versions:
        raise InputError(
            "the run to resume had other versions of sbpcheck, Python or numpy; "
            "drop --resume to start again"
        )
    if earlier.plan != results.plan:
        raise InputError(
            f"the run to resume selected other cases; add --resume to its own command: "
            f"{earlier.command}"
        )
    if earlier.code_digest != results.code_digest:
        log(["the adapter's code has changed since the run to resume, so every case runs again"])
        return
    results.started, results.seconds = earlier.started, earlier.seconds
    results.cases = [case for case in earlier.cases if case.status != Status.NOT_RUN]
    for case in results.cases:
        gate.mark(case)


def _interrupted(name: str, mode: str, case: Case, why: str) -> CaseResult:
    return CaseResult(name, mode, case.suite, Status.NOT_RUN.value, 0.0, reason=why, symptom=why)
