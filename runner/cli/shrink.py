"""The command `shrink`."""

from collections.abc import Iterator

from sbpcheck.backends.registry import DEFAULT, CannotRunError
from sbpcheck.cli import options
from sbpcheck.cli.exits import one_line_errors, stop_on_signals
from sbpcheck.oracle import InputError
from sbpcheck.oracle.judge.verdict import Status, is_failure
from sbpcheck.ranks.session import Session
from sbpcheck.reports.groups import group_failures
from sbpcheck.reports.results import BackendInfo
from sbpcheck.reports.terminal import say
from sbpcheck.reports.text import failure_lines
from sbpcheck.selection.cases import one_case, split_names
from sbpcheck.triage.shrinking import Shrunk, shrink


def shrink_case(
    case: options.OneId,
    backend: options.Backend = DEFAULT,
    seconds: options.Seconds = 300,
    mode: options.Modes = None,
    device: options.DeviceName = "cpu",
    share_gpus: options.ShareGpus = False,
    timeout: options.Timeout = 10,
    imports: options.Imports = None,
) -> None:
    """Find the simplest case that fails as this one does. The last line is its id.

    Exit codes: 0 it is shrunk, 2 bad usage or input, or it does not fail, 3 could not run.
    """
    stop_on_signals()
    with one_line_errors():
        options.check_seconds(seconds)
        parsed = one_case(case)
        modes, extras = split_names(mode or []), options.extras(imports, [case])
        with Session(backend, device, modes, timeout, share_gpus, extras=extras) as session:
            results = []
            for each in session.modes_of(parsed):
                results.append(result := session.run(parsed, each))
                if is_failure(result.status):
                    break
            else:
                said = "; ".join(f"{r.status} in {r.mode}" for r in results)
                error = CannotRunError if result.status == Status.NOT_RUN else InputError
                raise error(
                    f"only a failure shrinks, and this is {said}: {result.reason or 'right'}"
                )
            if not (shrunk := shrink(session, result, seconds)):
                raise CannotRunError(f"it was {result.status} once, and not again on fresh ranks")
            say([*shrunk_lines(shrunk, session.backend), shrunk.smallest.id])


def shrunk_lines(shrunk: Shrunk, backend: BackendInfo) -> Iterator[str]:
    case = shrunk.smallest
    (group,) = group_failures([case], backend)
    group.conditions = shrunk.conditions
    group.findings = ["time ran out, so it may shrink further"] * (not shrunk.finished)
    return failure_lines(case, group, backend)
