"""The command `repro`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from sbpcheck.backends.registry import DEFAULT, CannotRunError
from sbpcheck.cli import options
from sbpcheck.cli.exits import stop_on_signals
from sbpcheck.oracle.cases.case import Case
from sbpcheck.oracle.demos.descriptions import NoScriptError
from sbpcheck.oracle.judge.verdict import Status, is_failure
from sbpcheck.ranks.session import Session
from sbpcheck.ranks.time_limits import DEFAULT_TIMEOUT
from sbpcheck.reports.results import CaseResult
from sbpcheck.reports.terminal import say
from sbpcheck.repro.reproducing import Effort, reproduce
from sbpcheck.selection.cases import one_case

OneMode = Annotated[
    str | None, typer.Option(metavar="NAME", help="By default, one in which the case fails.")
]
ScriptTimeout = Annotated[
    float | None,
    typer.Option(
        metavar="SECONDS", help=f"When a case or its script hangs. By default, {DEFAULT_TIMEOUT:g}."
    ),
]
_SHRINK_SECONDS = 120


def repro(
    case: options.OneId,
    backend: options.Backend = DEFAULT,
    mode: OneMode = None,
    timeout: ScriptTimeout = None,
    imports: options.Imports = None,
) -> None:
    """Print a script that runs a case with its framework alone.

    The script exits with 1 if the case fails, and with 0 if it does not.
    """
    parsed = one_case(case)
    with scripting(case, backend, mode, timeout, imports) as session:
        result = most_telling(session, parsed)
        made = reproduce(session, result, Effort(timeout or DEFAULT_TIMEOUT, _SHRINK_SECONDS))
    say(made.script.splitlines())


@contextmanager
def scripting(
    case: str, backend: str, mode: str | None, timeout: float | None, imports: list[str] | None
) -> Iterator[Session]:
    """A session whose backend writes scripts."""
    stop_on_signals()
    extras = options.extras(imports, [case])
    with Session(backend, modes=[mode] if mode else [], timeout=timeout, extras=extras) as session:
        session.wait_until_loaded()
        if not session.backend.writes_scripts:
            raise CannotRunError(
                f"backend {session.backend.name} writes no scripts; use `sbpcheck explain`"
            )
        try:
            yield session
        except NoScriptError as error:
            raise CannotRunError(f"there is no script for this case: {error}") from None


def most_telling(session: Session, case: Case) -> CaseResult:
    """Its result in the mode in which it is wrong; or else fails, or else passes."""
    results = []
    for mode in session.modes_of(case):
        results.append(session.run(case, mode))
        if results[-1].status in (Status.WRONG, Status.HANG):
            return results[-1]
    return min(results, key=lambda x: (not is_failure(x.status), x.status != Status.PASS))
