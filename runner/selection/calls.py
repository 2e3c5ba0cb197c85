"""The cases of the suites that a backend brings, which only that backend can list."""

import re
from itertools import groupby

from sbpcheck.oracle.cases.case import Case
from sbpcheck.ranks.session import Session
from sbpcheck.suites.axes import Level
from sbpcheck.suites.calls import cases_of


def listed_calls(session: Session, suite: str, glob: str, level: Level) -> list[Case]:
    """Some that `glob` cannot match are left out, which is quicker."""
    own = re.match(rf"(?i){suite}/([^*?/]*)(/?)", glob)
    names = own[1] + "*" * (not own[2]) if own else "*"
    baselines, rule = session.baselines, session.backend.split_rule
    by_name = groupby(baselines.signatures(suite, names), key=lambda each: each.call.name)
    return [case for _, signatures in by_name for case in cases_of(list(signatures), level, rule)]


def has_registered(session: Session | None) -> bool:
    """Whether `--import` may have brought checks that this backend runs."""
    return bool(session and session.extras.imports and session.ranks.backend.call_modes)
