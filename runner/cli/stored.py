"""The commands that work on stored runs: `expect`, `diff` and `merge`."""

from pathlib import Path
from typing import Annotated

import typer

from sbpcheck.backends.registry import CannotRunError
from sbpcheck.cli.exits import end_with_summary, one_line_errors
from sbpcheck.cli.output import output_folder
from sbpcheck.gate.updating import update_expectations
from sbpcheck.reports.diff import compare, diff_lines
from sbpcheck.reports.merge import merge_parts
from sbpcheck.reports.results import read_results
from sbpcheck.reports.terminal import say

_RUN = "A run's folder, or its results.json."


def expect(
    run: Annotated[Path, typer.Argument(help=_RUN)],
    file: Annotated[Path, typer.Argument(help="The TOML file to write or update.")],
) -> None:
    """Write or update an expectations file so that a run conforms to it."""
    with one_line_errors():
        try:
            changes = update_expectations(read_results(run), file)
        except OSError as error:
            raise CannotRunError(f"cannot write {file}: {error.strerror}; check the path") from None
    kinds = ("kept", "changed", "removed", "added")
    say([f"{file}: entries {', '.join(f'{kind}: {changes[kind]}' for kind in kinds)}"])


def diff(
    old: Annotated[Path, typer.Argument(help=_RUN)], new: Annotated[Path, typer.Argument(help=_RUN)]
) -> None:
    """Show regressions and fixes between two runs.

    Exit codes: 0 no regression, 1 some, 2 bad input, 3 NEW is unfinished or has no case of OLD.
    """
    with one_line_errors():
        changes = compare(read_results(old), read_results(new))
    say(diff_lines(changes))
    raise typer.Exit(changes.exit_code())


def merge(
    parts: Annotated[list[Path], typer.Argument(help="Each part's folder, or its results.json.")],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Where the whole goes.")] = None,
) -> None:
    """Put together the parts of a run that was split with --part. Exit codes are those of run."""
    with one_line_errors():
        results, lacking = merge_parts(parts)
        with output_folder(out) as folder:
            folder.begin(results)
            folder.finish(results)
    say(f"part {number} is missing or incomplete" for number in lacking)
    end_with_summary(results, folder.results_path)
