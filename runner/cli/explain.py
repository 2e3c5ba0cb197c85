"""The command `explain`."""

from functools import partial

from sbpcheck.cli import options
from sbpcheck.cli.exits import one_line_errors
from sbpcheck.fixtures.feeds import make_feed
from sbpcheck.oracle.tensors.splits import check_rule
from sbpcheck.reports.terminal import say
from sbpcheck.selection.cases import one_case


def explain_case(
    case: options.OneId,
    rule: options.Rule = "balanced",
) -> None:
    """Draw who holds what before and after, the right result, and the least communication."""
    with one_line_errors():
        check_rule(rule := rule.strip().lower())
        parsed = one_case(case)
        say(list(parsed.explain(rule, partial(make_feed, parsed, rule))))
