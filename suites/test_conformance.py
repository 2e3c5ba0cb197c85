"""The suites as pytest items: `pytest --pyargs sbpcheck.suites --sbp-backend NAME`.

sbpcheck's pytest plugin makes one item for each selected case and mode, and runs it.
"""

from collections.abc import Callable


def test_case(sbp_check: Callable[[], None]) -> None:
    sbp_check()
