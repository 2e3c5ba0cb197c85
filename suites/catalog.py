"""Every suite, and the ids that it lists at a level."""

from collections.abc import Iterable

from sbpcheck.suites import cast, gather
from sbpcheck.suites.axes import Level

SUITES = {"cast": cast.MATRICES, "gather": gather.MATRICES}


def listed(level: Level, suites: Iterable[str] = SUITES) -> list[str]:
    """Canonical ids, each once."""
    matrices = (SUITES[suite][lower] for suite in suites for lower in Level if lower <= level)
    return list(dict.fromkeys(case for matrix in matrices for case in matrix()))
