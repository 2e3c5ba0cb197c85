"""The command `judge`."""

from pathlib import Path
from typing import Annotated

import typer

from sbpcheck.cli.exits import end_with_summary, stop_on_signals
from sbpcheck.cli.output import DEFAULT_OUT, output_folder, superseding
from sbpcheck.gate.reading import read_expectations


def judge(
    export: Annotated[Path, typer.Argument(metavar="DIR", help="An export, with its answers.")],
    expect: Annotated[
        str | None, typer.Option(metavar="FILE", help="Expectations. By default, none.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help=f"For the results. By default {DEFAULT_OUT}.")
    ] = None,
) -> None:
    """Judge the files with which a runtime has answered an export. It can be run again.

    Exit codes: 0 conforms to expectations, 1 does not, 2 bad usage or input, 3 answers are lacking.
    """
    from sbpcheck.exchange.running import judge_export, survey  # as in `export`

    stop_on_signals()
    with superseding(out or DEFAULT_OUT, even_by_bad_input=False):
        path = None if expect is None or expect.strip().lower() == "none" else Path(expect)
        expectations = read_expectations(path) if path else None
        results, conventions = survey(export, path, expectations)
        with output_folder(out) as folder:
            judge_export(export, results, conventions, expectations, folder)
    end_with_summary(results, folder.results_path)
