"""From the forms of an op to ids: crossed over layouts, or drawn."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import product

from sbpcheck.fixtures.needs import headrooms
from sbpcheck.fixtures.recipes import recipe_of
from sbpcheck.oracle.cases.ids import case_id, parse_id
from sbpcheck.oracle.cases.tags import tags_of
from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.programs.graph import Case
from sbpcheck.oracle.tensors.dtypes import dtype_name
from sbpcheck.oracle.tensors.layout import PAVG, PMAX, PMIN, P
from sbpcheck.oracle.tensors.tensor import parse_shape
from sbpcheck.suites.axes import Draw, data_part, layouts, ndim
from sbpcheck.suites.forms import FORMS, fields

_BLANK = re.compile(r"(\w+):(\w+):\?")


def step(form: str, dtype: str, shape: str) -> str:
    """What follows the first operand, with its layouts still open."""
    return f"/{form}".format_map(fields(dtype, parse_shape(shape))) if form else ""


def opening(op: str, mesh: str, dtype: str, shape: str, form: str) -> str:
    return f"{op}/{mesh}/{dtype}:{shape}:?{step(form, dtype, shape)}"


def legal(text: str) -> Case | None:
    try:
        case = parse_id(text)
        recipe_of(case)
    except InputError:
        return None
    return None if _too_coarse(case) or _unfair(case) else case


def _too_coarse(case: Case) -> bool:
    """Whether 16-bit floats would round so often that no bound could tell a fault."""
    narrow = {dtype_name(value.type.dtype) for value in case.values} & {"f16", "bf16"}
    if not narrow or all(headroom.work in ("moves", "compares") for headroom in headrooms(case)):
        return False
    # A mean loss divides by the sum of its weights, which cancelling summands would blur.
    summed = any(weights.known_layout.axes(P, PAVG) for weights in case.fed_types[2:3])
    if summed and "weighted" in tags_of(case):
        return True
    longest = max(value.type.size for value in case.values)
    return longest > 16 or ("bf16" in narrow and (case.data == "huge" or len(case.ranks) > 4))


def _unfair(case: Case) -> bool:
    """Whether a backend could fail the case for a reason that few would call a fault."""
    if case.data in ("index-too-large", "index-negative"):
        # Only a rank that looks at an index can refuse it, however the backend lays them out.
        few = case.values[1].type.size < 2 * case.mesh.size
        return few or bool({"empty", "empty_shard"}.intersection(tags_of(case)))
    # An integer that overflows changes which of the ranks holds the largest.
    computes = any(headroom.work not in ("moves", "compares") for headroom in headrooms(case))
    compared = any({PMAX, PMIN}.intersection(tensor.known_layout) for tensor in case.fed_types)
    return case.data == "extremes" and computes and compared


def canonical(texts: Iterable[str]) -> Iterator[str]:
    """The legal ones."""
    return (case_id(case) for text in texts if (case := legal(text)))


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
    seen = [*favour, ",".join("B" * (mesh.count("x") + 1))]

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


def usual_dtype(op: str) -> str:
    return "bool" if FORMS[op].dtypes[1] == "bool" else "f32"
