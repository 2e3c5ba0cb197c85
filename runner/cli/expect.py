"""The command `expect`."""

from pathlib import Path
from typing import Annotated

import typer

from sbpcheck.backends.registry import CannotRunError
from sbpcheck.cli import options
from sbpcheck.cli.exits import one_line_errors
from sbpcheck.gate.updating import update_expectations
from sbpcheck.reports.results import read_results
from sbpcheck.reports.terminal import say


def expect(
    run: options.StoredRun,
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
