"""Every suite, and the ids that it lists at a level."""

import sys
from collections.abc import Iterable, Iterator
from fnmatch import fnmatch
from functools import cache

from sbpcheck.oracle.calls.signature import CALL_SUITES
from sbpcheck.oracle.ops.registry import OPS
from sbpcheck.suites import (
    cast,
    cast_states,
    chain,
    checkpoint,
    collective,
    data,
    gather,
    loss,
    matrices,
    randint,
    reported,
    reshape,
    train,
    wide,
)
from sbpcheck.suites.axes import Level, Matrix
from sbpcheck.suites.frozen_ids import cover_matrices, frozen_ids, with_keys
from sbpcheck.suites.versions import LISTINGS

_BY_HAND = {
    "cast": cast.MATRICES + cast_states.MATRICES,
    "gather": gather.MATRICES,
    "reshape": reshape.MATRICES,
    "randint": randint.MATRICES,
    "loss": loss.MATRICES,
    "math": train.OPTIMIZER_OPS,
    "reduce": [],
    "chain": chain.MATRICES,
    "train": train.MATRICES,
    "data": data.MATRICES,
    "collective": collective.MATRICES,
    "checkpoint": checkpoint.MATRICES,
}
SUITES = {
    suite: [
        *matrices.of_suite(suite),
        *own,
        *wide.of_suite(suite),
        *reported.of_suite(suite),
        *cover_matrices(suite),
    ]
    for suite, own in _BY_HAND.items()
}
# Expectations files record this, so that the gate can tell which cases are new to them.
VERSION = max(matrix.since for each in SUITES.values() for matrix in each)
_KEYS = dict(with_keys(SUITES))


def listed(
    level: Level, suites: Iterable[str] = SUITES, version: int = VERSION, glob: str = "*"
) -> list[str]:
    """Canonical ids, each once. Some that `glob` cannot match are left out, which is quicker."""
    chosen = _matrices(level, suites, version, glob)
    return list(dict.fromkeys(case for matrix in chosen for case in _ids(matrix)))


def is_listed(name: str, level: Level, version: int, after: int = 0) -> bool:
    """With `after`, only the matrices that came after that version count."""
    matrices = _matrices_of(name.partition("/")[0], level, version)
    return any(name in _ids(matrix) for matrix in matrices if matrix.since > after)


def is_in_every_sample(name: str, version: int) -> bool:
    """Whether the smoke level has it for another reason than its cover."""
    matrices = _matrices_of(name.partition("/")[0], Level.SMOKE, version)
    return any(name in _ids(matrix) for matrix in matrices if not matrix.is_smoke_cover)


def suites_starting(text: str) -> list[str]:
    """The suites that may list an id or a glob, by its first op."""
    op = OPS.get(first := text.partition("/")[0].lower())
    if first in CALL_SUITES:
        return []
    if first in ("train", "data"):
        return [first]
    if op is None:
        return list(SUITES)
    return [op.suite, "chain"] if op.name in LISTINGS else [op.suite]


def _matrices(level: Level, suites: Iterable[str], version: int, glob: str) -> Iterator[Matrix]:
    possible, first = suites_starting(glob), glob.partition("/")[0].lower()
    every = (matrix for suite in suites if suite in possible for matrix in SUITES[suite])
    return (
        matrix
        for matrix in every
        if matrix.level <= level
        and matrix.since <= version
        and (not matrix.op or fnmatch(matrix.op, first))
    )


@cache
def _matrices_of(first: str, level: Level, version: int) -> list[Matrix]:
    return list(_matrices(level, SUITES, version, first))


@cache
def _ids(matrix: Matrix) -> dict[str, None]:
    frozen = frozen_ids().get(_KEYS[matrix]) if matrix in _KEYS else None
    return dict.fromkeys(map(sys.intern, matrix.ids() if frozen is None else frozen.split()))
