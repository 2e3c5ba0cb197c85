"""The command that shows what a loader must give on the user's own files: `tokens`."""

from itertools import islice
from typing import Annotated, cast

import numpy as np
import typer

from sbpcheck.cli import options
from sbpcheck.cli.exits import one_line_errors
from sbpcheck.oracle import InputError, Mesh, TokenFile, TokenLoader
from sbpcheck.oracle.loader.loading import Rounding
from sbpcheck.oracle.ops.arguments import parse_integer
from sbpcheck.reports.terminal import say

_MOST_TOKENS = 2**28


def _number(help: str) -> typer.models.OptionInfo:
    return typer.Option(metavar="N", help=help)  # type: ignore[no-any-return]


def tokens(
    prefix: Annotated[str, typer.Argument(metavar="PREFIX", help="Of a .idx and a .bin file.")],
    seq_length: Annotated[int | None, _number("Also show batches, of N + 1 tokens a row.")] = None,
    batch_size: Annotated[int, _number("The samples of a global batch.")] = 1,
    num_samples: Annotated[int | None, _number("Of the whole run. A shuffle needs it.")] = None,
    start: Annotated[int, _number("The step to resume from.")] = 0,
    steps: Annotated[int, _number("How many batches to show.")] = 1,
    shuffle: Annotated[int | None, typer.Option(metavar="SEED", help="Shuffle by this.")] = None,
    split: Annotated[str, typer.Option(metavar="A,B", help="The sizes of the splits.")] = "1",
    split_index: Annotated[int, _number("Which of them.")] = 0,
    rounding: Annotated[
        str, typer.Option(metavar="HOW", help="boundaries or counts.")
    ] = "boundaries",
    mesh: Annotated[str, typer.Option(metavar="2x2", help="The mesh of a batch.")] = "1",
    layout: Annotated[str | None, typer.Option(metavar="S0,B", help="By default, B.")] = None,
    rule: options.Rule = "balanced",
) -> None:
    """Check a pair of Megatron token files, and show each rank's shard of their batches."""
    with one_line_errors():
        file = TokenFile(prefix)
        count = int(file.lengths.sum(dtype=np.int64))
        say(
            [
                f"{file.prefix}: {count:,} tokens of {file.dtype.name} in "
                f"{len(file):,} sequences and {max(len(file.documents) - 1, 0):,} documents"
            ]
        )
        if seq_length is None:
            if (mesh, layout, shuffle, num_samples, start, split) != (
                "1",
                None,
                None,
                None,
                0,
                "1",
            ):
                raise InputError("those options are for batches; add --seq-length")
            return
        if start < 0 or steps < 1 or abs(steps * seq_length * batch_size) > _MOST_TOKENS:
            raise InputError(
                f"use a --start of 0 or more, and 1 or more --steps of up to "
                f"{_MOST_TOKENS:,} tokens in all"
            )
        if shuffle is not None and num_samples is None:
            raise InputError("a shuffled order depends on the number of samples; add --num-samples")
        loader = TokenLoader(
            prefix,
            seq_length,
            (start + steps) * batch_size if num_samples is None else num_samples,
            batch_size,
            dtype="f64" if file.dtype.kind == "f" else "i64",
            shuffle=shuffle is not None,
            seed=shuffle or 0,
            split_sizes=[parse_integer(size) for size in split.split(",")],
            split_index=split_index,
            rounding=cast(Rounding, rounding.strip().lower()),
            mesh=mesh,
            layout=layout,
            rule=rule.strip().lower(),
            start=start,
        )
        if num_samples is not None and start == num_samples // batch_size:
            raise InputError(f"the samples end before step {start}; use a smaller --start")
        for step, shards in enumerate(islice(loader, steps), start):
            for rank, shard in zip(sorted(Mesh.parse(mesh).ranks), shards, strict=True):
                rows = (f"  {' '.join(map(str, row))}" for row in shard.tolist())
                say([f"step {step}, rank {rank}:", *rows])
