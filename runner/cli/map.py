"""The command `map`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from sbpcheck.cli import options
from sbpcheck.cli.exits import one_line_errors
from sbpcheck.cli.plan_files import (
    DEFAULT_PROGRAM,
    errors_in,
    is_file,
    json_lines,
    plan_of,
    read_json,
)
from sbpcheck.oracle import InputError
from sbpcheck.oracle.plans.mapping.cluster import ClusterFile, cluster_of
from sbpcheck.oracle.plans.mapping.mappings import (
    Share,
    assignment_of,
    best_assignment,
    check_room,
    mapping_of,
    seconds,
)
from sbpcheck.oracle.plans.mapping.weights import weights_of
from sbpcheck.reports.files import replace_file
from sbpcheck.reports.terminal import say


def map_ranks(
    cluster: Annotated[Path, typer.Argument(metavar="CLUSTER.json", help="Machines and links.")],
    program: Annotated[
        str, typer.Option(metavar="ID|FILE", help="What plan takes, or what plan --json prints.")
    ] = DEFAULT_PROGRAM,
    mapping: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Check and price this mapping instead.")
    ] = None,
    rule: options.Rule = "balanced",
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the mapping here, not to stdout.")
    ] = None,
) -> None:
    """Put a program's ranks on a cluster's GPUs at the least cost, and print that mapping."""
    with one_line_errors():
        if mapping and out:
            raise InputError("--mapping is only checked, so there is nothing for --out; drop one")
        if (
            out
            and is_file(out)
            and any(is_file(p) and p.samefile(out) for p in (cluster, Path(program)))
        ):
            raise InputError(f"--out would overwrite the input {out}; name another file")
        file = read_json(cluster, ClusterFile, None)
        with errors_in(cluster):
            machines = cluster_of(file)
        made = plan_of(program, rule, stored=True)
        ranks = made.world_size or 1 + max(
            (r for c in made.collectives for r in c.ranks), default=-1
        )
        with errors_in(program):
            weights = weights_of(made.collectives, ranks)
        check_room(machines, ranks)
        lines = []
        if mapping:
            shares = read_json(mapping, dict[str, Share], None)
            with errors_in(mapping):
                own = assignment_of(machines, shares, ranks)
            lines.append(f"the mapping is valid, and costs {seconds(machines, weights, own):.6g} s")
        found = best_assignment(machines, weights)
        how = "the least cost" if found.proven else "the least cost found, with no proof,"
        least = seconds(machines, weights, found.assignment)
        lines.append(f"{how} for {ranks} ranks is {least:.6g} s")
        lines.append(f"ranks in order cost {seconds(machines, weights, range(ranks)):.6g} s")
        text = json_lines(mapping_of(machines, found.assignment))
        if out:
            _write(out, text)
        if mapping or out:
            say(lines)
        else:  # Standard output is the mapping alone.
            say(text)
            print(*lines, sep="\n", file=sys.stderr)


def _write(path: Path, lines: list[str]) -> None:
    try:
        replace_file(path, "\n".join([*lines, ""]).encode())
    except (OSError, ValueError) as error:
        raise InputError(f"cannot write {path}: {error}; name another file") from None
