"""The matrices that every op with forms has, whatever its suite."""

import json
from collections.abc import Iterable, Iterator
from functools import cache, partial
from itertools import product
from pathlib import Path

from sbpcheck.oracle.cases.program import ProgramCase
from sbpcheck.oracle.ops.registry import OPS
from sbpcheck.suites.axes import (
    ALL_DTYPES,
    FLOATS,
    FULL_MESHES,
    STANDARD_MESHES,
    Draw,
    Level,
    Matrix,
    data_part,
    layouts,
)
from sbpcheck.suites.filling import backward, canonical, crossed, drawn, legal, opening, usual_dtype
from sbpcheck.suites.forms import FORMS

# For each op, the numbers of the draws that the standard level has. `tests/choose_cover.py` adds.
COVER = Path(__file__).with_name("cover.json")
DRAWS = 500
_REGROUPING = ("reshape", "reshape_like", "flatten", "matmul")
# Their own suites cross their layouts on 2x2.
_CROSSED = (
    "gather",
    "gather_along",
    "embedding",
    "reshape",
    *(n for n in OPS if OPS[n].suite == "loss"),
)
_SHAPES = (
    "4x8",
    "12x6",
    "5x7",
    "5x7",
    "3x5",
    "2x2",
    "1x2",
    "3x1",
    "0x3",
    "7",
    "0d",
    "2x1x3",
    "3x4x5",
    "2x3x2x5",
)


def of_suite(suite: str) -> list[Matrix]:
    ops = [op for op in FORMS if OPS[op].suite == suite]
    return [
        Matrix(partial(each, ops), level, since=1)
        for level, each in zip(Level, (_smoke, _standard, _full), strict=True)
    ]


def _smoke(ops: Iterable[str]) -> Iterator[str]:
    for op in ops:
        forward = list(canonical(crossed(_first_form(op, "2", "4x6"), "2", most=1)))
        yield from forward
        yield from canonical(map(backward, forward[:2]))


def _standard(ops: Iterable[str]) -> Iterator[str]:
    for op in ops:
        # Every form on an even split, on an uneven one with an empty shard, and with shards of
        # length 1. One axis is enough for that, and costs a tenth of two.
        yield from _lines(op, "2", "4x6", most=2, partials=True)
        yield from _lines(op, "4", "5x4", most=1, partials=False)
        yield from canonical(crossed(_first_form(op, "2", "2x3"), "2"))
        yield from canonical([*_dtypes(op), *_recipes(op), *_grids(op)])
        yield from filter(None, (draw(op, number) for number in _cover().get(op, ())))


def _full(ops: Iterable[str]) -> Iterator[str]:
    for op in ops:
        for mesh in FULL_MESHES:
            yield from canonical(crossed(_first_form(op, mesh, "5x7"), mesh))
        yield from _lines(op, "3", "3x4x5", most=2, partials=False)
        yield from filter(None, (draw(op, number) for number in range(DRAWS)))


def _lines(op: str, mesh: str, shape: str, most: int, partials: bool) -> Iterator[str]:
    """Each form in each layout; and backward, where the first operand is split."""
    for position, form in enumerate(FORMS[op].forms):
        text = opening(op, mesh, usual_dtype(op), shape, form)
        # Operands besides the first are crossed in the first forms only.
        alone = text.count("?") == 1
        texts = list(
            crossed(text, mesh, most if position < 3 else 1, partials and (alone or not position))
        )
        yield from canonical(texts)
        split = [t for t, dim in product(texts, "01") if f":{shape}:S{dim}" in t.split("/")[2]]
        yield from canonical(backward(t) for t in split if len(split) == 2 or Draw(t).one_in(2))


def _first_form(op: str, mesh: str, shape: str, dtype: str = "") -> str:
    return opening(op, mesh, dtype or usual_dtype(op), shape, FORMS[op].forms[0])


def beside_whole(text: str, layout: str) -> str:
    """With the first operand in a layout, and the others in B."""
    return text.replace("?", layout, 1).replace("?", ",".join("B" * len(layout.split(","))))


