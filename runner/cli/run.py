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
from sbpcheck.run.request import DEFAULT_SHRINK, Request, run_request
from sbpcheck.selection.cases import Selection, split_names

_MAX_JOBS = 64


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
    jobs: Annotated[int, typer.Option(metavar="N", help="Pools of ranks side by side.")] = 1,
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
) -> None:
    """Run cases on a backend and judge every rank's shards.

    Exit codes: 0 conforms to expectations, 1 does not, 2 bad usage or input, 3 could not run.
    """
    stop_on_signals()
    with one_line_errors(), ExitStack() as stack:
        if not 1 <= jobs <= _MAX_JOBS:
            raise InputError(f"--jobs is {jobs}; use 1 to {_MAX_JOBS}")
        if not shrink >= 0:
            raise InputError(f"--shrink is {shrink:g}; give 0 seconds or more")
        if resume and last_failed:
            raise InputError("--resume and --last-failed select different cases; drop one")
        world, asked = Rendezvous.from_environment(), DeviceRequest.parse(device, share_gpus)
        if jobs > 1 and (world or (asked.kind == "cuda" and not share_gpus)):
            raise InputError("pools would share GPUs or hosts; drop --jobs, and split with --part")
        if world and world.rank:
            agent.serve(
                world,
                backend.strip(),
                asked.kind,
                options.extras(imports, patterns or (), suite or ()),
            )
            return
        numbers = _parse_part(part)
        stack.enter_context(superseding(out or DEFAULT_OUT, even_by_bad_input=numbers[1] > 1))
        modes, failed = split_names(mode or []), list[tuple[str, str]]()
        if last_failed:
            if patterns or cases:
                raise InputError("--last-failed selects the cases itself; drop the ids or --cases")
            failed = _last_failures(out or DEFAULT_OUT, backend, asked.kind)
            patterns = [name for name, _ in failed]
            modes = modes or sorted({each for _, each in failed})
        # First, so that the framework loads while the cases are selected.
        extras = options.extras(imports, patterns or (), suite or ())
        sessions = [
            stack.enter_context(Session(backend, device, modes, timeout, share_gpus, world, extras))
            for _ in range(jobs)
        ]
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

        folder = stack.enter_context(output_folder(out))
        earlier = _unfinished(folder.results_path) if resume else None
        whole = selection.whole_level(selected)
        request = Request(
            selected, whole, seed, numbers, expectations, path, earlier, shrink, failed
        )
        results = run_request(sessions, request, folder)
    end_with_summary(results, folder.results_path)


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


def _last_failures(folder: Path, backend: str, device: str) -> list[tuple[str, str]]:
    """With those that an earlier `--last-failed` did not get to."""
    last = read_results(folder)
    # The user names the backend, as a file must not decide what gets imported.
    ran = f"--backend {last.backend.option or last.backend.name} --device {last.backend.device}"
    if ran.lower() != f"--backend {backend.strip()} --device {device.strip()}".lower():
        raise InputError(f"the last run in {folder} was of another backend or device; give {ran}")
    judged = {case.key for case in last.cases if case.status != Status.NOT_RUN}
    failed = [case.key for case in last.cases if case.surprise]
    failed += [key for key in last.plan.retried if key not in judged]
    if not failed:
        raise InputError(f"no case failed the gate in {folder}; drop --last-failed")
    return failed
