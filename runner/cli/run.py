"""The command `run`."""

import re
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from sbpcheck.backends.registry import DEFAULT
from sbpcheck.cli import options
from sbpcheck.cli.exits import end_with_summary, one_line_errors, stop_on_signals
from sbpcheck.cli.output import DEFAULT_OUT, output_folder, superseding
from sbpcheck.gate.reading import chosen_expectations
from sbpcheck.oracle import InputError
from sbpcheck.oracle.judge.verdict import Status
from sbpcheck.ranks.devices import DeviceRequest
from sbpcheck.ranks.multihost import agent
from sbpcheck.ranks.multihost.rendezvous import Rendezvous
from sbpcheck.ranks.session import Session
from sbpcheck.ranks.time_limits import DEFAULT_TIMEOUT
from sbpcheck.reports.results import Results, read_results
from sbpcheck.reports.terminal import say
from sbpcheck.run.job_count import jobs_here, parse_jobs
from sbpcheck.run.machine_check import machine_report
from sbpcheck.run.request import DEFAULT_SHRINK, Request, run_request
from sbpcheck.run.stopping import EarlyStop
from sbpcheck.selection.cases import Selection, check_names, split_names

_RESTARTS = ("auto", "always")


def run(
    patterns: options.Patterns = None,
    backend: options.Backend = DEFAULT,
    suite: options.Suites = None,
    mesh: options.Meshes = None,
    tag: options.Tags = None,
    level: options.LevelName = "standard",
    cases: options.Files = None,
    device: options.DeviceName = "cpu",
    share_gpus: options.ShareGpus = False,
    max_ranks: options.MaxRanks = None,
    mode: options.Modes = None,
    timeout: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS",
            help=f"A case that takes longer is a hang. By default, {DEFAULT_TIMEOUT:g}.",
        ),
    ] = None,
    seed: options.Seed = 0,
    expect: options.Expect = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help=f"For the results. By default {DEFAULT_OUT}.")
    ] = None,
    jobs: Annotated[
        str | None,
        typer.Option(
            metavar="N|auto", help="Sets of ranks side by side. By default auto, where it is safe."
        ),
    ] = None,
    part: Annotated[str, typer.Option(metavar="K/N", help="Only part K of N; see merge.")] = "1/1",
    resume: Annotated[
        bool, typer.Option("--resume", help="Keep what the same command finished in DIR.")
    ] = False,
    last_failed: Annotated[
        bool, typer.Option("--last-failed", help="Only the cases that failed the gate in DIR.")
    ] = False,
    shrink: Annotated[
        float, typer.Option(metavar="SECONDS", help="The time for shrinking new failures.")
    ] = DEFAULT_SHRINK,
    imports: options.Imports = None,
    maxfail: Annotated[
        int | None, typer.Option(metavar="N", help="Stop once N cases have failed the gate.")
    ] = None,
    seconds: Annotated[
        float | None, typer.Option(metavar="N", help="Run the most useful cases for this long.")
    ] = None,
    restart: Annotated[
        str,
        typer.Option(metavar="auto|always", help="always: fresh ranks after every failure."),
    ] = "auto",
    check_machine: Annotated[
        bool,
        typer.Option("--check-machine", help="Only check that this machine can run the cases."),
    ] = False,
) -> None:
    """Run cases on a backend and judge every rank's shards.

    Exit codes: 0 conforms to expectations, 1 does not, 2 bad usage or input, 3 could not run.
    """
    stop_on_signals()
    with one_line_errors(), ExitStack() as stack:
        stop, count = _early_stop(maxfail, seconds), None if jobs is None else parse_jobs(str(jobs))
        (restart,) = check_names("--restart", [restart.strip().lower()], _RESTARTS)
        if not shrink >= 0:
            raise InputError(f"--shrink is {shrink:g}; give 0 seconds or more")
        if resume and last_failed:
            raise InputError("--resume and --last-failed select different cases; drop one")
        world, asked = Rendezvous.from_environment(), DeviceRequest.parse(device, share_gpus)
        if world or (asked.kind == "cuda" and not share_gpus):
            if (count or 1) > 1:
                raise InputError("jobs would share GPUs or hosts; drop --jobs, and use --part")
            count = 1
        if world and world.rank:
            agent.serve(
                world,
                backend.strip(),
                asked.kind,
                options.extras(imports, patterns or (), suite or ()),
            )
            return
        numbers = _parse_part(part)
        keep_older = stack.enter_context(superseding(out or DEFAULT_OUT, numbers[1] > 1))
        modes, failed = split_names(mode or []), list[tuple[str, str]]()
        if last_failed:
            if patterns or cases:
                raise InputError("--last-failed selects the cases itself; drop the ids or --cases")
            failed = _last_failures(out or DEFAULT_OUT, backend, asked)
            patterns = [name for name, _ in failed]
            modes = modes or sorted({each for _, each in failed})
        # First, so that the framework loads while the cases are selected.
        extras = options.extras(imports, patterns or (), suite or ())

        def new_session() -> Session:
            session = Session(backend, device, modes, timeout, share_gpus, world, extras)
            session.always_restarts = restart == "always"
            return stack.enter_context(session)

        sessions = [new_session() for _ in range(count or 1)]
        selection = Selection(
            patterns or (),
            cases or (),
            suite or (),
            mesh or (),
            tag or (),
            level,
            seed,
            max_ranks,
            sessions[0],
        )
        selected = selection.cases()
        path, expectations = chosen_expectations(
            expect, backend, lambda: sessions[0].backend.version, {case.suite for case in selected}
        )
        sessions[0].wait_until_loaded()
        if check_machine:
            say(machine_report(sessions[0], max(case.world_size for case in selected)))
            keep_older()
            return
        # Nothing says that a user's own modules can run side by side.
        is_safe = sessions[0].ranks.backend.runs_side_by_side and not extras.imports
        if count is None and (jobs or is_safe):
            sessions += [new_session() for _ in range(jobs_here(selected, sessions[0]) - 1)]

        folder = stack.enter_context(output_folder(out))
        earlier = _unfinished(folder.results_path) if resume else None
        whole = selection.whole_level(selected)
        request = Request(
            selected, whole, seed, numbers, expectations, path, earlier, shrink, failed, stop
        )
        results = run_request(sessions, request, folder)
    end_with_summary(results, folder.results_path)


