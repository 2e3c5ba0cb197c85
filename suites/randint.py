"""The randint suite."""

from collections.abc import Iterable, Iterator
from itertools import product

from sbpcheck.suites.axes import (
    ALL_DTYPES,
    FULL_MESHES,
    STANDARD_MESHES,
    Level,
    Matrix,
    draws,
    layouts,
    ndim,
)

# Enough numbers on each rank for the statistical properties to have power.
_LARGE = "48x60"
_SHAPES = (_LARGE, "25x31", "1x2", "0x3", "0d", "101", "5x6x7")
# For each dtype: the widest range, or one nearly so; and a range that it cannot hold.
_RANGES = {
    "bool": ((0, 2), (0, 3)),
    "u8": ((0, 256), (-1, 10)),
    "i8": ((-128, 128), (0, 129)),
    "i16": ((-(2**15), 2**15), (-(2**15) - 1, 0)),
    "i32": ((-(2**31), 2**31), (0, 2**31 + 1)),
    "i64": ((-(2**63), 2**63 - 1), None),
    "f16": ((-2048, 2048), (0, 100000)),
    "bf16": ((-256, 256), None),
    "f32": ((-(2**24), 2**24), None),
    "f64": ((-(2**53), 2**53), None),
}
_NAMED_RANKS = ("2@2-3", "3@1-3", "4@3,2,1,0", "2x2@4-7", "1@2")
# Draws of the full level, with the pairs of layout entry, tag and kind that the first 150 lack.
_RARE = (
    "randint/1x2/low=3/high=100/out=u8:1x2:Pmin,S0/generator=1",
    "randint/1x2/low=0/high=10/out=f16:0x3:P,Pavg",
    "randint/2x2/low=0/high=2/out=bool:0x3:Pmax,S1/generator=1",
    "randint/1x2/low=0/high=256/out=u8:1x2:B,Pmax",
    "randint/1x2/low=7/high=8/out=i16:0d:B,Pmin",
    "randint/1x2/low=-20/high=-3/out=f16:25x31:Pavg,S1",
    "randint/4@3,2,1,0/low=0/high=2/out=bool:101:Pmin",
    "randint/2x2@4-7/low=1/high=2/out=bool:5x6x7:S0,S0",
    "randint/2x2@4-7/low=7/high=8/out=f16:0d:Pavg,B",
    "randint/1x2/low=7/high=8/out=f16:101:Pavg,Pavg/generator=1",
)


def smoke() -> Iterator[str]:
    yield from _crossed(["2"], [_LARGE])
    yield _id("2", (5, 5), "i64:4:S0")


def standard() -> Iterator[str]:
    yield from _crossed(["2", "2x2"], _SHAPES[:5])
    yield from _crossed(["1", "3", "4", *_NAMED_RANKS[:3]], ["25x31"])
    for dtype, layout in product(ALL_DTYPES, ["B", "S0"]):
        widest, unfit = _RANGES[dtype]
        for ends in filter(None, [*_usual_ranges(dtype), widest, unfit, (1, 1), (1, 0)]):
            yield _id("2", ends, f"{dtype}:{_LARGE}:{layout}")
    yield from _cover(150)
    yield from _RARE


def full() -> Iterator[str]:
    yield from _crossed([*FULL_MESHES, *_NAMED_RANKS], _SHAPES)
    yield from _cover(1000)


def more_meshes() -> Iterator[str]:
    for mesh, one_in in (("2x1", 1), ("2x1x2", 4), ("2x2x2", 8)):
        options = [each for each in layouts(mesh, 2) if "P" not in each]
        yield from (_id(mesh, (0, 1000), f"i64:{_LARGE}:{each}") for each in options[::one_in])
    for mesh, layout in product(["2x2", "2x3"], ["SS0,S0", "SS1,S1"]):
        yield _id(mesh, (0, 1000), f"i32:{_LARGE}:{layout}")


MATRICES = [
    Matrix(smoke, Level.SMOKE, since=1),
    Matrix(standard, Level.STANDARD, since=1),
    Matrix(full, Level.FULL, since=1),
    Matrix(more_meshes, Level.STANDARD, since=5),
]


def _id(mesh: str, ends: tuple[int, int], out: str, generator: bool = False) -> str:
    return f"randint/{mesh}/low={ends[0]}/high={ends[1]}/out={out}{'/generator=1' * generator}"


def _usual_ranges(dtype: str) -> list[tuple[int, int]]:
    if dtype == "bool":
        return [(1, 2)]
    return [(0, 10), (7, 8), (3, 100), *([(-20, -3)] if dtype != "u8" else [])]


def _crossed(meshes: Iterable[str], shapes: Iterable[str]) -> Iterator[str]:
    for mesh, shape, generator in product(meshes, shapes, [False, True]):
        for layout in layouts(mesh, ndim(shape)) if shape == _LARGE or not generator else ():
            yield _id(mesh, (0, 1000), f"i64:{shape}:{layout}", generator)


def _cover(count: int) -> Iterator[str]:
    for draw in draws("randint", count):
        mesh, dtype = draw.pick([*STANDARD_MESHES, *_NAMED_RANKS]), draw.pick(ALL_DTYPES)
        shape, ends = draw.pick(_SHAPES), draw.pick([*_usual_ranges(dtype), _RANGES[dtype][0]])
        options = layouts(mesh, ndim(shape), dtype)
        layout = draw.pick(options if draw.one_in(4) else [o for o in options if "P" not in o])
        yield _id(mesh, ends, f"{dtype}:{shape}:{layout}", draw.one_in(2))
