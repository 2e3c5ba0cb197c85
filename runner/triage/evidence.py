"""What a report needs of each group of failures, and can get from nothing but the results."""

from collections.abc import Mapping, Sequence

from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.ranks.session import Session
from sbpcheck.reports.groups import to_reproduce
from sbpcheck.reports.results import CaseResult, FailureGroup

MOST_EXCERPTS = 2000  # of a run's cases, besides the smallest of each group
_MOST_GROUPS = 300
_SCRIPT_ELEMENTS = 4096  # A script holds its data.


def add_evidence(
    session: Session, groups: Sequence[FailureGroup], cases: Mapping[tuple[str, str], CaseResult]
) -> None:
    """Give each group its script, and its smallest case an excerpt if that was dropped."""
    scripted = []
    for group in groups[:_MOST_GROUPS]:
        first = cases[group.key]
        if first.excerpt is None and first.aspect == "values":
            first.excerpt = session.check(parse_id(first.id), first.mode).excerpt
        name = to_reproduce(first)
        if (
            group.repro
            and (case := parse_id(name)).script_graph()
            and case.elements <= _SCRIPT_ELEMENTS
        ):
            scripted.append((group, name))
    if scripted:
        scripts = session.ranks.scripts([(name, group.mode) for group, name in scripted])
        for (group, _), script in zip(scripted, scripts, strict=False):
            group.script = script
