"""The command `bench`."""

from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from sbpcheck.backends.registry import DEFAULT
from sbpcheck.bench.benchmark import ROUNDS
from sbpcheck.bench.choice import Choice
from sbpcheck.bench.rounds import default_timeout, plan, run_rounds
from sbpcheck.cli import options
from sbpcheck.cli.exits import one_line_errors, stop_on_signals
from sbpcheck.cli.output import DEFAULT_OUT, output_folder
from sbpcheck.gate.expectations import Gate
from sbpcheck.gate.reading import chosen_expectations
from sbpcheck.oracle import InputError
from sbpcheck.ranks.devices import DeviceRequest
from sbpcheck.ranks.multihost import agent
from sbpcheck.ranks.multihost.rendezvous import Rendezvous
from sbpcheck.ranks.session import Session
from sbpcheck.reports import bench_gate
from sbpcheck.reports.bench_text import bench_lines
from sbpcheck.reports.benchmarks import Benchmarks, exit_code, read_benchmarks
from sbpcheck.reports.terminal import say
from sbpcheck.selection.cases import split_names

_MAX_ROUNDS = 100


def bench(
    patterns: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[ID_OR_GLOB]...",
            help="Any legal case id, or a glob over the listed benchmarks. By default, all.",
        ),
    ] = None,
    backend: options.Backend = DEFAULT,
    suite: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Of cast, gather, reshape and loss.")
    ] = None,
    mesh: Annotated[
        list[str] | None, typer.Option(metavar="8,2x4", help="Any meshes, in place of 4 and 2x2.")
    ] = None,
    sizes: Annotated[
        list[str] | None,
        typer.Option(
            metavar="4KB,1MB-1GB", help="By default 1KB-64MB, and on cuda 1KB-1GB, in steps of 4."
        ),
    ] = None,
    device: options.DeviceName = "cpu",
    share_gpus: options.ShareGpus = False,
    max_ranks: Annotated[
        int | None, typer.Option(metavar="N", help="At most N ranks. Below 4, the mesh is N.")
    ] = None,
    mode: options.Modes = None,
    rounds: Annotated[
        int | None,
        typer.Option(
            metavar="N", help=f"How often each is timed. By default {ROUNDS}; fewer if large."
        ),
    ] = None,
    timeout: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS",
            help="A benchmark whose round takes longer is a hang. By default 60, or more by size.",
        ),
    ] = None,
    expect: options.Expect = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help=f"For bench.json. By default {DEFAULT_OUT}.")
    ] = None,
    compare: Annotated[
        Path | None,
        typer.Option(metavar="BASE", help="Fail if slower than this folder's run, or this file's."),
    ] = None,
    stored: Annotated[
        Path | None, typer.Option(metavar="RUN", help="Time nothing, and show or compare this run.")
    ] = None,
    list_only: Annotated[
        bool, typer.Option("--list", help="Time nothing, and print the chosen ids.")
    ] = False,
) -> None:
    """Time casts, gathers, reshapes and losses over a sweep of sizes, and judge each result.

    Exit codes: 0 all is well, 1 a failure or a regression, 2 bad usage or input, 3 could not run.
    """
    stop_on_signals()
    with one_line_errors(), ExitStack() as stack:
        if rounds is not None and not 1 <= rounds <= _MAX_ROUNDS:
            raise InputError(f"--rounds is {rounds}; use 1 to {_MAX_ROUNDS}")
        world, kind = Rendezvous.from_environment(), DeviceRequest.parse(device, share_gpus).kind
        if world and world.rank:
            agent.serve(world, backend.strip(), kind)
            return
        # Now, as the base may be the very run that this one is about to replace.
        base = read_benchmarks(compare) if compare else None
        if stored:
            if patterns or suite or mesh or sizes or mode or max_ranks or out or list_only:
                raise InputError("--stored takes a run as it is; drop all options but --compare")
            run = read_benchmarks(stored)
            # With a base, the tables only if they explain the exit code.
            brief = base and not exit_code(run.measurements, run.complete)
            _end(run, base, [] if brief else bench_lines(run))
        cases = Choice(
            patterns or (), suite or (), mesh or (), sizes or (), max_ranks, kind
        ).cases()
        if list_only:
            say(case.id for case in cases)
            return
        limit = default_timeout(cases) if timeout is None else timeout
        modes = split_names(mode or [])
        session = stack.enter_context(Session(backend, device, modes, limit, share_gpus, world))
        _, expectations = chosen_expectations(expect, backend, lambda: session.backend.version)
        gate = Gate(expectations, session.backend)
        benchmarks = plan(session, gate, cases)
        folder = stack.enter_context(output_folder(out))
        run = run_rounds(session, benchmarks, rounds, folder, base)
    _end(run, base, ["", *bench_lines(run), f"benchmarks: {folder.benchmarks_path}"])


def _end(run: Benchmarks, base: Benchmarks | None, lines: Iterable[str]) -> NoReturn:
    say(lines)
    codes = {exit_code(run.measurements, run.complete)}
    if base:
        found = bench_gate.compare(base, run)
        say(bench_gate.comparison_lines(found))
        codes.add(found.exit_code())
    raise typer.Exit(1 if 1 in codes else max(codes))
