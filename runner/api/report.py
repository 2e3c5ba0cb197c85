"""What a check returns."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from sbpcheck.oracle.judge.verdict import Status, is_failure
from sbpcheck.reports.folder import Folder
from sbpcheck.reports.results import CaseResult, Results
from sbpcheck.reports.text import (
    backend_line,
    caveat_lines,
    count_line,
    finding_lines,
    printable,
    reason_lines,
)


class Report:
    """Each result has `id`, `mode`, `status`, `reason`, `details` and `where`."""

    def __init__(self, run: Results) -> None:
        self._run = run

    @property
    def results(self) -> list[CaseResult]:
        return list(self._run.cases)

    @property
    def failures(self) -> list[CaseResult]:
        return [case for case in self._run.cases if is_failure(case.status)]

    @property
    def ok(self) -> bool:
        """Whether something passed, and every other result is `unsupported`."""
        return {case.status for case in self._run.cases} - {Status.UNSUPPORTED.value} == {"pass"}

    def save(self, folder: str | os.PathLike[str]) -> None:
        """As a run's folder, which `expect`, `diff` and `report` take."""
        with closing(Folder(Path(folder))) as written:
            written.begin(self._run)
            written.finish(self._run)

    def checked(self, raise_exception: bool) -> "Report":
        """Internal."""
        __tracebackhide__ = True  # for pytest
        if raise_exception and not self.ok:
            error = AssertionError(self)
            vars(error)["report"] = self
            raise error
        return self

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return "\n".join(map(printable, self._lines()))

    __repr__ = __str__  # for a notebook

    def _lines(self) -> Iterator[str]:
        run = self._run
        yield from finding_lines(run)
        yield from reason_lines(run)
        yield from caveat_lines(run)
        counts = count_line(Counter(case.status for case in run.cases))
        verdict = "ok" if self.ok else "fails" if self.failures else "undecided"
        yield f"{verdict} on {backend_line(run.backend)}: {counts} in {run.seconds:.1f} s"