def _early_stop(maxfail: int | None, seconds: float | None) -> EarlyStop:
    if maxfail is not None and maxfail < 1:
        raise InputError(f"--maxfail is {maxfail}; use 1 or more")
    if seconds is not None:
        options.check_seconds(seconds)
    return EarlyStop(maxfail, seconds)


def _parse_part(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*([0-9]{1,6})\s*/\s*([0-9]{1,6})\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(f"--part is {text!r}; write it like 2/4, counting from 1")
    return int(match[1]), int(match[2])


def _unfinished(path: Path) -> Results | None:
    """The run to resume. A finished one is not: its verdicts may be of other code."""
    earlier = read_results(path) if path.exists() else None
    if earlier and earlier.complete and all(c.status != Status.NOT_RUN for c in earlier.cases):
        return None
    return earlier


def _last_failures(folder: Path, backend: str, device: DeviceRequest) -> list[tuple[str, str]]:
    """With those that an earlier `--last-failed` did not get to."""
    last = read_results(folder)
    # The user names the backend, as a file must not decide what gets imported.
    option = last.backend.option or last.backend.name
    before = (option.lower(), last.backend.device, last.backend.shares_gpus)
    if before != (backend.strip().lower(), device.kind, device.shared):
        ran = " ".join(["--backend", option, *last.backend.device_options])
        raise InputError(f"the last run in {folder} was of another backend or device; give {ran}")
    judged = {case.key for case in last.cases if case.status != Status.NOT_RUN}
    failed = [case.key for case in last.cases if case.surprise]
    failed += [key for key in last.plan.retried if key not in judged]
    if not failed:
        raise InputError(f"no case failed the gate in {folder}; drop --last-failed")
    return failed
