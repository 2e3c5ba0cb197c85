"""Every suite, and the ids that it lists at a level."""

from collections.abc import Iterable
from functools import cache

from sbpcheck.suites import cast, chain, gather, loss, matrices, randint, reshape
from sbpcheck.suites.axes import Level, Matrix

SUITES = {
    "cast": cast.MATRICES,
    "gather": gather.MATRICES + matrices.of_suite("gather"),
    "reshape": matrices.of_suite("reshape") + reshape.MATRICES,
    "randint": randint.MATRICES,
    "loss": matrices.of_suite("loss") + loss.MATRICES,
    "math": matrices.of_suite("math"),
    "reduce": matrices.of_suite("reduce"),
    "chain": chain.MATRICES,
}
# Expectations files record this, so that the gate can tell which cases are new to them.
VERSION = max(matrix.since for each in SUITES.values() for matrix in each)


def listed(level: Level, suites: Iterable[str] = SUITES, version: int = VERSION) -> list[str]:
    """Canonical ids, each once."""
    every = (matrix for suite in suites for matrix in SUITES[suite])
    chosen = (matrix for matrix in every if matrix.level <= level and matrix.since <= version)
    return list(dict.fromkeys(case for matrix in chosen for case in _ids(matrix)))


@cache
def _ids(matrix: Matrix) -> list[str]:
    return list(matrix.ids())
