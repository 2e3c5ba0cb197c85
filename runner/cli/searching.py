"""The commands that find faults and make them small: `fuzz` and `shrink`."""

import math
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sbpcheck.backends.registry import DEFAULT, CannotRunError
from sbpcheck.cli import options
from sbpcheck.cli.exits import one_line_errors, stop_on_signals
from sbpcheck.cli.output import DEFAULT_OUT, output_folder
from sbpcheck.gate.reading import expectations_path, read_expectations
from sbpcheck.oracle import InputError
from sbpcheck.oracle.verdict import Status, is_failure
from sbpcheck.reports.conditions import conditions, ops_of
from sbpcheck.reports.files import read_text, replace_file
from sbpcheck.reports.groups import group_failures
from sbpcheck.reports.results import BackendInfo
from sbpcheck.reports.terminal import say
from sbpcheck.reports.text import backend_line, count_line, failure_lines, printable
from sbpcheck.selection import one_case, split_names
from sbpcheck.session import Session
from sbpcheck.shrinking import Shrunk, shrink

if TYPE_CHECKING:
    from sbpcheck.fuzzing import Find

_FINDS = "finds.txt"
Seconds = Annotated[float, typer.Option(metavar="N", help="For how long.")]
Timeout = Annotated[float, typer.Option(metavar="SECONDS", help="A longer case is a hang.")]


def fuzz(
    backend: options.Backend = DEFAULT,
    seconds: Seconds = 60,
    seed: Annotated[int, typer.Option(metavar="N", help="Which programs are generated.")] = 0,
    mode: options.Modes = None,
    device: options.DeviceName = "cpu",
    share_gpus: options.ShareGpus = False,
    max_ranks: Annotated[int, typer.Option(metavar="N", help="The most ranks of a program.")] = 8,
    timeout: Timeout = 10,
    expect: options.Expect = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help=f"For {_FINDS}. By default {DEFAULT_OUT}.")
    ] = None,
) -> None:
    """Run generated programs, and shrink and save each failure that is like no earlier one.

    Exit codes: 0 nothing but known faults, 1 new ones, 2 bad usage or input, 3 could not run.
    """
    from sbpcheck.fuzzing import Search  # Importing hypothesis would slow every other command.

    stop_on_signals()
    with one_line_errors():
        _check_seconds(seconds)
        if max_ranks < 1:
            raise InputError(f"--max-ranks is {max_ranks}; use 1 or more")
        path = expectations_path(expect, backend)
        expectations = read_expectations(path) if path else None
        with Session(backend, device, split_names(mode or []), timeout, share_gpus) as session:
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


def shrink_case(
    case: options.OneId,
    backend: options.Backend = DEFAULT,
    seconds: Seconds = 300,
    mode: options.Modes = None,
    device: options.DeviceName = "cpu",
    share_gpus: options.ShareGpus = False,
    timeout: Timeout = 10,
) -> None:
    """Find the simplest case that fails as this one does. The last line is its id.

    Exit codes: 0 it is shrunk, 2 bad usage or input, or it does not fail, 3 could not run.
    """
    stop_on_signals()
    with one_line_errors():
        _check_seconds(seconds)
        parsed = one_case(case)
        with Session(backend, device, split_names(mode or []), timeout, share_gpus) as session:
            results = []
            for each in session.modes:
                results.append(result := session.run(parsed, each))
                if is_failure(result.status):
                    break
            else:
                said = "; ".join(f"{r.status} in {r.mode}" for r in results)
                error = CannotRunError if result.status == Status.NOT_RUN else InputError
                raise error(
                    f"only a failure shrinks, and this is {said}: {result.reason or 'right'}"
                )
            if not (shrunk := shrink(session, result, seconds)):
                raise CannotRunError(f"it was {result.status} once, and not again on fresh ranks")
            say([*_lines(shrunk, session.backend), shrunk.smallest.id])


def _check_seconds(seconds: float) -> None:
    if not (math.isfinite(seconds) and seconds > 0):
        raise InputError(f"--seconds is {seconds:g}; give a number above 0")


def _lines(shrunk: Shrunk, backend: BackendInfo) -> Iterator[str]:
    case = shrunk.smallest
    (group,) = group_failures([case], backend)
    neighbours = [other for other in shrunk.passing if ops_of(other.id) == ops_of(case.id)]
    group.conditions = conditions([case], neighbours)
    group.findings = ["time ran out, so it may shrink further"] * (not shrunk.finished)
    return failure_lines(case, group, backend)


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
        say(["", *_lines(find.shrunk, backend), f"  {label}; found as {find.origin}", ""])
