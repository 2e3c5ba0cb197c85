"""Even splits of what the other matrices list on uneven ones only, which JAX refuses."""

from collections.abc import Iterable, Iterator
from functools import partial

from sbpcheck.oracle.ops.registry import OPS
from sbpcheck.suites import cast, matrices
from sbpcheck.suites.axes import ALL_DTYPES, Draw, Level, Matrix
from sbpcheck.suites.filling import canonical, crossed, opening, usual_dtype
from sbpcheck.suites.forms import FORMS

# On shards of one element, a start that is clamped lies in another rank's shard.
_CLAMPED = (
    "update_slice/2/f32:2:?/f32:1:B/axis=0/start=2/traced=1",
    "update_slice/4/f32:8:?/f32:1:B/axis=0/start=9/traced=1",
    "update_slice/2/f32:4:?/f32:2:B/axis=0/start=3/traced=1",
    "slice/2/f32:2:?/axis=0/start=2/size=1/traced=1",
    "slice/4/f32:8:?/axis=0/start=9/size=1/traced=1",
)


def of_suite(suite: str) -> list[Matrix]:
    ops = [op for op in FORMS if OPS[op].suite == suite]
    return [Matrix(_casts if suite == "cast" else partial(_ops, ops), Level.STANDARD, since=2)]


def _casts() -> Iterator[str]:
    for dtype in ALL_DTYPES:
        yield from _thinned(cast.crossed(["2"], ["4x6"], dtype), 2)
        yield from cast.recipes(["3"], dtype, "6x9")
    yield from cast.crossed(["2x3"], ["12"])
    yield from cast.backward(["2"], "4x6")
    yield from _thinned(cast.backward_in_kind(["2x2", "2x3"], cast.EVEN), 4)
    yield from _thinned(cast.between(cast.MOVES, [cast.EVEN]), 2)
    yield from _thinned(cast.round_trips(["2x3"], cast.EVEN), 4)


def _ops(ops: Iterable[str]) -> Iterator[str]:
    for op in ops:
        yield from canonical(matrices.recipes_on(op, "3", "6x9"))
        yield from canonical(matrices.twice_split(op, "12x6"))
        yield from canonical(_backward_from_whole(op))
        for form in _CLAMPED:
            if form.startswith(f"{op}/"):
                yield from canonical(crossed(form, form.split("/")[1]))


def _backward_from_whole(op: str) -> Iterator[str]:
    """With a cotangent in the result's own layout, which is all that some backends take."""
    for mesh, layout, whole in [("2", "S0", "B"), ("2", "S1", "B"), ("2x2", "S0,S1", "B,B")]:
        text = opening(op, mesh, usual_dtype(op), "4x6", FORMS[op].forms[0])
        yield f"{matrices.beside_whole(text, layout)}/+cast/to={whole}/grad={whole}"


def _thinned(names: Iterable[str], one_in: int) -> Iterator[str]:
    return (name for name in names if Draw(name).one_in(one_in))
