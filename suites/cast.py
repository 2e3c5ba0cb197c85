"""The cast suite."""

from collections.abc import Iterable, Iterator
from itertools import product

from sbpcheck.suites.axes import (
    ALL_DTYPES,
    FLOATS,
    FULL_MESHES,
    LINES,
    STANDARD_MESHES,
    Draw,
    Level,
    Matrix,
    data_part,
    draws,
    layouts,
    ndim,
)

EVEN, UNEVEN, TINY, EMPTY = "12x24", "5x7", "1x2", "0x3"
_MOVES = (
    ("2x2", "4"),
    ("4", "2x2"),
    ("2", "2@2-3"),  # disjoint ranks
    ("2", "3@1-3"),  # overlapping
    ("4", "4@3,2,1,0"),  # permuted
    ("4@3,2,1,0", "2"),
    ("1", "3"),
    ("3", "1@3"),
    ("2x3", "4"),
)
_GRID_MOVES = (("2x2", "2x2@4-7"), ("2x2", "2x2@0,2,1,3"), ("2x3", "3x2"), ("1x2", "2x2"))


def smoke() -> Iterator[str]:
    yield from _crossed(["2"], ["4x6", UNEVEN])
    yield from _crossed(["2x2"], [UNEVEN])
    yield from _crossed(["2"], [UNEVEN], "f32")
    yield from _crossed(["4"], [TINY])
    yield from _backward(["2"])
    yield from _between([("2x2", "4"), ("4", "2x2"), ("2", "2@2-3"), ("4", "4@3,2,1,0")], ["7"])
    yield from _cover(100)


def standard() -> Iterator[str]:
    yield from _crossed(STANDARD_MESHES, [EVEN, UNEVEN, TINY, "3x1", EMPTY, "7", "0d"])
    yield from _crossed([*LINES, "2x2", "2x3"], ["3x4x5"])
    yield from _crossed(LINES, ["2x3x4x5"])
    for dtype in ALL_DTYPES:
        yield from _crossed(["2", "3"], [UNEVEN], dtype)
        yield from _recipes(["3"], dtype)
    yield from _crossed(["2x2"], ["7"], "f32")
    for dtype, kept in product(FLOATS, ["Pmax", "Pmin"]):
        yield f"cast/2x2/{dtype}:{UNEVEN}:{kept},S0/to={kept},S1/data=nan"
    yield from _backward(LINES)
    yield from _backward_in_kind(["2x2", "2x3", "1x2"])
    yield from _between(_MOVES, [UNEVEN, TINY])
    yield from _between(_GRID_MOVES[:1], [UNEVEN])
    yield from _round_trips(["2", "3", "4"])
    yield from _cover(3000)


def full() -> Iterator[str]:
    shapes = ["24x48", UNEVEN, "9x10", TINY, "3x1", EMPTY, "7", "0d", "3x4x5"]
    yield from _crossed(FULL_MESHES, shapes)
    yield from _crossed(["2x2", "2x3"], ["2x3x4x5"])
    yield from _crossed(["2@2-3", "2x2@4-7", "4@3,2,1,0", "2x2@0,2,1,3", "2x2@3,1,0,2"], [UNEVEN])
    for dtype in ALL_DTYPES:
        yield from _crossed(["4", "2x2", "2x3"], [UNEVEN], dtype)
        yield from _recipes(["2", "4", "2x2"], dtype)
    for mesh, dtype, source, target in product(
        ["2", "3"], FLOATS, ["Pmax", "Pmin"], ["B", "S0", "S1"]
    ):
        yield f"cast/{mesh}/{dtype}:{UNEVEN}:{source}/to={target}/data=nan"
    yield from _backward(["2x2", "2x3"])
    yield from _between(_MOVES + _GRID_MOVES, [EVEN, UNEVEN, TINY])
    yield from _round_trips(["2x2"])
    yield from _cover(12000)


MATRICES = [
    Matrix(smoke, Level.SMOKE, since=1),
    Matrix(standard, Level.STANDARD, since=1),
    Matrix(full, Level.FULL, since=1),
]


def _crossed(
    meshes: Iterable[str], shapes: Iterable[str], dtype: str | None = None
) -> Iterator[str]:
    """Every source to every target: f32 over S, B and P, or a dtype over all of its partials."""
    for mesh, shape in product(meshes, shapes):
        for source, target in product(layouts(mesh, ndim(shape), dtype), repeat=2):
            yield f"cast/{mesh}/{dtype or 'f32'}:{shape}:{source}/to={target}"


