"""What stands behind the pytest items: the same selection and session as on the command line."""

from collections import Counter

import pytest

from sbpcheck.backends.registry import CannotRunError
from sbpcheck.diagnosis import group_failures
from sbpcheck.oracle import InputError
from sbpcheck.oracle.case import Case
from sbpcheck.oracle.ids import case_id
from sbpcheck.oracle.verdict import Status, is_failure
from sbpcheck.reports.results import exit_code
from sbpcheck.reports.text import failure_lines, printable
from sbpcheck.run import schedule
from sbpcheck.selection import Selection, split_names
from sbpcheck.session import DEFAULT_TIMEOUT, Session


class Items:
    """The selected cases and their backend; or the `problem` that leaves none."""

    def __init__(self, config: pytest.Config) -> None:
        self.work: list[tuple[Case, str]] = []
        self.names: list[str] = []
        self.problem: BaseException | None = None
        self._statuses: Counter[str] = Counter()
        try:
            self._open(config)
        except InputError as error:
            self.problem = pytest.exit.Exception(f"sbpcheck: {error}", returncode=2)
        except CannotRunError as error:
            self.problem = pytest.exit.Exception(f"sbpcheck: {error}", returncode=3)

    def check(self, case: Case, mode: str) -> None:
        result = self._session.run(case, mode)
        self._statuses[result.status] += 1
        if is_failure(result.status):
            (group,) = group_failures(self._session, [result])
            lines = failure_lines(result, group, show_mode=len(self._session.modes) > 1)
            pytest.fail("\n".join(map(printable, lines)), pytrace=False)
        if result.status != Status.PASS:
            pytest.skip(printable(f"{result.status}: {result.reason}"))

    def exit_code(self) -> int:
        """Skipped items look green to pytest, even when nothing at all was judged."""
        return exit_code(self._statuses) if self._statuses else 0

    def _open(self, config: pytest.Config) -> None:
        option = config.option
        selection = Selection(
            option.sbp_case,
            option.sbp_cases,
            option.sbp_suite,
            option.sbp_mesh,
            option.sbp_tag,
            option.sbp_level,
        )
        cases = selection.cases()
        timeout = DEFAULT_TIMEOUT if option.sbp_timeout is None else option.sbp_timeout
        modes = split_names(option.sbp_mode)
        self._session = session = Session(option.sbp_backend, option.sbp_device, modes, timeout)
        config.add_cleanup(session.close)
        self.work = schedule(cases, session.modes)
        self.names = [
            case_id(case) + (f"-{mode}" if len(session.modes) > 1 else "")
            for case, mode in self.work
        ]
