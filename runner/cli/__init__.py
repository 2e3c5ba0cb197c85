"""The command line."""

from importlib.metadata import version
from typing import Annotated

import typer

from sbpcheck.cli import benching, planning, reporting, running, searching, showing, stored, tokens

app = typer.Typer(
    help="Check a distributed-tensor backend against an exact oracle, rank by rank.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("run")(running.run)
app.command("list")(running.list_cases)
app.command("explain")(showing.explain_case)
app.command("repro")(showing.repro)
app.command("plan")(planning.plan)
app.command("map")(planning.map_ranks)
app.command("tokens")(tokens.tokens)
app.command("shrink")(searching.shrink_case)
app.command("fuzz")(searching.fuzz)
app.command("bench")(benching.bench)
app.command("expect")(stored.expect)
app.command("diff")(stored.diff)
app.command("merge")(stored.merge)
app.command("report")(reporting.report)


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
