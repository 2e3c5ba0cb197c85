"""Every suite, and the ids that it lists at a level."""

import sys
from collections.abc import Iterable, Iterator
from functools import cache

from sbpcheck.oracle.ops.registry import OPS
from sbpcheck.suites import (
    cast,
    chain,
    collective,
    data,
    gather,
    loss,
    matrices,
    randint,
    reshape,
    train,
)
from sbpcheck.suites.axes import Level, Matrix
from sbpcheck.suites.versions import LISTINGS

SUITES = {
    "cast": cast.MATRICES,
    "gather": gather.MATRICES + matrices.of_suite("gather"),
    "reshape": matrices.of_suite("reshape") + reshape.MATRICES,
    "randint": randint.MATRICES,
    "loss": matrices.of_suite("loss") + loss.MATRICES,
    "math": matrices.of_suite("math") + train.OPTIMIZER_OPS,
    "reduce": matrices.of_suite("reduce"),
    "chain": chain.MATRICES,
    "train": train.MATRICES,
    "data": data.MATRICES,
    "collective": collective.MATRICES,
}
# Expectations files record this, so that the gate can tell which cases are new to them.
VERSION = max(matrix.since for each in SUITES.values() for matrix in each)


def listed(level: Level, suites: Iterable[str] = SUITES, version: int = VERSION) -> list[str]:
    """Canonical ids, each once."""
    chosen = _matrices(level, suites, version)
    return list(dict.fromkeys(case for matrix in chosen for case in _ids(matrix)))


def is_listed(name: str, level: Level, version: int, after: int = 0) -> bool:
    """With `after`, only the matrices that came after that version count."""
    matrices = _matrices(level, suites_starting(name), version)
    return any(name in _ids(matrix) for matrix in matrices if matrix.since > after)


def suites_starting(text: str) -> list[str]:
    """The suites that may list an id or a glob, by its first op. Listing one takes a second."""
    op = OPS.get(first := text.partition("/")[0].lower())
    if first in ("train", "data"):
        return [first]
    if op is None:
        return list(SUITES)
    return [op.suite, "chain"] if op.name in LISTINGS else [op.suite]


def _matrices(level: Level, suites: Iterable[str], version: int) -> Iterator[Matrix]:
    every = (matrix for suite in suites for matrix in SUITES[suite])
    return (matrix for matrix in every if matrix.level <= level and matrix.since <= version)


@cache
def _ids(matrix: Matrix) -> dict[str, None]:
    return dict.fromkeys(map(sys.intern, matrix.ids()))
