"""What a report needs of each group of failures, and can get from nothing but the results."""

from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.oracle.demos.descriptions import NoScriptError
from sbpcheck.ranks.exceptions import location, summary
from sbpcheck.ranks.session import Session
from sbpcheck.reports.bug_report import bug_report
from sbpcheck.reports.results import CaseResult, FailureGroup
from sbpcheck.repro.reproducing import Effort, NotShownError, reproduce
from sbpcheck.triage.shrinking import shrink

MOST_EXCERPTS = 2000  # of a run's cases, besides the smallest of each group
_SCRIPT_TIMEOUT, _SHRINK_SECONDS, _RESCUE_SECONDS = 10, 3, 5
_LONGEST_SCRIPT = 40_000  # characters


def add_evidence(session: Session, group: FailureGroup, first: CaseResult, shrinks: bool) -> None:
    """Give it its script and its report, and its first case an excerpt if that was dropped."""
    if first.excerpt is None and first.aspect == "values":
        first.excerpt = session.check(parse_id(first.id), first.mode).excerpt
    try:
        _add_script(session, group, first, shrinks)
    except NoScriptError as error:
        group.no_script = str(error)
    except (ArithmeticError, AssertionError, LookupError, TypeError, ValueError) as error:
        # A run's verdicts are worth more than one script.
        group.no_script = f"writing it failed with {summary(error)} ({location(error)})"


def _add_script(session: Session, group: FailureGroup, first: CaseResult, shrinks: bool) -> None:
    if group.rerun not in ("", "repeats"):
        raise NoScriptError(f"it is {group.rerun}, so no script of one case shows it")
    if group.repro and group.smallest not in ("", first.id):
        first = session.run(parse_id(group.smallest), first.mode)
    seconds = _SHRINK_SECONDS * (shrinks and not group.smallest)
    effort = Effort(_SCRIPT_TIMEOUT, seconds, _LONGEST_SCRIPT)
    try:
        repro = reproduce(session, first, effort)
    except NotShownError:
        # A case with two faults may end by either, and a smaller one may have only this one.
        shrunk = shrink(session, first, _RESCUE_SECONDS) if seconds else None
        if not shrunk or shrunk.smallest.id == first.id:
            raise
        first = shrunk.smallest
        repro = reproduce(session, first, effort)
    group.title, group.script = repro.title, repro.script
    group.report = bug_report(repro, [*group.conditions, *group.findings], first.id)
