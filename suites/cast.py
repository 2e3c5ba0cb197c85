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
MOVES = (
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
    yield from crossed(["2"], ["4x6", UNEVEN])
    yield from crossed(["2x2"], [UNEVEN])
    yield from crossed(["2"], [UNEVEN], "f32")
    yield from crossed(["4"], [TINY])
    yield from backward(["2"])
    yield from between([("2x2", "4"), ("4", "2x2"), ("2", "2@2-3"), ("4", "4@3,2,1,0")], ["7"])
    yield from _cover(100)


def standard() -> Iterator[str]:
    yield from crossed(STANDARD_MESHES, [EVEN, UNEVEN, TINY, "3x1", EMPTY, "7", "0d"])
    yield from crossed([*LINES, "2x2", "2x3"], ["3x4x5"])
    yield from crossed(LINES, ["2x3x4x5"])
    for dtype in ALL_DTYPES:
        yield from crossed(["2", "3"], [UNEVEN], dtype)
        yield from recipes(["3"], dtype)
    yield from crossed(["2x2"], ["7"], "f32")
    for dtype, kept in product(FLOATS, ["Pmax", "Pmin"]):
        yield f"cast/2x2/{dtype}:{UNEVEN}:{kept},S0/to={kept},S1/data=nan"
    yield from backward(LINES)
    yield from backward_in_kind(["2x2", "2x3", "1x2"])
    yield from between(MOVES, [UNEVEN, TINY])
    yield from between(_GRID_MOVES[:1], [UNEVEN])
    yield from round_trips(["2", "3", "4"])
    yield from _cover(3000)


def full() -> Iterator[str]:
    shapes = ["24x48", UNEVEN, "9x10", TINY, "3x1", EMPTY, "7", "0d", "3x4x5"]
    yield from crossed(FULL_MESHES, shapes)
    yield from crossed(["2x2", "2x3"], ["2x3x4x5"])
    yield from crossed(["2@2-3", "2x2@4-7", "4@3,2,1,0", "2x2@0,2,1,3", "2x2@3,1,0,2"], [UNEVEN])
    for dtype in ALL_DTYPES:
        yield from crossed(["4", "2x2", "2x3"], [UNEVEN], dtype)
        yield from recipes(["2", "4", "2x2"], dtype)
    for mesh, dtype, source, target in product(
        ["2", "3"], FLOATS, ["Pmax", "Pmin"], ["B", "S0", "S1"]
    ):
        yield f"cast/{mesh}/{dtype}:{UNEVEN}:{source}/to={target}/data=nan"
    yield from backward(["2x2", "2x3"])
    yield from between(MOVES + _GRID_MOVES, [EVEN, UNEVEN, TINY])
    yield from round_trips(["2x2"])
    yield from _cover(12000)


def even() -> Iterator[str]:
    """Even splits of what the other matrices list on uneven ones only, which JAX refuses."""
    for dtype in ALL_DTYPES:
        yield from thinned(crossed(["2"], ["4x6"], dtype), 2)
        yield from recipes(["3"], dtype, "6x9")
    yield from crossed(["2x3"], ["12"])
    yield from backward(["2"], "4x6")
    yield from thinned(backward_in_kind(["2x2", "2x3"], EVEN), 4)
    yield from thinned(between(MOVES, [EVEN]), 2)
    yield from thinned(round_trips(["2x3"], EVEN), 4)


def thinned(names: Iterable[str], one_in: int) -> Iterator[str]:
    return (name for name in names if Draw(name).one_in(one_in))


MATRICES = [
    Matrix(smoke, Level.SMOKE, since=1),
    Matrix(standard, Level.STANDARD, since=1),
    Matrix(full, Level.FULL, since=1),
    Matrix(even, Level.STANDARD, since=2),
]


def crossed(
    meshes: Iterable[str], shapes: Iterable[str], dtype: str | None = None
) -> Iterator[str]:
    """Every source to every target: f32 over S, B and P, or a dtype over all of its partials."""
    for mesh, shape in product(meshes, shapes):
        for source, target in product(layouts(mesh, ndim(shape), dtype), repeat=2):
            yield f"cast/{mesh}/{dtype or 'f32'}:{shape}:{source}/to={target}"


def recipes(meshes: Iterable[str], dtype: str, shape: str = UNEVEN) -> Iterator[str]:
    """Every recipe through each collective: all-gather, all-to-all, and the two reductions."""
    names = ["extremes", "strided", "transposed", *(["nan", "inf"] if dtype in FLOATS else [])]
    for mesh, recipe in product(meshes, names):
        reduced = "Pmin" if dtype == "bool" else "P"
        casts = [("S0", "B"), ("S1", "S0"), (reduced, "B"), (reduced, "S1"), ("Pmax", "S0")]
        inner = ",S1" if "x" in mesh else ""
        for source, target in casts:
            if not _compares_nan(source, target, recipe):
                yield (
                    f"cast/{mesh}/{dtype}:{shape}:{source}{inner}/to={target}{inner}/data={recipe}"
                )


def _compares_nan(source: str, target: str, recipe: str) -> bool:
    """Whether a max or min over ranks may meet NaN. Other matrices list those."""
    pairs = zip(source.split(","), target.split(","), strict=False)
    return recipe == "nan" and any(a in ("Pmax", "Pmin") and a != b for a, b in pairs)


def backward(meshes: Iterable[str], shape: str = UNEVEN) -> Iterator[str]:
    """Every source, target and cotangent layout; and every forced layout of the gradient."""
    for mesh in meshes:
        start, options = f"cast/{mesh}/f32:{shape}", layouts(mesh, 2)
        for source, target, grad in product(options, repeat=3):
            yield f"{start}:{source}/to={target}/grad={grad}"
        for forced, grad in product(options, repeat=2):
            yield f"{start}:{options[0]}/to={options[1]}/gradto={forced}/grad={grad}"


def backward_in_kind(meshes: Iterable[str], shape: str = UNEVEN) -> Iterator[str]:
    """Every source and target, with the cotangent laid out like the result."""
    for mesh in meshes:
        for source, target in product(layouts(mesh, 2), repeat=2):
            yield f"cast/{mesh}/f32:{shape}:{source}/to={target}/grad={target}"


def between(moves: Iterable[tuple[str, str]], shapes: Iterable[str]) -> Iterator[str]:
    for (mesh, other), shape in product(moves, shapes):
        for source, target in product(layouts(mesh, ndim(shape)), layouts(other, ndim(shape))):
            yield f"cast/{mesh}/f32:{shape}:{source}/to={target}/mesh={other}"


def round_trips(meshes: Iterable[str], shape: str = UNEVEN) -> Iterator[str]:
    """There and back, so that a cast's own result, padding and all, is cast again."""
    for mesh in meshes:
        for source, target in product(layouts(mesh, 2), repeat=2):
            yield f"cast/{mesh}/f32:{shape}:{source}/to={target}/+cast/to={source}"


def _cover(count: int) -> Iterator[str]:
    """Drawn cases, among which every two of layout entry, tag, recipe and kind of dtype meet."""
    for draw in draws("cast", count):
        dtype = draw.pick(["bool", *ALL_DTYPES, *FLOATS])
        shape = draw.pick([EVEN, UNEVEN, TINY, EMPTY, "4x0x2", "7", "0d", "3x4x5", "2x3x4x5"])
        names = ["", "extremes", "strided", "transposed"]
        recipe = draw.pick([*names, "nan", "inf"] if dtype in FLOATS else names)
        mesh = last = draw.pick(["1", "2", "3", "4", "2x2", "2x2", "2x2", "2x3", "2x3", "1x2"])
        if draw.one_in(6):
            mesh, last = draw.pick(MOVES + _GRID_MOVES)

        source = draw.pick(layouts(mesh, ndim(shape), dtype))
        target = _target(draw, last, shape, dtype)
        if _compares_nan(source, target, recipe):
            continue
        case = f"cast/{mesh}/{dtype}:{shape}:{source}/to={target}"
        case += f"/mesh={last}" if last != mesh else ""
        gradient = dtype in FLOATS and draw.one_in(3)
        if gradient and draw.one_in(3):
            case += f"/gradto={draw.pick(layouts(mesh, ndim(shape)))}"
        then = _target(draw, last, shape, dtype)
        if draw.one_in(6) and not _compares_nan(target, then, recipe):
            case += f"/+cast/to={then}"
        case += f"/grad={draw.pick(layouts(last, ndim(shape)))}" if gradient else ""
        yield case + data_part(recipe)


def _target(draw: Draw, mesh: str, shape: str, dtype: str) -> str:
    """Mostly one with no partial, as those are what every backend can reach."""
    options = layouts(mesh, ndim(shape), dtype)
    return draw.pick(options if draw.one_in(4) else [o for o in options if "P" not in o])
