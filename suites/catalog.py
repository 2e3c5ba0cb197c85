"""Every suite, and the ids that it lists at a level."""

from collections.abc import Iterable

from sbpcheck.suites import cast, gather
from sbpcheck.suites.axes import Level

SUITES = {"cast": cast.MATRICES, "gather": gather.MATRICES}
# Expectations files record this, so that the gate can tell which cases are new to them.
VERSION = max(matrix.since for matrices in SUITES.values() for matrix in matrices)


def listed(level: Level, suites: Iterable[str] = SUITES, version: int = VERSION) -> list[str]:
    """Canonical ids, each once."""
    matrices = (matrix for suite in suites for matrix in SUITES[suite])
    chosen = (matrix for matrix in matrices if matrix.level <= level and matrix.since <= version)
    return list(dict.fromkeys(case for matrix in chosen for case in matrix.ids()))
