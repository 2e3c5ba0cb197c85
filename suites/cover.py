"""An op's cover: a few of its drawn cases, which meet all conditions that any of them meets.

A condition is a mesh, a dtype, or a pair of layout entries, tags, recipes and kinds of dtype.
"""

from collections.abc import Iterable
from itertools import combinations

from sbpcheck.oracle.cases.ids import parse_program
from sbpcheck.oracle.cases.program import ProgramCase
from sbpcheck.oracle.tensors.dtypes import dtype_name
from sbpcheck.suites.axes import STANDARD_MESHES, Draw, data_part, layouts
from sbpcheck.suites.forms import opening
from sbpcheck.suites.listing import Listing
from sbpcheck.suites.matrix_builder import backward, drawn, legal

DRAWS = 500  # The full level has them all.


def drawn_case(listing: Listing, number: int) -> str | None:
    """None if that draw is illegal."""
    choice = Draw(f"forms/{listing.op}/{number}")
    mesh = choice.pick([*STANDARD_MESHES, "2", "3", "4", "2x2"])
    dtype, shape = choice.pick([*listing.dtypes, "f32"]), choice.pick(listing.drawn_shapes)
    text = drawn(choice, opening(listing.op, mesh, dtype, shape, choice.pick(listing.forms)), mesh)
    recipe = choice.pick(["", "", *listing.recipes])
    if not (plain := legal(text)) or (listing.regroups and _regroups_nothing(plain)):
        return None
    if choice.one_in(5):
        last = plain.values[-1].type
        text += f"/+cast/to={choice.pick([o for o in layouts(mesh, last.ndim) if 'P' not in o])}"
    with_gradient = legal(backward(text, recipe)) if choice.one_in(2) else None
    case = with_gradient or legal(text + data_part(recipe))
    return case.id if case else None


def choose_cover(listing: Listing, listed: Iterable[str]) -> tuple[int, ...]:
    """The numbers of the draws that meet what the op's `listed` ids do not."""
    met = set[object]().union(*map(_conditions, listed))
    names = {n: name for n in range(DRAWS) if (name := drawn_case(listing, n))}
    unmet = {number: _conditions(name) - met for number, name in names.items()}
    chosen: list[int] = []
    while unmet := {number: rest for number, rest in unmet.items() if rest}:
        chosen.append(max(unmet, key=lambda n: len(unmet[n])))
        unmet = {number: rest - unmet[chosen[-1]] for number, rest in unmet.items()}
    return tuple(sorted(chosen))


def _conditions(name: str) -> set[object]:
    case = parse_program(name)
    x = case.values[0].type
    entries = {str(entry).rstrip("0123") for entry in x.known_layout}
    features = sorted({*entries, *case.tags("chunk"), f"data={case.data}", x.kind})
    return {*combinations(features, 2), str(x.mesh), dtype_name(x.dtype)}


def _regroups_nothing(case: ProgramCase) -> bool:
    """Whether it merges or splits the dimensions of an empty tensor."""
    x, y = case.values[0].type, case.values[-1].type
    lengths = [[length for length in tensor.shape if length != 1] for tensor in (x, y)]
    return x.size == 0 and lengths[0] != lengths[1]
