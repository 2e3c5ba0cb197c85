"""What stands behind the pytest items: the same selection and session as on the command line."""

import pytest

from sbpcheck.backends.registry import DEFAULT
from sbpcheck.gate.expectations import Gate
from sbpcheck.gate.reading import chosen_expectations
from sbpcheck.oracle.cases.case import Case
from sbpcheck.pytest_plugin.problems import end_unless_passed, problem_of
from sbpcheck.ranks.session import Session
from sbpcheck.ranks.user_code import Extras
from sbpcheck.reports.groups import group_failures
from sbpcheck.reports.results import CaseResult, FailureGroup
from sbpcheck.reports.text import failure_lines, printable
from sbpcheck.run.order import schedule
from sbpcheck.selection.cases import Selection, named_call_suites, split_names


class Items:
    """The selected cases and their backend; or the `problem` that leaves none."""

    def __init__(self, config: pytest.Config) -> None:
        self.work: list[tuple[Case, str]] = []
        self.names: list[str] = []
        self.results: list[CaseResult] = []
        self.problem = problem_of(lambda: self._open(config))

    def check(self, case: Case, mode: str) -> None:
        result, backend = self._session.run(case, mode), self._session.backend
        self._gate.mark(result)
        self.results.append(result)
        if result.surprise:
            (group,) = group_failures([result], backend) or [FailureGroup(*result.key, count=1)]
            lines = failure_lines(result, group, backend)
            pytest.fail("\n".join(map(printable, lines)), pytrace=False)
        end_unless_passed(result.status, result.reason, result.expected)

    def _open(self, config: pytest.Config) -> None:
        option = config.option
        backend = DEFAULT if option.sbp_backend is None else option.sbp_backend
        modes = split_names(option.sbp_mode)
        extras = Extras(suites=named_call_suites(option.sbp_case, option.sbp_suite))
        self._session = session = Session(
            backend,
            option.sbp_device,
            modes,
            option.sbp_timeout,
            option.sbp_share_gpus,
            extras=extras,
        )
        config.add_cleanup(session.close)
        selection = Selection(
            option.sbp_case,
            option.sbp_cases,
            option.sbp_suite,
            option.sbp_mesh,
            option.sbp_tag,
            option.sbp_level,
            max_ranks=option.sbp_max_ranks,
            session=session,
        )
        cases = selection.cases()
        _, expectations = chosen_expectations(
            option.sbp_expect,
            backend,
            lambda: session.backend.version,
            {case.suite for case in cases},
        )
        self._gate = Gate(expectations, session.backend)
        session.known_failures = self._gate
        self.work = schedule(cases, session)
        self.names = [
            case.id + (f"-{mode}" if len(session.modes) > 1 else "") for case, mode in self.work
        ]
