"""How a pytest session ends when its items cannot be made."""

from collections.abc import Callable

import pytest

from sbpcheck.backends.registry import CannotRunError
from sbpcheck.oracle import InputError


def problem_of(make_items: Callable[[], None]) -> BaseException | None:
    """What to raise once collection is over, with the command line's exit code."""
    try:
        make_items()
    except InputError as error:
        return pytest.exit.Exception(f"sbpcheck: {error}", returncode=2)
    except CannotRunError as error:
        return pytest.exit.Exception(f"sbpcheck: {error}", returncode=3)
    return None
