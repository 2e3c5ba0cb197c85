"""The scripts of a check's failures: the user's own call, narrowed to the smallest case of each."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from sbpcheck.backends.checking import Checking
from sbpcheck.backends.scripts.checks import check_script
from sbpcheck.backends.scripts.protocol import Scripted
from sbpcheck.backends.user_calls import UserCall
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.oracle.demos.descriptions import CheckDemo, NoScriptError
from sbpcheck.oracle.judge.feed import Feed
from sbpcheck.reports.bug_report import bug_report
from sbpcheck.reports.groups import failing_part
from sbpcheck.reports.results import Results
from sbpcheck.repro.formatting import formatted
from sbpcheck.repro.reproducing import as_repro, verdict_in
from sbpcheck.repro.wording import got_and_expected, title_of


def as_written(checker: Callable[..., Any], /, *args: Any, **options: Any) -> "partial[Any]":
    """Without the options that are at their defaults."""
    declared = inspect.signature(checker).parameters
    return partial(
        checker, *args, **{k: x for k, x in options.items() if x is not declared[k].default}
    )


def with_scripts(
    results: Results, adapter: Checking, call: UserCall, written: "partial[Any]"
) -> Results:
    cases, rule = {case.key: case for case in results.cases}, results.backend.split_rule
    for group in results.groups:
        group.repro = group.issue = ""  # No command knows a check that is not registered.
        verdict = verdict_in(first := cases[group.key])
        demo = parse_id(failing_part(first)).demo(Feed([], [], rule), verdict)
        assert isinstance(demo, CheckDemo)
        assert isinstance(adapter, Scripted)
        try:
            script = check_script(adapter, demo, written, call, group.mode, is_registered=False)
        except NoScriptError as error:
            group.no_script = str(error)
            continue
        group.title = title_of(script, verdict, first.tags)
        group.script = formatted(script, group.title) or ""
        difference = got_and_expected(verdict, None, rule)
        repro = as_repro(script, group.title, group.script, difference, adapter.terms)
        group.report = bug_report(repro, group.conditions, group.id)
    return results