def _recipes(meshes: Iterable[str], dtype: str) -> Iterator[str]:
    """Every recipe through each collective: all-gather, all-to-all, and the two reductions."""
    recipes = ["extremes", "strided", "transposed", *(["nan", "inf"] if dtype in FLOATS else [])]
    for mesh, recipe in product(meshes, recipes):
        reduced = "Pmin" if dtype == "bool" else "P"
        casts = [("S0", "B"), ("S1", "S0"), (reduced, "B"), (reduced, "S1"), ("Pmax", "S0")]
        inner = ",S1" if "x" in mesh else ""
        for source, target in casts:
            if not _compares_nan(source, target, recipe):
                yield (
                    f"cast/{mesh}/{dtype}:{UNEVEN}:{source}{inner}/to={target}{inner}/data={recipe}"
                )


def _compares_nan(source: str, target: str, recipe: str) -> bool:
    """Whether a max or min over ranks may meet NaN.

    Collective libraries do not promise to keep it, so only the full level asks them to.
    """
    pairs = zip(source.split(","), target.split(","), strict=False)
    return recipe == "nan" and any(a in ("Pmax", "Pmin") and a != b for a, b in pairs)


def _backward(meshes: Iterable[str]) -> Iterator[str]:
    """Every source, target and cotangent layout; and every forced layout of the gradient."""
    for mesh in meshes:
        start, options = f"cast/{mesh}/f32:{UNEVEN}", layouts(mesh, 2)
        for source, target, grad in product(options, repeat=3):
            yield f"{start}:{source}/to={target}/grad={grad}"
        for forced, grad in product(options, repeat=2):
            yield f"{start}:{options[0]}/to={options[1]}/gradto={forced}/grad={grad}"


def _backward_in_kind(meshes: Iterable[str]) -> Iterator[str]:
    """Every source and target, with the cotangent laid out like the result."""
    for mesh in meshes:
        for source, target in product(layouts(mesh, 2), repeat=2):
            yield f"cast/{mesh}/f32:{UNEVEN}:{source}/to={target}/grad={target}"


def _between(moves: Iterable[tuple[str, str]], shapes: Iterable[str]) -> Iterator[str]:
    for (mesh, other), shape in product(moves, shapes):
        for source, target in product(layouts(mesh, ndim(shape)), layouts(other, ndim(shape))):
            yield f"cast/{mesh}/f32:{shape}:{source}/to={target}/mesh={other}"


def _round_trips(meshes: Iterable[str]) -> Iterator[str]:
    """There and back, so that a cast's own result, padding and all, is cast again."""
    for mesh in meshes:
        for source, target in product(layouts(mesh, 2), repeat=2):
            yield f"cast/{mesh}/f32:{UNEVEN}:{source}/to={target}/+cast/to={source}"


def _cover(count: int) -> Iterator[str]:
    """Drawn cases, among which every two of layout entry, tag, recipe and kind of dtype meet."""
    for draw in draws("cast", count):
        dtype = draw.pick(["bool", *ALL_DTYPES, *FLOATS])
        shape = draw.pick([EVEN, UNEVEN, TINY, EMPTY, "4x0x2", "7", "0d", "3x4x5", "2x3x4x5"])
        recipes = ["", "extremes", "strided", "transposed"]
        recipe = draw.pick([*recipes, "nan", "inf"] if dtype in FLOATS else recipes)
        mesh = last = draw.pick(["1", "2", "3", "4", "2x2", "2x2", "2x2", "2x3", "2x3", "1x2"])
        if draw.one_in(6):
            mesh, last = draw.pick(_MOVES + _GRID_MOVES)

        source = draw.pick(layouts(mesh, ndim(shape), dtype))
        target = _target(draw, last, shape, dtype)
        if _compares_nan(source, target, recipe):
            continue
        case = f"cast/{mesh}/{dtype}:{shape}:{source}/to={target}"
        case += f"/mesh={last}" if last != mesh else ""
        backward = dtype in FLOATS and draw.one_in(3)
        if backward and draw.one_in(3):
            case += f"/gradto={draw.pick(layouts(mesh, ndim(shape)))}"
        then = _target(draw, last, shape, dtype)
        if draw.one_in(6) and not _compares_nan(target, then, recipe):
            case += f"/+cast/to={then}"
        case += f"/grad={draw.pick(layouts(last, ndim(shape)))}" if backward else ""
        yield case + data_part(recipe)


def _target(draw: Draw, mesh: str, shape: str, dtype: str) -> str:
    """Mostly one with no partial, as those are what every backend can reach."""
    options = layouts(mesh, ndim(shape), dtype)
    return draw.pick(options if draw.one_in(4) else [o for o in options if "P" not in o])
