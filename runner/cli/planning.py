"""The commands that need no backend and no data: `plan` and `map`."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from sbpcheck.cli import options
from sbpcheck.cli.exits import one_line_errors
from sbpcheck.oracle import InputError
from sbpcheck.oracle.mapping.cluster import ClusterFile, cluster_of
from sbpcheck.oracle.mapping.mappings import (
    Share,
    best_seats,
    check_room,
    mapping_of,
    seats_of,
    seconds,
)
from sbpcheck.oracle.mapping.weights import weights_of
from sbpcheck.oracle.planning.plans import plan_file, plan_id
from sbpcheck.oracle.planning.sketches import SketchFile
from sbpcheck.oracle.splits import check_rule
from sbpcheck.reports.files import decode_json, read_text, replace_file
from sbpcheck.reports.plans import FORMAT, PlanFile, plan_file_of, plan_lines
from sbpcheck.reports.terminal import say

_DEFAULT_PROGRAM = "train/mlp"
_SEE = "see docs/plans.md"


def plan(
    program: Annotated[
        str,
        typer.Argument(metavar="[ID|FILE]", help="An id, with ? for open layouts; or a sketch."),
    ] = _DEFAULT_PROGRAM,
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
        made = _plan_of(program, rule, stored=False)
        for asked in (each for each in rank or () if each not in made.bytes_sent):
            raise InputError(f"the program has no rank {asked}; use one of its meshes")
        say(_json_lines(made) if json else plan_lines(made, rank or [*made.bytes_sent]))


def map_ranks(
    cluster: Annotated[Path, typer.Argument(metavar="CLUSTER.json", help="Machines and links.")],
    program: Annotated[
        str, typer.Option(metavar="ID|FILE", help="What plan takes, or what plan --json prints.")
    ] = _DEFAULT_PROGRAM,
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
            and _is_file(out)
            and any(_is_file(p) and p.samefile(out) for p in (cluster, Path(program)))
        ):
            raise InputError(f"--out would overwrite the input {out}; name another file")
        file = _read(cluster, ClusterFile, None)
        with _in(cluster):
            machines = cluster_of(file)
        made = _plan_of(program, rule, stored=True)
        ranks = made.world_size or 1 + max(
            (r for c in made.collectives for r in c.ranks), default=-1
        )
        with _in(program):
            weights = weights_of(made.collectives, ranks)
        check_room(machines, ranks)
        lines = []
        if mapping:
            shares = _read(mapping, dict[str, Share], None)
            with _in(mapping):
                own = seats_of(machines, shares, ranks)
            lines.append(f"the mapping is valid, and costs {seconds(machines, weights, own):.6g} s")
        found = best_seats(machines, weights)
        how = "the least cost" if found.proven else "the least cost found, with no proof,"
        lines.append(f"{how} for {ranks} ranks is {seconds(machines, weights, found.seats):.6g} s")
        lines.append(f"ranks in order cost {seconds(machines, weights, range(ranks)):.6g} s")
        text = _json_lines(mapping_of(machines, found.seats))
        if out:
            _write(out, text)
        if mapping or out:
            say(lines)
        else:  # Standard output is the mapping alone.
            say(text)
            print(*lines, sep="\n", file=sys.stderr)


def _plan_of(program: str, rule: str, stored: bool) -> PlanFile:
    check_rule(rule := rule.strip().lower())
    path = Path(program)
    if "/" in program and not re.match(r"[./~]|.*\.json$", program, re.I) and not _is_file(path):
        return plan_file_of(plan_id(program.strip(), rule))
    if not _is_file(path):
        raise InputError(
            f"there is no file {program}; give one, or an id such as {_DEFAULT_PROGRAM}"
        )
    if stored and "collectives" in _read(path, dict[str, msgspec.Raw], FORMAT):
        made: PlanFile = _read(path, PlanFile, FORMAT)
        return made
    sketch = _read(path, SketchFile, FORMAT)
    with _in(path):
        return plan_file_of(plan_file(sketch, rule))


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # An id may be too long for a path.
        return False


def _read(path: Path, shape: Any, version: int | None) -> Any:
    return decode_json(path, read_text(path), shape, version, _SEE)


def _write(path: Path, lines: list[str]) -> None:
    try:
        replace_file(path, "\n".join([*lines, ""]).encode())
    except (OSError, ValueError) as error:
        raise InputError(f"cannot write {path}: {error}; name another file") from None


@contextmanager
def _in(source: object) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


def _json_lines(value: object) -> list[str]:
    """Indented, but with each list of numbers on one line."""
    text = msgspec.json.format(msgspec.json.encode(value), indent=1).decode()
    flat = re.sub(r"\[\n([\d\s,]+)\]", lambda found: f"[{' '.join(found[1].split())}]", text)
    return flat.split("\n")
