"""Progress: a bar on a terminal, and plain lines in a log."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from sbpcheck.oracle.verdict import is_failure
from sbpcheck.reports.results import CaseResult
from sbpcheck.reports.text import count_line, headline

_LINE_SECONDS = 15
_FAILURES_SHOWN = 10


@contextmanager
def show_progress(total: int, show_mode: bool) -> Iterator[Callable[[CaseResult], None]]:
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
    said = time.monotonic()

    def advance(result: CaseResult) -> None:
        nonlocal said
        counts[result.status] += 1
        done = counts.total()
        if is_failure(result.status) and counts[result.status] <= _FAILURES_SHOWN:
            console.out(headline(result, show_mode), highlight=False)
        if live:
            bar.update(task, completed=done, description=count_line(counts))
        elif done == total or time.monotonic() - said > _LINE_SECONDS:
            said = time.monotonic()
            console.out(f"[{done}/{total}] {count_line(counts)}", highlight=False)

    with bar:
        yield advance
