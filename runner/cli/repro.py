"""The command `repro`."""

import os
import sys
from typing import Annotated

import typer

from sbpcheck.backends.registry import DEFAULT, load
from sbpcheck.backends.scripting import Scripted
from sbpcheck.cli import options
from sbpcheck.cli.exits import one_line_errors
from sbpcheck.oracle.judge.verdict import Status, is_failure
from sbpcheck.ranks.session import DEFAULT_TIMEOUT, Session, check_timeout, find_mode
from sbpcheck.reports.groups import failing_part
from sbpcheck.reports.results import CaseResult
from sbpcheck.reports.terminal import say
from sbpcheck.repro.script import reproduce
from sbpcheck.selection.cases import one_case


def repro(
    case: options.OneId,
    backend: options.Backend = DEFAULT,
    mode: Annotated[
        str | None, typer.Option(metavar="NAME", help="By default, one in which the case fails.")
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
        modes = [find_mode(mode, adapter.name, adapter.modes)] if mode else adapter.default_modes
        chosen = modes[0] if modes else adapter.modes[0]
        if len(modes) > 1 and isinstance(adapter, Scripted):
            with Session(backend, timeout=timeout) as session:
                result = min((session.run(parsed, each) for each in modes), key=_dullness)
            parsed, chosen = one_case(failing_part(result)), result.mode
        say(reproduce(adapter, parsed, chosen, timeout).splitlines())


def _dullness(result: CaseResult) -> tuple[bool, bool, bool]:
    status = result.status
    return status != Status.WRONG, not is_failure(status), status != Status.PASS
