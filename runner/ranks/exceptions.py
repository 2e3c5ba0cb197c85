"""Exceptions as the few lines of plain text that a verdict holds."""

import traceback
from pathlib import Path
from typing import Any

from sbpcheck.backends import Backend

_MESSAGE_LINES = 5


def summary(error: BaseException) -> str:
    """An exception in one line."""
    first = first_line(error)
    return f"{type(error).__name__}: {first}" if first else type(error).__name__


def first_line(words: object) -> str:
    """The first line, cut short, and with nothing that UTF-8 cannot hold."""
    return str(words).strip().partition("\n")[0][:500].encode(errors="backslashreplace").decode()


def further_lines(error: BaseException) -> list[str]:
    """A few lines of its message after the first."""
    return [first_line(line) for line in str(error).splitlines() if line.strip()][1:_MESSAGE_LINES]


def location(error: BaseException) -> str:
    """Where an exception was raised, without this machine's folders."""
    frame = (vars(error).get("sbpcheck_frames") or traceback.extract_tb(error.__traceback__))[-1]
    _, installed, inside = frame.filename.rpartition("-packages/")
    file = inside if installed else "/".join(Path(frame.filename).parts[-3:])
    return f"{file}:{frame.lineno}, in {frame.name}"


def raised_by(backend: Backend[Any], error: Exception) -> bool:
    """Whether a line of the adapter's own module raised it."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return bool(frame.f_globals.get("__name__") == type(backend).__module__)
