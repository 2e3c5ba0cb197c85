"""The command `list`."""

from contextlib import ExitStack

from sbpcheck.backends.registry import DEFAULT, locate
from sbpcheck.cli import options
from sbpcheck.cli.exits import one_line_errors
from sbpcheck.ranks.session import Session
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
    backend: options.Backend = DEFAULT,
    imports: options.Imports = None,
) -> None:
    """Print the canonical ids of the selected cases, one a line.

    The backend is loaded only for `--import`, and for the suites that it brings.
    """
    asked = patterns or (), cases or (), suite or (), mesh or (), tag or ()
    with one_line_errors(), ExitStack() as stack:
        locate(backend)
        extras, session = options.extras(imports, patterns or (), suite or ()), None
        if extras.imports or extras.suites:
            session = stack.enter_context(Session(backend, extras=extras))
            session.wait_until_loaded()
        say(Selection(*asked, level, seed, max_ranks, session).ids())
