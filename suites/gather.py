"""The gather suite."""

from collections.abc import Iterable, Iterator
from itertools import product

from sbpcheck.suites.axes import (
    ALL_DTYPES,
    FLOATS,
    FULL_MESHES,
    STANDARD_MESHES,
    Draw,
    Level,
    Matrix,
    data_part,
    draws,
    layouts,
    ndim,
)
from sbpcheck.suites.forms import opening
from sbpcheck.suites.matrix_builder import canonical, crossed
from sbpcheck.suites.versions import first_listing

# Shapes of x and of the indices. There are enough indices for every shard's edges and a repeat.
EVEN, UNEVEN, TINY, GRID = ("4x8", "12"), ("5x7", "9"), ("1x2", "3"), ("5x7", "3x5")
# On one mesh axis, the layouts of x and the indices that give S0, S1, P and B for free.
_SIGNATURES = (("B", "S0"), ("S1", "B"), ("S0", "B"), ("B", "B"))
_WITH_INDICES = ("gather", "gather_along", "embedding", "scatter_add")


def smoke() -> Iterator[str]:
    yield from _crossed(["2"], [UNEVEN])
    yield from _gather_then_cast("8x12", "8", ["S0,S1"])
    yield from _backward(["2"], [UNEVEN])


def standard() -> Iterator[str]:
    targets = [",".join(pair) for pair in product(["S0", "S1", "B"], repeat=2)]
    yield from _gather_then_cast("1024x1024", "64", targets)
    yield from _crossed(["2", "2x2"], [EVEN, UNEVEN])
    yield from _crossed(["1", "3", "4"], [UNEVEN, TINY])
    yield from _crossed(["2"], [GRID, TINY, ("3x4x5", "7"), ("7", "9")])
    yield from (f"gather/1x2/f32:1x2:S1,S0/i64:1:B,S0/axis={axis}" for axis in (0, 1))
    yield from _backward(["3", "4"], [UNEVEN])
    yield from _cover(400)


def full() -> Iterator[str]:
    yield from _crossed(FULL_MESHES, [("24x48", "24"), UNEVEN, TINY, GRID, ("3x4x5", "7")])
    yield from _backward(["2x2", "2x3"], [UNEVEN, GRID])
    yield from _cover(5000)


def relatives() -> Iterator[str]:
    """The other ops that take indices, where `matrices` does not reach."""
    for form in (
        "gather_along/2x2/f32:4x6:?/i64:4x5:?/axis=1",
        "embedding/2x2/f32:7x5:?/i64:9:?",
        "gather_along/2/f32:4x2:?/i64:2x2:?/axis=1",
    ):
        yield from canonical(crossed(form, form.split("/")[1]))
    for op, recipe in product(_WITH_INDICES, ["index-too-large", "index-negative"]):
        for form in first_listing(op).forms[:2]:
            text = opening(op, "2", "f32", "4x6", form)
            yield from canonical(f"{case}/data={recipe}" for case in crossed(text, "2", most=1))
    # The ranks do not divide the classes. With 6 samples, one rank has too many positives.
    yield from _sampled("50x4", 10, 24, ["1", "2", "3", "4", "2x2"], ["S0", "B"])
    yield from _sampled("50x4", 10, 6, ["2", "3"], ["S0"], "/data=first-shard")


def _sampled(
    weight: str,
    labels: int,
    samples: int,
    meshes: Iterable[str],
    entries: Iterable[str],
    data: str = "",
) -> Iterator[str]:
    for mesh, entry in product(meshes, entries):
        split, other = (",".join([each] * (mesh.count("x") + 1)) for each in ("S0", entry))
        case = (
            f"partial_fc_sample/{mesh}/f32:{weight}:{split}/i32:{labels}:{other}/samples={samples}"
        )
        yield from (case + data, f"{case}/grad={split}{data}")


MATRICES = [
    Matrix(smoke, Level.SMOKE, since=1, op="gather"),
    Matrix(standard, Level.STANDARD, since=1, op="gather"),
    Matrix(full, Level.FULL, since=1, op="gather"),
    Matrix(relatives, Level.STANDARD, since=1),
    # As many classes as in practice. Rows of 128 would show no more, and take 300 MB.
    Matrix(lambda: _sampled("50000x16", 512, 5000, ["4"], ["S0"]), Level.FULL, since=1),
]


def _gather_then_cast(shape: str, count: str, targets: Iterable[str]) -> Iterator[str]:
    """Every pair of signatures on 2x2, cast to each target; and again, ending on a 1-D mesh."""
    for ((x0, i0), (x1, i1)), target in product(product(_SIGNATURES, repeat=2), targets):
        case = f"gather/2x2/f32:{shape}:{x0},{x1}/i32:{count}:{i0},{i1}/axis=0/+cast/to={target}"
        yield case
        yield f"{case}/+cast/to=B/mesh=4"


def _crossed(meshes: Iterable[str], shapes: Iterable[tuple[str, str]]) -> Iterator[str]:
    """Every layout of x, with every layout of the indices, along every axis."""
    for mesh, (shape, count) in product(meshes, shapes):
        dims = ndim(shape)
        for x, i, axis in product(layouts(mesh, dims), layouts(mesh, ndim(count)), range(dims)):
            yield f"gather/{mesh}/f32:{shape}:{x}/i64:{count}:{i}/axis={axis}"


def _backward(meshes: Iterable[str], shapes: Iterable[tuple[str, str]]) -> Iterator[str]:
    """The crossed cases, each from a cotangent in a drawn layout."""
    for mesh, (shape, count) in product(meshes, shapes):
        options = layouts(mesh, ndim(shape) + ndim(count) - 1)
        for case in _crossed([mesh], [(shape, count)]):
            yield f"{case}/grad={Draw(case).pick(options)}"


def _cover(count: int) -> Iterator[str]:
    """Drawn cases, among which every two of layout entry, tag, recipe and kind of dtype meet."""
    for draw in draws("gather", count):
        mesh = draw.pick([*STANDARD_MESHES, "2", "3", "2x2"])
        dtype = draw.pick(["bool", "bool", *ALL_DTYPES, *FLOATS])
        shape = draw.pick(["12x12", "5x7", "5x7", "1x2", "7", "3x4x5", "2x3x4x5", "4x0"])
        lengths = shape.split("x")
        axis = draw.pick(range(-len(lengths), len(lengths)))
        picked = draw.pick(["9", "9", "9", "12", "1", "0", "3x2", "0d"])
        picked = "0" if lengths[axis] == "0" else picked
        index = draw.pick(["i32", "i64"])
        recipes = ["", "extremes", "one-index", "strided", "transposed"]
        recipe = draw.pick([*recipes, "nan", "inf"] if dtype in FLOATS else recipes)

        x = f"{dtype}:{shape}:{draw.pick(layouts(mesh, len(lengths), dtype))}"
        indices = f"{index}:{picked}:{draw.pick(layouts(mesh, ndim(picked)))}"
        case = f"gather/{mesh}/{x}/{indices}/axis={axis}"
        dims = len(lengths) + ndim(picked) - 1
        if draw.one_in(3):
            case += f"/+cast/to={draw.pick(layouts(mesh, dims, dtype))}"
        if dtype in FLOATS and draw.one_in(2):
            case += f"/grad={draw.pick(layouts(mesh, dims))}"
        yield case + data_part(recipe)
