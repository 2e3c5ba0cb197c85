"""The command `diff`."""

import typer

from sbpcheck.cli import options
from sbpcheck.cli.exits import one_line_errors
from sbpcheck.reports.diff import compare, diff_lines
from sbpcheck.reports.folder import read_latest
from sbpcheck.reports.results import read_results
from sbpcheck.reports.terminal import say


def diff(old: options.StoredRun, new: options.StoredRun) -> None:
    """Show regressions and fixes between two runs.

    Exit codes: 0 no regression, 1 some, 2 bad input, 3 NEW is unfinished or has no case of OLD.
    """
    with one_line_errors():
        changes = compare(read_results(old), read_latest(new))
    say(diff_lines(changes))
    raise typer.Exit(changes.exit_code())
