"""The command `repro`."""

import os
import sys
from typing import Annotated

import typer

from sbpcheck.backends.registry import DEFAULT, CannotRunError, load
from sbpcheck.backends.scripting import Scripted
from sbpcheck.cli import options
from sbpcheck.cli.exits import one_line_errors
from sbpcheck.oracle.calls.one_device import NoBaselineError
from sbpcheck.oracle.cases.case import Case
from sbpcheck.oracle.judge.verdict import Status, is_failure
from sbpcheck.oracle.tensors.splits import IndivisibleError
from sbpcheck.ranks.session import Session, find_mode
from sbpcheck.ranks.time_limits import DEFAULT_TIMEOUT, check_timeout
from sbpcheck.ranks.user_code import import_modules
from sbpcheck.reports.groups import failing_part
from sbpcheck.reports.results import CaseResult
from sbpcheck.reports.terminal import say
from sbpcheck.repro.calls import reproduce_call, rerun_script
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
    imports: options.Imports = None,
) -> None:
    """Print a script that runs a case with the framework and numpy alone.

    The script exits with 1 if the case fails, and with 0 if it does not.
    """
    with one_line_errors():
        parsed = one_case(case)
        check_timeout(timeout)
        sys.path.append(os.getcwd())  # for module:Class
        extras = options.extras(imports, [case])
        if parsed.runs_unknown_code:
            with Session(
                backend, modes=[mode] if mode else [], timeout=timeout, extras=extras
            ) as session:
                say(_script_of_call(backend, session, parsed).splitlines())
            return
        import_modules(extras.imports)
        adapter = load(backend)
        modes = [find_mode(mode, adapter.name, adapter.modes)] if mode else adapter.default_modes
        chosen = modes[0] if modes else adapter.modes[0]
        if len(modes) > 1 and isinstance(adapter, Scripted):
            with Session(backend, timeout=timeout, extras=extras) as session:
                result = min((session.run(parsed, each) for each in modes), key=_dullness)
            parsed, chosen = one_case(failing_part(result)), result.mode
        say(reproduce(adapter, parsed, chosen, timeout).splitlines())


def _script_of_call(backend: str, session: Session, case: Case) -> str:
    """Its data comes from a run on one device. A user's check has sbpcheck run it."""
    result = min((session.run(case, each) for each in session.modes_of(case)), key=_dullness)
    case = one_case(failing_part(result))
    try:
        feed = session.feed(case)
    except (NoBaselineError, IndivisibleError) as error:
        raise CannotRunError(f"there is no script, as the case does not run: {error}") from None
    if not case.has_script:
        return rerun_script(case, result.mode, backend, session.extras.imports)
    return reproduce_call(load(backend), case, result.mode, feed)


def _dullness(result: CaseResult) -> tuple[bool, bool, bool]:
    status = result.status
    return status != Status.WRONG, not is_failure(status), status != Status.PASS
