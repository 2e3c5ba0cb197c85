"""The command `report`."""

from pathlib import Path
from typing import Annotated

import typer

from sbpcheck.cli.exits import one_line_errors
from sbpcheck.cli.output import NO_ROOM
from sbpcheck.oracle import InputError
from sbpcheck.reports.site.contents import INDEX, site_contents
from sbpcheck.reports.site.history import History, read_histories
from sbpcheck.reports.site.writing import write_site
from sbpcheck.reports.terminal import say


def report(
    runs: Annotated[
        list[Path],
        typer.Argument(metavar="DIR...", help="Folders of `run` and `bench`, or their JSON files."),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the site goes.")] = Path(
        "sbpcheck-report"
    ),
) -> None:
    """Write a dashboard of stored runs: a static site that also works from a file, offline.

    Several runs of one backend are its history. Exit codes: 0 written, 2 bad input, 3 no room.
    """
    with one_line_errors():
        try:
            histories = read_histories(runs)
        except OSError as error:
            raise InputError(
                f"cannot read {error.filename}: {error.strerror}; check the path"
            ) from None
        files = site_contents(histories)
        try:
            write_site(files, out)
        except OSError as error:
            if error.errno in NO_ROOM:
                raise
            raise InputError(
                f"cannot write to {error.filename or out}: {error.strerror}; give another --out"
            ) from None
    say([*map(_found, histories), f"dashboard: {out / INDEX}"])


def _found(history: History) -> str:
    counts = {"run": len(history.runs), "benchmark run": len(history.benches)}
    found = [f"{n} {noun}{'s' * (n > 1)}" for noun, n in counts.items() if n]
    latest = f"; the latest has {len(history.runs[-1].cases)} cases" if history.runs else ""
    return f"{history.label}: {', '.join(found)}{latest}"
