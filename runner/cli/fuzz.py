"""The command `fuzz`."""

import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sbpcheck.backends.registry import DEFAULT, CannotRunError
from sbpcheck.cli import options
from sbpcheck.cli.exits import one_line_errors, stop_on_signals
from sbpcheck.cli.output import DEFAULT_OUT, output_folder
from sbpcheck.cli.shrink import shrunk_lines
from sbpcheck.gate.reading import chosen_expectations
from sbpcheck.oracle import InputError
from sbpcheck.oracle.judge.verdict import Status
from sbpcheck.ranks.session import Session
from sbpcheck.reports.files import read_text, replace_file
from sbpcheck.reports.results import BackendInfo
from sbpcheck.reports.terminal import say
from sbpcheck.reports.text import backend_line, count_line, printable
from sbpcheck.selection.cases import split_names

if TYPE_CHECKING:
    from sbpcheck.triage.fuzzing import Find

_FINDS = "finds.txt"


def fuzz(
    backend: options.Backend = DEFAULT,
    seconds: options.Seconds = 60,
    seed: Annotated[int, typer.Option(metavar="N", help="Which programs are generated.")] = 0,
    mode: options.Modes = None,
    device: options.DeviceName = "cpu",
    share_gpus: options.ShareGpus = False,
    max_ranks: Annotated[int, typer.Option(metavar="N", help="The most ranks of a program.")] = 8,
    timeout: options.Timeout = 10,
    expect: options.Expect = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help=f"For {_FINDS}. By default {DEFAULT_OUT}.")
    ] = None,
) -> None:
    """Run generated programs, and shrink and save each failure that is like no earlier one.

    Exit codes: 0 nothing but known faults, 1 new ones, 2 bad usage or input, 3 could not run.
    """
    from sbpcheck.triage.fuzzing import (
        Search,  # Importing hypothesis would slow every other command.
    )

    stop_on_signals()
    with one_line_errors():
        options.check_seconds(seconds)
        if max_ranks < 1:
            raise InputError(f"--max-ranks is {max_ranks}; use 1 or more")
        with Session(backend, device, split_names(mode or []), timeout, share_gpus) as session:
            _, expectations = chosen_expectations(expect, backend, lambda: session.backend.version)
            session.wait_until_loaded()
            search, began, whole = Search(session, expectations), time.monotonic(), False
            with output_folder(out) as folder, suppress(KeyboardInterrupt):
                file, info = folder.path / _FINDS, session.backend
                say([f"{backend_line(info)}: fuzzing for {seconds:g} s with seed {seed}"])
                search.run(seed, seconds, max_ranks, lambda find: _keep(find, file, info))
                whole = True
        labels = Counter(find.label for find in search.finds)
        say(
            [
                f"{search.counts.total()} programs in {time.monotonic() - began:.0f} s: "
                f"{count_line(search.counts)}",
                f"{labels['new']} new finds, {labels['known']} known, "
                f"{labels['undecided']} undecided for lack of time",
                *([f"finds: {file}"] if search.finds else []),
            ]
        )
        if not whole and not labels["new"]:
            raise KeyboardInterrupt
        if not search.finds and not search.counts[Status.PASS]:
            raise CannotRunError("no program was judged; see why with `sbpcheck run --level smoke`")
    raise typer.Exit(int(labels["new"] > 0))


def _keep(find: "Find", file: Path, backend: BackendInfo) -> None:
    """Show a find, and add it to a case file that may hold those of earlier searches."""
    case = find.shrunk.smallest
    label = f"known ({find.known.partition(':')[0]})" if find.known else find.label
    label += "" if find.repeats else ", but not again on fresh ranks"
    note = f"{label}: {case.status} on {backend_line(backend)} in {case.mode}: {case.reason}"
    before = read_text(file) if file.exists() else ""
    if case.id not in (line.partition("#")[0].strip() for line in before.split("\n")):
        lines = [before.rstrip("\n"), f"{case.id}  # {printable(note)}"]
        replace_file(file, ("\n".join(filter(None, lines)) + "\n").encode())
    if find.known:
        say([f"{label}  {case.id}"])
    else:
        say(["", *shrunk_lines(find.shrunk, backend), f"  {label}; found as {find.origin}", ""])
