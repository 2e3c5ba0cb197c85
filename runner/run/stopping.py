"""`--maxfail` and `--seconds`: when a run is cut short."""

import math
import time

from sbpcheck.oracle.judge.verdict import Status
from sbpcheck.reports.results import CaseResult


class EarlyStop:
    """Its clock starts when it is made. Time is never up before one case has been judged."""

    def __init__(self, most_surprises: int | None = None, seconds: float | None = None) -> None:
        self._most_surprises, self.seconds = most_surprises, seconds
        self._deadline = time.monotonic() + (seconds or math.inf)
        self._surprises, self._has_judged = 0, False

    def note(self, result: CaseResult) -> None:
        """After the gate has marked it."""
        self._surprises += bool(result.surprise)
        unjudged = result.refused or result.status in (Status.UNSUPPORTED, Status.NOT_RUN)
        self._has_judged |= not unjudged

    @property
    def reached(self) -> str:
        """The option whose limit is reached, if any is."""
        if self._most_surprises and self._surprises >= self._most_surprises:
            return f"--maxfail {self._most_surprises}"
        if self._has_judged and time.monotonic() >= self._deadline:
            return f"--seconds {self.seconds:g}"
        return ""
