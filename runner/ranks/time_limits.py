"""How long a case may take before it counts as a hang."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from statistics import median

from sbpcheck.oracle import InputError
from sbpcheck.oracle.cases.case import Case

DEFAULT_TIMEOUT = 30.0
# A case that is expected to hang can raise no false alarm, and if mended is as quick as others.
_EXPECTED_HANG_SECONDS = 3.0
_LATEST_CASES = 128
_ELEMENTS_IN_A_TIMEOUT = 2**24


class TimeLimits:
    """A timeout that the user gives holds for every case."""

    def __init__(self, given: float | None) -> None:
        self._is_given, self.timeout = (
            given is not None,
            DEFAULT_TIMEOUT if given is None else given,
        )
        check_timeout(self.timeout)
        self._latest = deque([0.0], maxlen=_LATEST_CASES)  # seconds, of the cases that finished
        self._hung: set[Sequence[str]] = set()  # the calls that have taken the whole timeout

    def note_finished(self, seconds: float) -> None:
        self._latest.append(seconds)

    def note_hang(self, case: Case) -> None:
        """A call that hangs in one layout often does in dozens."""
        if case.runs_unknown_code:
            self._hung.add(tuple(case.ops))

    def of(self, case: Case, expects_hang: Callable[[], bool]) -> float:
        if self._is_given:
            return self.timeout
        if case.timeout_factor > 1:
            return self.timeout * case.timeout_factor
        if self._hung and tuple(case.ops) in self._hung:  # It may not hang now, so be generous.
            return min(self.timeout, max(_EXPECTED_HANG_SECONDS, 10 * max(self._latest)))
        if expects_hang():
            return min(self.timeout, max(_EXPECTED_HANG_SECONDS, 10 * median(self._latest)))
        return self.timeout

    def of_model(self, elements: int) -> float:
        """For one run, with this many elements on all of its ranks together."""
        return self.timeout * (1 if self._is_given else 2 + elements / _ELEMENTS_IN_A_TIMEOUT)


def check_timeout(seconds: float) -> None:
    if not (math.isfinite(seconds) and 0 < seconds <= 1e6):
        raise InputError(f"the timeout is {seconds:g}; give seconds above 0, up to 1000000")
