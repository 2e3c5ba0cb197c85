"""The command line. Each command has a module of its own name."""

import gc
from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated

import typer

from sbpcheck.cli import (
    bench,
    diff,
    expect,
    explain,
    export,
    fuzz,
    issue,
    judge,
    merge,
    plan,
    report,
    repro,
    run,
    shrink,
    tokens,
)
from sbpcheck.cli.exits import one_line_errors
from sbpcheck.cli.list import list_cases
from sbpcheck.cli.map import map_ranks

app = typer.Typer(
    context_settings={"help_option_names": ["-h", "--help"]},
    help="Check a distributed-tensor backend against an exact oracle, rank by rank.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_COMMANDS: dict[str, Callable[..., None]] = {
    "run": run.run,
    "list": list_cases,
    "explain": explain.explain_case,
    "repro": repro.repro,
    "issue": issue.issue,
    "plan": plan.plan,
    "map": map_ranks,
    "tokens": tokens.tokens,
    "shrink": shrink.shrink_case,
    "fuzz": fuzz.fuzz,
    "bench": bench.bench,
    "export": export.export,
    "judge": judge.judge,
    "expect": expect.expect,
    "diff": diff.diff,
    "merge": merge.merge,
    "report": report.report,
}
for _name, _command in _COMMANDS.items():
    app.command(_name)(one_line_errors()(_command))


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"sbpcheck {version('sbpcheck')}")
        raise typer.Exit


@app.callback()
def _main(
    _version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    gc.freeze()  # Or every full collection would walk all that has been imported.
