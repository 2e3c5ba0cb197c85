"""A run's folder. Results reach it as they come, and no run destroys the one before it."""

import contextlib
import fcntl
import gzip
import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from sbpcheck.reports import benchmarks
from sbpcheck.reports.files import replace_file
from sbpcheck.reports.junit import junit
from sbpcheck.reports.markdown import markdown
from sbpcheck.reports.results import (
    CASES_END,
    FILE_NAME,
    CaseResult,
    Results,
    encode_cases,
    encode_results,
    read_results,
)

PREVIOUS = "previous"
_JUNIT, _MARKDOWN = "junit.xml", "summary.md"
# The runs before the previous one, compressed, so that `report` finds those that it has not seen.
_EARLIER, _EARLIER_NAME = "earlier", re.compile(r"[0-9]{6}-(results|bench)\.json\.gz")
_MOST_EARLIER_FILES, _MOST_EARLIER_BYTES = 200, 50_000_000
_STALE = "stale"
_STALE_NOTE = "A later run was started in this folder and gave no results. These are older.\n"
# For the results as they come, their final copy, and the JUnit file.
_BYTES_A_CASE = 1000


def is_stale(path: Path) -> bool:
    """Whether a run's folder, or its results file, is left over from before a run that failed."""
    return (path / _STALE if path.is_dir() else path.with_name(_STALE)).is_file() and (
        path.is_dir() or path.name == FILE_NAME
    )


def read_latest(path: Path) -> Results:
    """As `read_results`, but stale results are not complete."""
    results = read_results(path)
    if is_stale(path):
        results.complete, results.cut_short = False, ""
    return results


def earlier_files(path: Path) -> list[Path]:
    """In a run's folder, those of the runs before the previous one. The oldest comes first."""
    return sorted(f for f in (path / _EARLIER).glob("*.gz") if _EARLIER_NAME.fullmatch(f.name))


class Folder:
    """Held by one run at a time. Its methods raise `OSError`; `BlockingIOError` if it is taken."""

    def __init__(self, path: Path) -> None:
        path.mkdir(parents=True, exist_ok=True)
        self.path, self.results_path = path, path / FILE_NAME
        self.benchmarks_path = path / benchmarks.FILE_NAME
        self._files = contextlib.ExitStack()
        lock = os.open(path, os.O_RDONLY)
        self._files.callback(os.close, lock)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.close()
            raise
        except OSError:  # Some network file systems have no locks.
            pass
        self._journal, self._end, self._empty = -1, 0, True

    def close(self) -> None:
        self._files.close()

    def mark_stale(self) -> None:
        """Until `begin`, the results here are those of an earlier try at the run."""
        (self.path / _STALE).write_text(_STALE_NOTE)

    def unmark_stale(self) -> None:
        (self.path / _STALE).unlink(missing_ok=True)

    def begin(self, results: Results, keep_previous: bool = True) -> None:
        """Start the file with `results`. The last run's files go to `previous`, if it is kept."""
        self._check_room(results.plan.cases)
        for name in (FILE_NAME, _JUNIT, _MARKDOWN):
            # The views go in any case: stale ones would speak for a run that was killed.
            if keep_previous and (self.path / name).exists():
                self._keep(name)
            elif name != FILE_NAME:
                (self.path / name).unlink(missing_ok=True)
        data = encode_results(results)
        replace_file(self.results_path, data)
        self.unmark_stale()
        self._journal = os.open(self.results_path, os.O_WRONLY)
        self._files.callback(os.close, self._journal)
        self._end, self._empty = len(data) - len(CASES_END), not results.cases

    def add(self, cases: Sequence[CaseResult]) -> None:
        """Write over the file's closing brackets with more cases and new brackets, in one call."""
        data = (b"" if self._empty else b",") + encode_cases(cases) + CASES_END
        try:
            written = 0
            while written < len(data):
                written += os.pwrite(self._journal, data[written:], self._end + written)
        except OSError:
            os.ftruncate(self._journal, self._end + len(CASES_END))
            os.pwrite(self._journal, CASES_END, self._end)
            raise
        self._end, self._empty = self._end + len(data) - len(CASES_END), False

    def finish(self, results: Results) -> None:
        replace_file(self.results_path, encode_results(results))
        replace_file(self.path / _JUNIT, junit(results))
        replace_file(self.path / _MARKDOWN, markdown(results).encode())

    def begin_benchmarks(self, run: benchmarks.Benchmarks) -> None:
        """The last benchmarks go to `previous`. Results, there and here, stay as they are."""
        self._check_room(3 * len(run.measurements))  # Each has its samples.
        if self.benchmarks_path.exists():
            self._keep(benchmarks.FILE_NAME)
        self.save_benchmarks(run)

    def save_benchmarks(self, run: benchmarks.Benchmarks) -> None:
        replace_file(self.benchmarks_path, benchmarks.encode_benchmarks(run))

    def _keep(self, name: str) -> None:
        previous = self.path / PREVIOUS / name
        previous.parent.mkdir(exist_ok=True)
        if previous.suffix == ".json" and previous.is_file():
            self._keep_as_earlier(previous)
        (self.path / name).replace(previous)

    def _keep_as_earlier(self, file: Path) -> None:
        kept = earlier_files(self.path)
        number = int(kept[-1].name.partition("-")[0]) + 1 if kept else 1
        newest = self.path / _EARLIER / f"{number:06}-{file.name}.gz"
        newest.parent.mkdir(exist_ok=True)
        replace_file(newest, gzip.compress(file.read_bytes(), compresslevel=4))
        size = newest.stat().st_size
        for count, older in enumerate(reversed(kept), 2):
            size += older.stat().st_size
            if count > _MOST_EARLIER_FILES or size > _MOST_EARLIER_BYTES:
                older.unlink()

    def _check_room(self, cases: int) -> None:
        """Fail now, with the earlier results untouched, and not when the run is half done."""
        with tempfile.TemporaryFile(dir=self.path) as probe:
            probe.write(bytes(8192 + cases * _BYTES_A_CASE))
