"""From ids with open layouts to legal ones: crossed over those layouts, or drawn."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import product

from sbpcheck.oracle.cases.ids import parse_program
from sbpcheck.oracle.cases.program import ProgramCase
from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.programs.needs import headrooms
from sbpcheck.oracle.tensors.dtypes import dtype_name
from sbpcheck.oracle.tensors.layout import PAVG, P
from sbpcheck.suites.axes import Draw, data_part, layouts, ndim, whole

_BLANK = re.compile(r"(\w+):(\w+):\?")


def legal(text: str, coarse: bool = False) -> ProgramCase | None:
    """Only with `coarse` may 16-bit floats be added up in large numbers."""
    try:
        case = parse_program(text)
        case.recipe()
    except InputError:
        return None
    return case if (coarse or not _is_coarse(case)) and case.is_fair() else None


def canonical(texts: Iterable[str], coarse: bool = False) -> Iterator[str]:
    """The legal ones."""
    return (case.id for text in texts if (case := legal(text, coarse)))


def _is_coarse(case: ProgramCase) -> bool:
    """Whether 16-bit floats round so often that no derived bound can tell a fault."""
    narrow = {dtype_name(value.type.dtype) for value in case.values} & {"f16", "bf16"}
    if not narrow or all(headroom.work in ("moves", "compares") for headroom in headrooms(case)):
        return False
    # A mean loss divides by the sum of its weights, which cancelling summands would blur.
    summed = any(weights.known_layout.axes(P, PAVG) for weights in case.fed_types[2:3])
    if summed and "weighted" in case.tags():
        return True
    longest = max(value.type.size for value in case.values)
    return longest > 16 or ("bf16" in narrow and (case.data == "huge" or len(case.ranks) > 4))


def crossed(text: str, mesh: str, most: int = 2, partials: bool = False) -> Iterator[str]:
    """Every layout for the first `most` operands, and a drawn one for each of the others.

    With `partials`, the first has every partial that its dtype allows, and not only P.
    """
    blanks = _BLANK.findall(text)[:most]
    options = [
        _options(mesh, dtype, shape, partials and position == 0)
        for position, (dtype, shape) in enumerate(blanks)
    ]
    for chosen in product(*options):
        filled = text
        for layout in chosen:
            filled = filled.replace("?", layout, 1)
        yield drawn(Draw(filled), filled, mesh, favour=chosen)


def _options(mesh: str, dtype: str, shape: str, partials: bool) -> Sequence[str]:
    return layouts(mesh, ndim(shape), dtype if partials or dtype == "bool" else None)


def drawn(draw: Draw, text: str, mesh: str, favour: Sequence[str] = ()) -> str:
    """With each open layout drawn. Half are one seen before, as signatures mostly want that."""
    seen = [*favour, whole(mesh)]

    def fill(blank: re.Match[str]) -> str:
        options = _options(mesh, blank[1], blank[2], partials=draw.one_in(2))
        familiar = [layout for layout in seen if layout in options]
        first = len(seen) == 1
        seen.append(draw.pick(familiar if not first and draw.one_in(2) else options))
        return f"{blank[1]}:{blank[2]}:{seen[-1]}"

    return _BLANK.sub(fill, text)


def backward(text: str, recipe: str = "") -> str:
    """With a cotangent in a drawn layout; or illegal, if it can have no gradient."""
    case = legal(text)
    last = case and case.values[-1].type
    layout = Draw(f"{text}/grad").pick(layouts(str(last.mesh), last.ndim)) if last else "?"
    return f"{text}/grad={layout}{data_part(recipe)}"


def every_variant(suite: str) -> Iterator[str]:
    """Each of a suite's scenarios, with every combination of its options' values."""
    from sbpcheck.oracle.cases.scenarios import SCENARIOS  # Only these ids need the models.

    for scenario in (each for each in SCENARIOS.values() if each.suite == suite):
        for values in product(*(option.simple for option in scenario.options.values())):
            yield scenario.case(dict(zip(scenario.options, values, strict=True))).id


def in_rows(text: str, rows: Iterable[str]) -> str:
    """With the operands laid out by one row of entries on each mesh axis."""
    for entries in zip(*map(str.split, rows), strict=True):
        text = text.replace("?", ",".join(entries), 1)
    return text


def beside_whole(text: str, layout: str) -> str:
    """With the first operand in a layout, and the others in B."""
    return text.replace("?", layout, 1).replace("?", whole(text.split("/")[1]))


def from_whole(text: str) -> str:
    """Backward from a cotangent in the result's own layout. Some backends take no other."""
    layout = whole(text.split("/")[1])
    return f"{text}/+cast/to={layout}/grad={layout}"
