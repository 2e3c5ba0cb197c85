"""The command `list`."""

from sbpcheck.cli import options
from sbpcheck.cli.exits import one_line_errors
from sbpcheck.reports.terminal import say
from sbpcheck.selection.cases import Selection


def list_cases(
    patterns: options.Patterns = None,
    suite: options.Suites = None,
    mesh: options.Meshes = None,
    tag: options.Tags = None,
    level: options.LevelName = "standard",
    cases: options.Files = None,
    seed: options.Seed = 0,
    max_ranks: options.MaxRanks = None,
) -> None:
    """Print the canonical ids of the selected cases, one a line."""
    selection = Selection(
        patterns or (), cases or (), suite or (), mesh or (), tag or (), level, seed, max_ranks
    )
    with one_line_errors():
        say(selection.ids())
