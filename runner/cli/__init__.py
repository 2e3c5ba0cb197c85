"""The command line. Each command has a module of its own name."""

from importlib.metadata import version
from typing import Annotated

import typer

from sbpcheck.cli import (
    bench,
    diff,
    expect,
    explain,
    fuzz,
    merge,
    plan,
    report,
    repro,
    run,
    shrink,
    tokens,
)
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
app.command("run")(run.run)
app.command("list")(list_cases)
app.command("explain")(explain.explain_case)
app.command("repro")(repro.repro)
app.command("plan")(plan.plan)
app.command("map")(map_ranks)
app.command("tokens")(tokens.tokens)
app.command("shrink")(shrink.shrink_case)
app.command("fuzz")(fuzz.fuzz)
app.command("bench")(bench.bench)
app.command("expect")(expect.expect)
app.command("diff")(diff.diff)
app.command("merge")(merge.merge)
app.command("report")(report.report)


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
    pass
