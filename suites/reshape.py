"""The reshapes that are listed by name, beside those of `matrices`."""

from collections.abc import Iterable, Iterator
from itertools import product

from sbpcheck.suites.axes import FULL_MESHES, Draw, Level, Matrix
from sbpcheck.suites.matrix_builder import backward, canonical, crossed

_RESHAPES = {
    "4x6": ("24", "6x4", "4x2x3", "2x2x6", "-1x3", "4x1x6"),
    "8x8": ("2x32", "64", "16x4", "2x4x8"),
    "2x6": ("12", "3x4"),
    "5x7": ("35", "7x5", "5x7x1"),
    "5x4": ("5x2x2", "10x2"),
    "3x2": ("6",),
    "6": ("2x3", "3x2"),
    "12": ("2x-1",),
    "2x3x4": ("6x4", "2x12", "4x6"),
    "1x6": ("6", "6x1"),
    "1": ("0d",),
    "0d": ("1x1",),
    "0x3": ("3x0",),
    "4x0": ("2x2x0",),
}
# The other ops, on shapes with lengths of 1 that are global, or local only.
_RELATIVES = (
    "squeeze/{mesh}/f32:2x1x4:?",
    "squeeze/{mesh}/f32:4x2:?/axis=0",
    "squeeze/{mesh}/f32:1x4:?/axis=0",
    "flatten/{mesh}/f32:2x4x3:?/end=1",
    "flatten/{mesh}/f32:3x5x2:?/start=1",
    "expand_dims/{mesh}/f32:5x2:?/axis=1",
    "transpose/{mesh}/f32:5x3:?",
    "transpose/{mesh}/f32:2x3x5:?/perm=1,2,0",
)


def standard() -> Iterator[str]:
    yield from _crossed(["2", "3", "4", "2x2"])
    yield "reshape/2/f32:0x3:S1/shape=0"


def full() -> Iterator[str]:
    yield from _crossed(FULL_MESHES)
    yield from (
        "flatten/2/f32:0x3:B",
        "reshape/2/f32:3x0:S0/shape=0x3",
        "reshape/2/f32:3x0:S0/shape=0",
    )


MATRICES = [Matrix(standard, Level.STANDARD, since=1), Matrix(full, Level.FULL, since=1)]


def _crossed(meshes: Iterable[str]) -> Iterator[str]:
    reshapes = [
        f"reshape/{{mesh}}/f32:{source}:?/shape={target}"
        for source, targets in _RESHAPES.items()
        for target in targets
    ]
    for mesh, form in product(meshes, [*reshapes, *_RELATIVES]):
        texts = list(crossed(form.format(mesh=mesh), mesh))
        yield from canonical(texts)
        yield from canonical(backward(text) for text in texts if Draw(text).one_in(6))
