"""How commands end: an exit code, and one line for anything that goes wrong."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

import typer

from sbpcheck.backends.registry import CannotRunError
from sbpcheck.oracle import InputError
from sbpcheck.reports.results import Results, exit_code
from sbpcheck.reports.terminal import OutputError, say
from sbpcheck.reports.text import printable, summary_lines

BAD_INPUT, CANNOT_RUN = 2, 3


@contextmanager
def one_line_errors() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        _fail(str(error), BAD_INPUT)
    except CannotRunError as error:
        _fail(str(error), CANNOT_RUN)
    except OutputError as error:
        _fail(f"{error}; make room for it, and try again", CANNOT_RUN)
    except OSError as error:
        _fail(f"{error}; free what this machine is short of, and try again", CANNOT_RUN)
    except KeyboardInterrupt:
        _fail("interrupted", CANNOT_RUN)


def stop_on_signals() -> None:
    """Have SIGINT or SIGTERM stop the work once. A second would cut short the saving of it."""

    def interrupt(*_: object) -> None:
        for stop in (signal.SIGINT, signal.SIGTERM):
            signal.signal(stop, signal.SIG_IGN)
        raise KeyboardInterrupt

    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, interrupt)


def end_with_summary(results: Results, path: Path) -> NoReturn:
    say(["", *summary_lines(results), f"results: {path}"])
    raise typer.Exit(exit_code(results.cases, results.has_ended))


def _fail(message: str, code: int) -> NoReturn:
    with suppress(OSError):  # It may go to the same full disk.
        print(f"sbpcheck: {printable(message)}", file=sys.stderr)
    raise typer.Exit(code)
