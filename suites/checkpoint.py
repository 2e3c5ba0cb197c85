"""The checkpoint suite: each layout and mesh that saves, against each that loads."""

from collections.abc import Iterable, Iterator
from itertools import product

from sbpcheck.suites.axes import ALL_DTYPES, Level, Matrix, layouts, ndim
from sbpcheck.suites.cast import EMPTY, EVEN, TINY, UNEVEN, thinned

_MESHES = ("1", "2", "3", "4", "2x2")
_STRIDED = ("SS0,S0", "SS1,S1")


def _smoke() -> Iterator[str]:
    yield _name("2", "f32:6x6", "S0", "2", "S1")
    yield _name("3", f"f32:{UNEVEN}", "S0", "2", "S1")


def _standard() -> Iterator[str]:
    yield from _crossed([("2", "2"), ("2", "3"), ("3", "2")], ["6x6", UNEVEN], partial_targets=True)
    yield from _crossed([("2", "1"), ("1", "2"), ("4", "2"), ("2", "4")], ["4x8", TINY])
    yield from _crossed([("2", "4")], [EMPTY, "0d", "7"])
    yield from _crossed([("2x2", "4")], ["4x8"])
    yield from thinned(_crossed([("2x2", "3"), ("4", "2x2")], [EVEN, UNEVEN, TINY]), 3)
    yield from thinned(_crossed([("2x2", "2x2")], ["4x8", UNEVEN]), 4)
    yield from _crossed([("2", "2@2-3"), ("2@1,0", "2"), ("2", "2@1,0")], ["4"])
    for shape, strided in product(["4x8", EVEN, UNEVEN], _STRIDED):
        yield from _to_and_from(
            f"f32:{shape}", strided, [("2", "S0"), ("2", "B"), ("2x2", "S0,S1")]
        )
    for mesh, layout in [("2x1", "S0,S1"), ("2x1x2", "S0,B,S1")]:
        yield _name(mesh, "f32:4x8", layout, "2", "S1")
        yield _name("2", "f32:4x8", "S1", mesh, layout)
    for dtype in ALL_DTYPES:
        yield _name("2", f"{dtype}:6x6", "S0", "3", "S1")


def _full() -> Iterator[str]:
    yield from _crossed(product(_MESHES, _MESHES), [EVEN, UNEVEN, TINY, EMPTY, "7", "0d"])
    yield from _crossed([("2x3", "2x2"), ("2x2", "2x3")], [EVEN, UNEVEN])
    others = [(mesh, x) for mesh in ("3", "2x2") for x in layouts(mesh, 2) if "P" not in x]
    for shape, strided in product([EVEN, UNEVEN, "6x6"], _STRIDED):
        yield from _to_and_from(f"f32:{shape}", strided, others)


def _crossed(
    moves: Iterable[tuple[str, str]], shapes: Iterable[str], partial_targets: bool = False
) -> Iterator[str]:
    for (mesh, other), shape in product(moves, shapes):
        for source, target in product(layouts(mesh, ndim(shape)), layouts(other, ndim(shape))):
            if partial_targets or "P" not in target:
                yield _name(mesh, f"f32:{shape}", source, other, target)


def _to_and_from(x: str, strided: str, others: Iterable[tuple[str, str]]) -> Iterator[str]:
    """The layout of FSDP2 over tensor parallelism, on both sides."""
    yield _name("2x2", x, strided, "2x2", strided)
    for mesh, layout in others:
        yield _name("2x2", x, strided, mesh, layout)
        yield _name(mesh, x, layout, "2x2", strided)


def _name(mesh: str, x: str, source: str, other: str, target: str) -> str:
    return f"checkpoint/{mesh}/{x}:{source}/to={target}" + f"/mesh={other}" * (other != mesh)


MATRICES = [
    Matrix(_smoke, Level.SMOKE, since=6),
    Matrix(_standard, Level.STANDARD, since=6),
    Matrix(_full, Level.FULL, since=6),
]
