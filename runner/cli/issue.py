"""The command `issue`."""

from collections import defaultdict
from collections.abc import Iterator

from sbpcheck.backends.registry import DEFAULT, CannotRunError
from sbpcheck.cli import options
from sbpcheck.cli.repro import OneMode, ScriptTimeout, most_telling, scripting
from sbpcheck.oracle import InputError
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.oracle.judge.verdict import Status, is_failure
from sbpcheck.ranks.session import Session
from sbpcheck.ranks.time_limits import DEFAULT_TIMEOUT
from sbpcheck.reports.bug_report import bug_report
from sbpcheck.reports.results import CaseResult
from sbpcheck.reports.terminal import say
from sbpcheck.repro.reproducing import Effort, reproduce
from sbpcheck.selection.cases import one_case
from sbpcheck.triage.diagnosis import findings
from sbpcheck.triage.shrinking import shrink

_VERBS: dict[str, str] = {Status.PASS: "is right", Status.UNSUPPORTED: "is refused"}


def issue(
    case: options.OneId,
    backend: options.Backend = DEFAULT,
    mode: OneMode = None,
    seconds: options.Seconds = 120,
    timeout: ScriptTimeout = None,
    imports: options.Imports = None,
) -> None:
    """Print a bug report in Markdown, with the smallest case and its script. It sends nothing.

    Exit codes: 0 printed, 2 bad input or a case that does not fail, 3 no script shows the fault.
    """
    options.check_seconds(seconds)
    parsed = one_case(case)
    with scripting(case, backend, mode, timeout, imports) as session:
        result = most_telling(session, parsed)
        if not is_failure(result.status):
            error = CannotRunError if result.status == Status.NOT_RUN else InputError
            reason = f" ({result.reason})" * bool(result.reason)
            raise error(f"there is nothing to report, as the case is {result.status}{reason}")
        if not (shrunk := shrink(session, result, seconds)):
            raise CannotRunError(f"it was {result.status} once, and not again on fresh ranks")
        smallest = shrunk.smallest
        made = reproduce(session, smallest, Effort(timeout or DEFAULT_TIMEOUT, 0, fresh=True))
        conditions = [*shrunk.conditions, *findings(session, smallest), *_modes(session, smallest)]
    say(bug_report(made, conditions, smallest.id).splitlines())


def _modes(session: Session, failure: CaseResult) -> Iterator[str]:
    """What the same case does in the other modes that it runs in by default."""
    case, by_status = parse_id(failure.id), defaultdict(list)
    for mode in session.modes_of(case):
        if mode != failure.mode:
            by_status[session.run(case, mode).status].append(mode)
    for status, modes in by_status.items():
        verb = "does the same" if status == failure.status else _VERBS.get(status, f"is {status}")
        yield f"{verb} in the mode{'s' * (len(modes) > 1)} {', '.join(modes)}"
