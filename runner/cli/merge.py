"""The command `merge`."""

from pathlib import Path
from typing import Annotated

import typer

from sbpcheck.cli.exits import end_with_summary, one_line_errors
from sbpcheck.cli.output import output_folder
from sbpcheck.reports.merge import merge_parts
from sbpcheck.reports.terminal import say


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
