"""The commands that show one case: `explain` and `repro`."""

import os
import sys
from typing import Annotated

import typer

from sbpcheck.backends.registry import DEFAULT, load
from sbpcheck.cli import options
from sbpcheck.cli.exits import one_line_errors
from sbpcheck.explaining import explain
from sbpcheck.oracle.splits import check_rule
from sbpcheck.reports.terminal import say
from sbpcheck.reproducing import reproduce
from sbpcheck.selection import one_case
from sbpcheck.session import DEFAULT_TIMEOUT, check_timeout, find_mode


def explain_case(
    case: options.OneId,
    rule: Annotated[
        str, typer.Option(metavar="NAME", help="The split rule: balanced, chunk or even.")
    ] = "balanced",
) -> None:
    """Draw who holds what before and after, the right result, and the least communication."""
    with one_line_errors():
        check_rule(rule := rule.strip().lower())
        say(list(explain(one_case(case), rule)))


def repro(
    case: options.OneId,
    backend: options.Backend = DEFAULT,
    mode: Annotated[
        str | None, typer.Option(metavar="NAME", help="By default, the backend's first.")
    ] = None,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="How long the script waits for its ranks.")
    ] = DEFAULT_TIMEOUT,
) -> None:
    """Print a script that runs a case with the framework and numpy alone.

    The script exits with 1 if the case fails, and with 0 if it does not.
    """
    with one_line_errors():
        parsed = one_case(case)
        check_timeout(timeout)
        sys.path.append(os.getcwd())  # for module:Class
        adapter = load(backend)
        chosen = find_mode(mode, adapter.name, adapter.modes) if mode else adapter.modes[0]
        say(reproduce(adapter, parsed, chosen, timeout).splitlines())
