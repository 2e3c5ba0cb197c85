"""The options that several commands have."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from sbpcheck.backends.registry import NAMES
from sbpcheck.oracle import InputError
from sbpcheck.ranks.user_code import Extras
from sbpcheck.selection.cases import named_call_suites

OneId = Annotated[str, typer.Argument(metavar="ID", help="Any legal case id.")]
Backend = Annotated[
    str, typer.Option(metavar="NAME", help=f"{', '.join(NAMES)}, an entry point, or module:Class.")
]
Rule = Annotated[str, typer.Option(metavar="NAME", help="The split rule: balanced, chunk or even.")]
DeviceName = Annotated[str, typer.Option(metavar="NAME", help="cpu, cuda, or GPUs as in cuda:1,3.")]
ShareGpus = Annotated[
    bool, typer.Option("--share-gpus", help="Let several ranks use one GPU, over gloo.")
]
Modes = Annotated[
    list[str] | None, typer.Option(metavar="A,B", help="These modes, not the default ones.")
]
Expect = Annotated[
    str | None,
    typer.Option(metavar="FILE|none", help="Expectations. By default, the shipped ones."),
]
Patterns = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[ID_OR_GLOB]...",
        help="Any legal case id, or a glob over the listed ones. By default, all listed cases.",
    ),
]
Suites = Annotated[list[str] | None, typer.Option(metavar="A,B", help="Only these suites.")]
Meshes = Annotated[
    list[str] | None, typer.Option(metavar="2x2,4", help="Only cases that start on these meshes.")
]
Tags = Annotated[
    list[str] | None, typer.Option(metavar="A,B", help="Only cases with all of these tags.")
]
LevelName = Annotated[str, typer.Option(metavar="NAME", help="smoke, standard or full.")]
Files = Annotated[
    list[Path] | None,
    typer.Option(metavar="FILE", help="A text file of ids, one a line, or a JSON case file."),
]
MaxRanks = Annotated[
    int | None, typer.Option(metavar="N", help="Only cases that need at most N ranks.")
]
Imports = Annotated[
    list[str] | None,
    typer.Option("--import", metavar="MODULE", help="Import this first, in every process."),
]
Seed = Annotated[int, typer.Option(metavar="N", help="Add seed=N to each id that has none.")]
Seconds = Annotated[float, typer.Option(metavar="N", help="For how long.")]
Timeout = Annotated[float, typer.Option(metavar="SECONDS", help="A longer case is a hang.")]
StoredRun = Annotated[Path, typer.Argument(help="A run's folder, or its results.json.")]


def check_seconds(seconds: float) -> None:
    if not (math.isfinite(seconds) and seconds > 0):
        raise InputError(f"--seconds is {seconds:g}; give a number above 0")


def extras(
    imports: list[str] | None, patterns: Iterable[str], suites: Iterable[str] = ()
) -> Extras:
    modules = [name.strip() for text in imports or () for name in text.split(",")]
    return Extras(tuple(modules), named_call_suites(patterns, suites))
