"""The losses that are listed by name, beside those of `matrices`."""

from collections.abc import Iterable, Iterator
from itertools import product

from sbpcheck.suites.axes import FULL_MESHES, Draw, Level, Matrix, data_part, whole
from sbpcheck.suites.forms import opening
from sbpcheck.suites.matrix_builder import backward, canonical, crossed
from sbpcheck.suites.versions import first_listing

# The logits and the targets: split by batch, by class, and by both.
_BY_BATCH, _BY_CLASS, _BY_BOTH = ("S0", "S0"), ("S1", "B"), ("S0,S1", "S0,B")


def smoke() -> Iterator[str]:
    yield "cross_entropy/2x2/f32:8x10:S0,S1/i64:8:S0,B/reduction=mean"


def standard() -> Iterator[str]:
    for mesh, shape, (x, targets) in [
        ("2", "8x10", _BY_CLASS),
        ("3", "7x5", _BY_BATCH),
        ("4", "8x3", _BY_BATCH),
        ("3", "7x5", _BY_CLASS),
        ("2x2", "8x10", _BY_BOTH),
    ]:
        yield from _as_users_split_them(mesh, shape, x, targets)
    yield from _crossed(["2x2"])
    # A rank with no classes. Few, as ranks that diverge cost a second each time.
    for op, reduction in product(["cross_entropy", "nll"], ["mean", "sum", "none"]):
        yield f"{op}/4/f32:3x5:S1/i64:3:B/reduction={reduction}"


def full() -> Iterator[str]:
    yield from _crossed(FULL_MESHES)
    yield from _as_users_split_them("4", "3x5", *_BY_CLASS)


MATRICES = [
    Matrix(smoke, Level.SMOKE, since=1),
    Matrix(standard, Level.STANDARD, since=1),
    Matrix(full, Level.FULL, since=1),
]


def _as_users_split_them(mesh: str, shape: str, x: str, targets: str) -> Iterator[str]:
    """Every form with every kind of target, and backward for a third of them."""
    for op, recipe in product(["cross_entropy", "nll"], ["", "ignored", "rank0-ignored", "huge"]):
        for form in (
            first_listing(op).forms if op == "cross_entropy" or recipe == "rank0-ignored" else ()
        ):
            text = opening(op, mesh, "f32", shape, form)
            text = text.replace("?", x, 1).replace("?", targets, 1).replace("?", whole(mesh))
            with_gradient = Draw(text + recipe).one_in(3)
            yield from canonical(
                [backward(text, recipe) if with_gradient else text + data_part(recipe)]
            )


def _crossed(meshes: Iterable[str]) -> Iterator[str]:
    """Every layout of the first two operands, each in a drawn form."""
    for mesh, op in product(meshes, ["cross_entropy", "nll", "mse", "log_softmax", "softmax"]):
        forms = [opening(op, mesh, "f32", "8x10", form) for form in first_listing(op).forms]
        for texts in zip(*(crossed(form, mesh) for form in forms), strict=True):
            draw = Draw(texts[0])
            text = draw.pick(texts)
            yield from canonical([backward(text) if draw.one_in(6) else text])
