"""The command `plan`."""

from typing import Annotated

import typer

from sbpcheck.cli import options
from sbpcheck.cli.exits import one_line_errors
from sbpcheck.cli.plan_files import DEFAULT_PROGRAM, json_lines, plan_of
from sbpcheck.oracle import InputError
from sbpcheck.reports.plans import plan_lines
from sbpcheck.reports.terminal import say


def plan(
    program: Annotated[
        str,
        typer.Argument(metavar="[ID|FILE]", help="An id, with ? for open layouts; or a sketch."),
    ] = DEFAULT_PROGRAM,
    rule: options.Rule = "balanced",
    rank: Annotated[
        list[int] | None, typer.Option(metavar="N", help="List only this rank's collectives.")
    ] = None,
    json: Annotated[
        bool, typer.Option("--json", help="Print it as JSON, which map reads.")
    ] = False,
) -> None:
    """Complete a program's layouts, insert its casts, and list each rank's collectives."""
    with one_line_errors():
        made = plan_of(program, rule, stored=False)
        for asked in (each for each in rank or () if each not in made.bytes_sent):
            raise InputError(f"the program has no rank {asked}; use one of its meshes")
        say(json_lines(made) if json else plan_lines(made, rank or [*made.bytes_sent]))
