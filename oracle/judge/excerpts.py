"""A bounded piece of each rank's shard of a wrong tensor, for reports to draw."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from sbpcheck.oracle.tensors.dtypes import Array, index
from sbpcheck.oracle.tensors.splits import Region, regions
from sbpcheck.oracle.tensors.tensor import Sharded

_RANKS, _ROWS, _COLUMNS = 8, 6, 8

Grid: TypeAlias = list[list[str]]


@dataclass(frozen=True)
class Tile:
    """Some rows and columns of the last two dimensions of one shard."""

    rank: int
    region: list[tuple[int, int]]  # the start and stop of the whole shard, in each dimension
    start: list[int]  # the global index of the first element shown
    got: Grid
    wrong: list[tuple[int, int]]  # the row and column of each wrong element shown
    want: list[str]  # for each of those. Of a partial, what the summands must reduce to.
    wrong_count: int  # in the whole shard


@dataclass(frozen=True)
class Excerpt:
    name: str
    type: str
    mesh: str
    tiles: list[Tile]  # by rank. Of too many ranks, those with wrong elements are kept first.


def excerpt_of(
    name: str, got: Sharded, wants: Mapping[int, Array], wrong: Mapping[int, Array], rule: str
) -> Excerpt:
    """`wants` and the masks `wrong` are by rank, in the shapes of the shards."""
    held = regions(got.type, rule)
    ranks = sorted(sorted(held, key=lambda rank: (not wrong[rank].any(), rank))[:_RANKS])
    tiles = [_tile(rank, held[rank], got.shards[rank], wants[rank], wrong[rank]) for rank in ranks]
    return Excerpt(name, str(got.type), str(got.type.mesh), tiles)


def _tile(rank: int, region: Region, got: Array, want: Array, wrong: Array) -> Tile:
    spans = [(span.start, span.start + len(span)) for span in region]
    if not got.size:
        return Tile(rank, spans, [start for start, _ in spans], [], [], [], 0)
    first = np.unravel_index(int(wrong.argmax()), got.shape) if got.ndim else ()
    sizes = [*[1] * got.ndim, _ROWS, _COLUMNS][2:]
    starts = [
        max(min(int(at) - size // 2, length - size), 0)
        for at, size, length in zip(first, sizes, got.shape, strict=False)
    ]
    window = index(*(slice(at, at + size) for at, size in zip(starts, sizes, strict=False)))
    columns = got[window].shape[-1] if got.ndim else 1
    shown, right, marks = (np.asarray(x)[window].reshape(-1, columns) for x in (got, want, wrong))
    with np.errstate(all="ignore"):
        wanted = right[marks].astype(got.dtype)
    return Tile(
        rank,
        spans,
        [at + span.start for at, span in zip(starts, region, strict=True)],
        [list(map(str, row)) for row in shown],
        [(int(row), int(column)) for row, column in np.argwhere(marks)],
        list(map(str, wanted)),
        int(wrong.sum()),
    )
