"""The suite `data`: the GPT token loader."""

from collections.abc import Iterable, Iterator
from itertools import product

from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.suites.axes import Level, Matrix

_GRIDS = (
    "mesh=1/layout=B",
    "layout=B",
    "layout=S0",
    "layout=S1",
    "mesh=3",
    "mesh=4",
    "mesh=2@1,0",
    *(f"mesh=2x2/layout={layout}" for layout in ("S0,B", "B,S0", "S0,S0", "B,B")),
)
_MORE_GRIDS = ("mesh=2x1/layout=S0,B", "mesh=2x1x2/layout=S0,B,B", "mesh=2x1x2/layout=S0,B,S0")
_STORED = ("u8", "i8", "i16", "u16", "i32", "i64")


def _ids(options: Iterable[str]) -> Iterator[str]:
    return (parse_id(f"data/gpt-loader/{each}").id for each in options)


def _standard() -> Iterator[str]:
    for shuffle in ("shuffle=0", "shuffle=1"):
        yield from (f"{grid}/{shuffle}" for grid in _GRIDS)
        # Within an epoch, to its very end, a little past it, and through two whole ones.
        yield from (f"batch=2/samples={count}/{shuffle}" for count in (24, 25, 26, 50, 64))
        yield from (f"length={length}/{shuffle}" for length in (1, 13, 40))
        yield from (f"split=1,1,1/index={index}/{shuffle}" for index in "012")
        yield from (f"split=8,1,1/index={index}/samples=4/{shuffle}" for index in "02")
        yield from (f"resume={step}/samples=32/{shuffle}" for step in (1, 7))
    yield from (f"stored={stored}" for stored in _STORED)
    yield from (f"dtype={dtype}" for dtype in ("u8", "i32", "f32"))


def _full() -> Iterator[str]:
    for grid, shuffle, resume, samples in product(_GRIDS, "01", "02", (12, 60, 200)):
        yield f"{grid}/samples={samples}/shuffle={shuffle}/resume={resume}"
    for stored, dtype in product(_STORED, ("u8", "i8", "i16", "i32", "i64", "f32", "f64")):
        yield f"dtype={dtype}/stored={stored}"


MATRICES = [
    Matrix(lambda: _ids(["shuffle=0", "shuffle=1"]), Level.SMOKE, since=3),
    Matrix(lambda: _ids(_standard()), Level.STANDARD, since=3),
    Matrix(lambda: _ids(_full()), Level.FULL, since=3),
    Matrix(lambda: _ids(_MORE_GRIDS), Level.STANDARD, since=5),
]
