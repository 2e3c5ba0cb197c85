"""The command `diff`."""

from typing import Annotated

import typer

from sbpcheck.cli import options
from sbpcheck.cli.exits import one_line_errors
from sbpcheck.reports.diff import compare
from sbpcheck.reports.diff_text import diff_lines
from sbpcheck.reports.folder import read_latest
from sbpcheck.reports.results import read_results
from sbpcheck.reports.terminal import say


def diff(
    old: options.StoredRun,
    new: options.StoredRun,
    every_case: Annotated[
        bool,
        typer.Option(
            "--all", help="Show every changed case, and not just the smallest of each cause."
        ),
    ] = False,
) -> None:
    """Show regressions and fixes between two runs, by cause.

    Exit codes: 0 no regression, 1 some, 2 bad input, 3 NEW is unfinished or has no case of OLD.
    """
    with one_line_errors():
        changes = compare(read_results(old), read_latest(new))
    say(diff_lines(changes, every_case))
    raise typer.Exit(changes.exit_code())
