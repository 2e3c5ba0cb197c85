"""How a pytest item ends if its case does not pass, and a session if its items cannot be made."""

from collections.abc import Callable

import pytest

from sbpcheck.backends.registry import CannotRunError
from sbpcheck.oracle import InputError
from sbpcheck.oracle.judge.verdict import Status, is_failure
from sbpcheck.reports.text import printable


def problem_of(make_items: Callable[[], None]) -> tuple[str, int] | None:
    """Why there are no items, if so, and the command line's exit code for that."""
    try:
        make_items()
    except InputError as error:
        return f"sbpcheck: {error}", 2
    except CannotRunError as error:
        return f"sbpcheck: {error}", 3
    return None


def end_unless_passed(status: str, reason: str, expected: str) -> None:
    """`expected` is the reason that the expectations give for this status, if any."""
    if is_failure(status) and expected:
        pytest.xfail(printable(f"{status}: {expected}"))
    if is_failure(status):
        pytest.fail(printable(f"{status}: {reason}"), pytrace=False)
    if status != Status.PASS:
        pytest.skip(printable(f"{status}: {reason}"))
