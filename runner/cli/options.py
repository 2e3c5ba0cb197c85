"""The options that several commands have."""

from typing import Annotated

import typer

from sbpcheck.backends.registry import NAMES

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