def _dtypes(op: str) -> Iterator[str]:
    """Each dtype, split and as summands. Integers are reduced at the ends of their range too."""
    for dtype in ALL_DTYPES:
        text = _first_form(op, "2", "4x4", dtype)
        yield (split := beside_whole(text, "S0"))
        if dtype in FORMS[op].dtypes:
            yield beside_whole(text, "P")
        if OPS[op].suite == "reduce" and dtype not in FLOATS:
            yield f"{split}/data=extremes"


def _recipes(op: str) -> Iterator[str]:
    """Each recipe on uneven splits. Data of one sign shows what stands in for an empty shard."""
    for recipe, layout, text in _recipe_cases(op, "3", "5x7"):
        yield text
        if not recipe or (recipe in ("positive", "negative") and layout == "S0"):
            yield beside_whole(_first_form(op, "4", "3x2"), layout) + data_part(recipe)


def recipes_on(op: str, mesh: str, shape: str) -> Iterator[str]:
    """Each recipe on each split of a matrix."""
    return (text for _, _, text in _recipe_cases(op, mesh, shape))


def _recipe_cases(op: str, mesh: str, shape: str) -> Iterator[tuple[str, str, str]]:
    recipes = [name for name in FORMS[op].recipes if not name.startswith("index-")]
    for recipe, layout in product(["", *recipes], ["S0", "S1"]):
        text, data = beside_whole(_first_form(op, mesh, shape), layout), data_part(recipe)
        yield recipe, layout, both if legal(both := f"{text}/grad=B{data}") else text + data


def _grids(op: str) -> Iterator[str]:
    """Each layout on 2x2, shared by operands of one shape; and two uneven splits at once."""
    forms = FORMS[op].forms
    # A reduction over everything meets both mesh axes.
    for form in forms[: 2 if OPS[op].suite == "reduce" else 1] if op not in _CROSSED else ():
        text, x = opening(op, "2x2", usual_dtype(op), "4x6", form), f"{usual_dtype(op)}:4x6:"
        for layout in layouts("2x2", 2, "bool" if usual_dtype(op) == "bool" else None):
            yield text.replace(f"{x}?", x + layout).replace("?", "B,B")
    yield from twice_split(op, "7x8")


def twice_split(op: str, shape: str) -> Iterator[str]:
    """Each way to split a matrix along both axes of a mesh that is not square."""
    for layout in ("S0,S0", "S0,S1", "S1,S0", "S1,S1"):
        form = Draw(f"{op}/{layout}").pick(FORMS[op].forms)
        text = beside_whole(opening(op, "2x3", usual_dtype(op), shape, form), layout)
        yield both if legal(both := backward(text)) else text


def draw(op: str, number: int) -> str | None:
    """One of an op's drawn cases, or None if that draw is illegal."""
    choice, forms = Draw(f"forms/{op}/{number}"), FORMS[op]
    mesh = choice.pick([*STANDARD_MESHES, "2", "3", "4", "2x2"])
    dtype, shape = choice.pick([*forms.dtypes, "f32"]), choice.pick(_SHAPES)
    text = drawn(choice, opening(op, mesh, dtype, shape, choice.pick(forms.forms)), mesh)
    recipe = choice.pick(["", "", *forms.recipes])
    if not (plain := legal(text)) or _regroups_nothing(plain):
        return None
    if choice.one_in(5):
        last = plain.values[-1].type
        text += f"/+cast/to={choice.pick([o for o in layouts(mesh, last.ndim) if 'P' not in o])}"
    with_gradient = legal(backward(text, recipe)) if choice.one_in(2) else None
    case = with_gradient or legal(text + data_part(recipe))
    return case.id if case else None


def _regroups_nothing(case: ProgramCase) -> bool:
    """Whether it merges or splits the dimensions of an empty tensor.

    Frameworks loop for ever on some of those, and each costs a timeout, so they are listed by name.
    """
    x, y = case.values[0].type, case.values[-1].type
    lengths = [[length for length in tensor.shape if length != 1] for tensor in (x, y)]
    return x.size == 0 and case.steps[0].op in _REGROUPING and lengths[0] != lengths[1]


@cache
def _cover() -> dict[str, list[int]]:
    chosen: dict[str, list[int]] = json.loads(COVER.read_text())
    return chosen
