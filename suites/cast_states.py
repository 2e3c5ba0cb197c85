"""Casts that a framework may do in another way: by their size, their mesh, or its own state."""

from collections.abc import Iterable, Iterator
from itertools import product

from sbpcheck.suites.axes import ALL_DTYPES, FLOATS, Draw, Level, Matrix, draws, layouts
from sbpcheck.suites.cast import EVEN, UNEVEN, crossed, thinned
from sbpcheck.suites.combinations import combined

_SETUPS = ("flattened", "sliced", "async", "planner")
# An all-gather, an all-to-all, an all-reduce and a reduce-scatter.
_COLLECTIVES = (("S0", "B"), ("S1", "S0"), ("P", "B"), ("P", "S1"))


def _large() -> Iterator[str]:
    """Collective libraries change their algorithm with the size of a message."""
    yield from crossed(["2"], ["512x512"])
    yield from thinned(_to_whole_values(crossed(["2x2"], ["512x512"])), 12)
    sizes = [
        ("3", "f32:515x511"),
        ("4", "f32:1024x1024"),
        ("2", "bf16:512x1024"),
        ("4", "i32:512x512"),
    ]
    for (mesh, x), (source, target) in product(sizes, _COLLECTIVES):
        yield f"cast/{mesh}/{x}:{source}/to={target}"


def _meshes() -> Iterator[str]:
    yield from _to_whole_values(crossed(["2x1"], ["4x6"]))
    yield from thinned(crossed(["2x1", "3x1"], [UNEVEN]), 8)
    for draw in draws("cast/3-d", 60):
        mesh, shape = draw.pick(["2x2x2", "2x2x2", "1x2x2", "2x2x1"]), draw.pick(["8x8", UNEVEN])
        source = draw.pick(layouts(mesh, 2))
        target = draw.pick([each for each in layouts(mesh, 2) if "P" not in each])
        yield f"cast/{mesh}/f32:{shape}:{source}/to={target}" + f"/grad={target}" * draw.one_in(4)
    yield from combined("cast", _template, ALL_DTYPES)


def _template(mesh: str, dtype: str, even: bool) -> list[str]:
    return [f"cast/{mesh}/{dtype}:{EVEN if even else UNEVEN}:?/to=?"]


def _named_ranks() -> Iterator[str]:
    yield from crossed(["2@1,0", "3@2,0,1"], ["4"])
    yield from _to_whole_values(crossed(["2@1,0", "2@2-3", "4@3,2,1,0"], ["4x8"]))
    yield from thinned(_to_whole_values(crossed(["2x2@0,2,1,3", "2x2@3,1,0,2"], ["4x8"])), 8)


def _both_nestings() -> Iterator[str]:
    for (mesh, shape, one_in), strided in product(
        [("2x2", "4x8", 1), ("2x3", EVEN, 4), ("2x2", UNEVEN, 4)], ["SS0,S0", "SS1,S1"]
    ):
        start = f"cast/{mesh}/f32:{shape}"
        for other in thinned([*layouts(mesh, 2), "SS0,S0", "SS1,S1"], one_in):
            yield f"{start}:{other}/to={strided}"
            if "P" not in other:
                yield f"{start}:{strided}/to={other}" + f"/grad={other}" * Draw(other).one_in(2)
    for strided, plain in product(["SS0,B,S0", "B,SS0,S0", "SS0,SS0,S0"], ["B,B,B", "S0,S0,S0"]):
        yield f"cast/2x2x2/f32:8:{strided}/to={plain}"


def _nan_through_extremes() -> Iterator[str]:
    for dtype, source, target in product(FLOATS, ["Pmax", "Pmin"], ["B", "S0"]):
        yield f"cast/2/{dtype}:4x6:{source}/to={target}/data=nan"


def _set_up() -> Iterator[str]:
    for setup in _SETUPS:
        both_axes = [f"{x}:{e},{e}/to=B,B" for x in ("2", "8", "7") for e in ("S0", "P")]
        names = [f"cast/2x2/f32:{each}" for each in (*both_axes, "8:SS0,S0/to=B,B")]
        names += [f"cast/2/f32:4x6:{source}/to={target}" for source, target in _COLLECTIVES]
        names += ["cast/2x2/f32:4x8:S0,S1/to=B,B/grad=P,P", "cast/2x2x2/f32:9:P,S0,S0/to=B,B,B"]
        yield from (f"{name}/setup={setup}" for name in names)
        others = _to_whole_values(crossed(["2x2"], ["4x8", UNEVEN]))
        yield from thinned((f"{name}/setup={setup}" for name in others), 12)


def _to_whole_values(names: Iterable[str]) -> Iterator[str]:
    """Those with no partial target, as those are what every backend can reach."""
    return (name for name in names if "P" not in name.partition("/to=")[2])


MATRICES = [
    Matrix(ids, Level.STANDARD, since=5)
    for ids in (_large, _meshes, _named_ranks, _both_nestings, _nan_through_extremes, _set_up)
]
