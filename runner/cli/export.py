"""The command `export`."""

from pathlib import Path
from typing import Annotated

import typer

from sbpcheck.cli import options
from sbpcheck.cli.output import writing_to
from sbpcheck.oracle import InputError
from sbpcheck.oracle.tensors.splits import check_rule
from sbpcheck.reports.terminal import say
from sbpcheck.selection.cases import Selection, is_glob, named_call_suites, one_case


def export(
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the cases and their inputs.")],
    patterns: options.Patterns = None,
    suite: options.Suites = None,
    mesh: options.Meshes = None,
    tag: options.Tags = None,
    level: options.LevelName = "standard",
    cases: options.Files = None,
    seed: options.Seed = 0,
    max_ranks: options.MaxRanks = None,
    rule: options.Rule = "balanced",
) -> None:
    """Write cases as JSON and safetensors, for a runtime that has no Python. See also `judge`.

    Exit codes: 0 written, 2 bad usage or input, 3 no room.
    """
    from sbpcheck.exchange import exporting, formats  # Only these two commands need safetensors.

    check_rule(rule := rule.strip().lower())
    for named in named_call_suites(patterns or (), suite or ()):
        raise InputError(f"the suite {named} needs a framework, and cannot be exported; drop it")
    asked = patterns or (), cases or (), suite or (), mesh or (), tag or ()
    selection = Selection(*asked, level, seed, max_ranks)
    for case in (one_case(text) for _, text in selection.asked() if not is_glob(text)):
        if reason := exporting.obstacle(case, rule):
            raise InputError(f"{case.id} cannot be exported: {reason}; drop it")
    with writing_to(out, "export again"):
        count, left_out = exporting.export(selection.stream(), rule, out)
    notes = [f"left out {number}: {reason}" for reason, number in left_out.items()]
    say([*notes, f"{count} case{'s' * (count != 1)} in {out / formats.CASES}"])
