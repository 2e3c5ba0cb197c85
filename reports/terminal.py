"""Standard output: lines of text, and progress as a bar on a terminal or as lines in a log."""

import itertools
import os
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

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
    console = Console()
    # CI systems that force colour still keep every redraw as a line of the log.
    live = console.file.isatty() and console.is_interactive
    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    bar = Progress(
        *columns,
        TextColumn("{task.description}"),
        console=console,
        transient=True,
        disable=not live,
    )
    task = bar.add_task("", total=total)
    counts: Counter[str] = Counter()
    said, surprises = time.monotonic(), itertools.count()

    def advance(result: CaseResult) -> None:
        nonlocal said
        counts[result.status] += 1
        done = counts.total()
        if result.surprise and next(surprises) < _SURPRISES_SHOWN:
            log([f"{result.status}  {case_name(result, backend)}"])
        if live:
            bar.update(task, completed=done, description=count_line(counts))
        elif done == total or time.monotonic() - said > _LINE_SECONDS:
            said = time.monotonic()
            log([f"[{done}/{total}] {count_line(counts)}"])

    with bar if live else nullcontext():
        yield advance
