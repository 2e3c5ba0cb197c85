"""The script that a run stores for a group."""

import pytest
from folders import PLANTED

from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.ranks.session import Session
from sbpcheck.reports.bug_report import Repro
from sbpcheck.reports.groups import group_failures
from sbpcheck.repro.reproducing import NotShownError
from sbpcheck.triage import evidence

LARGE, SMALLEST = "cast/4/f32:9x2:S0/to=B", "cast/2/f32:3:S0/to=B"


@pytest.mark.parametrize(
    ("shrinks", "script", "no_script"), [(True, SMALLEST, ""), (False, "", "it ends otherwise")]
)
def test_a_case_that_no_script_shows_is_shrunk(monkeypatch, shrinks, script, no_script):
    def reproduce(session, result, effort):
        if result.id == LARGE:
            raise NotShownError("it ends otherwise")
        return Repro("a title", result.id, [], "a mesh", [], [], {})

    monkeypatch.syspath_prepend(PLANTED)
    monkeypatch.setattr(evidence, "reproduce", reproduce)
    with Session("conditional:Uneven") as session:
        first = session.run(parse_id(LARGE), session.modes[0])
        (group,) = group_failures([first], session.backend)
        evidence.add_evidence(session, group, first, shrinks)
    assert (group.script, group.no_script) == (script, no_script)
    assert (f"as the case `{SMALLEST}`" in group.report) == shrinks
