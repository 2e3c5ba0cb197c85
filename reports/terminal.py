"""Standard output: lines of text, and progress as a bar on a terminal or as lines in a log."""

import itertools
import os
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext

from sbpcheck.reports.results import BackendInfo, CaseResult
from sbpcheck.reports.text import case_name, count_line, printable

_LINE_SECONDS = 15
_SURPRISES_SHOWN = 10


class OutputError(Exception):
    """Standard output was cut short."""


def say(lines: Iterable[str]) -> None:
    """Print lines as plain text. A reader that has had enough, such as `head`, is no error."""
    try:
        _print(lines)
    except OSError as error:
        _discard_output()  # Or Python would try to write the rest when it exits.
        if not isinstance(error, BrokenPipeError):
            raise OutputError(f"cannot write the output: {error.strerror}") from None


def log(lines: Iterable[str]) -> None:
    """For progress. A full disk stops no work: `say` reports it at the end."""
    try:
        _print(lines)
    except BrokenPipeError:
        _discard_output()
    except OSError:
        pass


def _print(lines: Iterable[str]) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    for line in lines:
        print(printable(line).encode(encoding, "backslashreplace").decode(encoding))
    sys.stdout.flush()


def _discard_output() -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextmanager
def show_progress(total: int, backend: BackendInfo) -> Iterator[Callable[[CaseResult], None]]:
    """Yields the function to call with each result."""
    counts: Counter[str] = Counter()
    began = said = time.monotonic()
    surprises = itertools.count()

    def advance(result: CaseResult) -> None:
        nonlocal said
        counts[result.status] += 1
        done = counts.total()
        if result.surprise and next(surprises) < _SURPRISES_SHOWN:
            log([f"{result.status}  {case_name(result, backend)}"])
        left = time_left(time.monotonic() - began, done, total)
        if redraw:
            redraw(done, count_line(counts) + left)
        elif done == total or time.monotonic() - said > _LINE_SECONDS:
            said = time.monotonic()
            log([f"[{done}/{total}] {count_line(counts)}{left}"])

    # CI systems that force colour still keep every redraw as a line of the log.
    with _bar(total) if sys.stdout.isatty() else nullcontext() as redraw:
        yield advance


def time_left(seconds: float, done: int, total: int) -> str:
    """At the pace so far. A run's order makes its start a sample of the whole."""
    if seconds < _LINE_SECONDS or done == total:
        return ""
    left = seconds / done * (total - done)
    return f"; about {left / 60:.0f} min left" if left > 90 else f"; about {left:.0f} s left"


@contextmanager
def _bar(total: int) -> Iterator[Callable[[int, str], None] | None]:
    """None on a terminal that cannot redraw a line."""
    from rich import progress  # A log does without it, and so starts sooner.

    columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn()
    bar = progress.Progress(*columns, progress.TextColumn("{task.description}"), transient=True)
    if not bar.console.is_interactive:
        yield None
        return
    with bar:
        task = bar.add_task("", total=total)
        yield lambda done, words: bar.update(task, completed=done, description=words)
