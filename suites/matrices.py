"""The matrices that an op gets from its listing. A change here must go in a new `Matrix`."""

from collections.abc import Iterator
from functools import partial
from itertools import permutations, product

from sbpcheck.oracle.ops.registry import OPS
from sbpcheck.suites.axes import (
    ALL_DTYPES,
    FLOATS,
    FULL_MESHES,
    Draw,
    Level,
    Matrix,
    data_part,
    layouts,
)
from sbpcheck.suites.combinations import CROSSED_DTYPES, combined
from sbpcheck.suites.cover import DRAWS, choose_cover, drawn_case
from sbpcheck.suites.forms import opening
from sbpcheck.suites.listing import Listing
from sbpcheck.suites.matrix_builder import (
    backward,
    beside_whole,
    canonical,
    crossed,
    from_whole,
    in_rows,
    legal,
)
from sbpcheck.suites.versions import EDITIONS, Edition


def of_suite(suite: str) -> list[Matrix]:
    editions = [each for each in EDITIONS if OPS[each.listing.op].suite == suite]
    builders = [
        (_smoke, Level.SMOKE, 1),
        (_standard, Level.STANDARD, 1),
        (_full, Level.FULL, 1),
        (_even, Level.STANDARD, 2),
        (_combinations, Level.STANDARD, 5),
        (_batched, Level.STANDARD, 8),
        (_rare_gradients, Level.STANDARD, 8),
    ]
    return [
        Matrix(partial(builder, edition), level, max(since, edition.since), edition.listing.op)
        for (builder, level, since), edition in product(builders, editions)
    ]


def without_cover(listing: Listing) -> Iterator[str]:
    """The standard level's cases that are not drawn."""
    # Every form on an even split, on an uneven one with an empty shard, and with shards of
    # length 1. One axis is enough for that, and costs a tenth of two.
    yield from _lines(listing, "2", listing.shaped(4, 6), most=2, partials=True)
    yield from _lines(listing, "4", listing.shaped(5, 4), most=1, partials=False)
    yield from canonical(crossed(_first_form(listing, "2", 2, 3), "2"))
    for builder in (_dtypes, _recipes, _grids, _usual_splits):
        yield from canonical(builder(listing))


def _smoke(edition: Edition) -> Iterator[str]:
    listing = edition.listing
    forward = list(canonical(crossed(_first_form(listing, "2", 4, 6), "2", most=1)))
    yield from forward
    yield from canonical(map(backward, forward[:2]))
    for row in listing.usual_splits:
        yield from canonical([in_rows(_first_form(listing, "2", 4, 6), [row])])


def _standard(edition: Edition) -> Iterator[str]:
    yield from (listed := list(without_cover(edition.listing)))
    cover = choose_cover(edition.listing, listed) if edition.cover is None else edition.cover
    yield from filter(None, (drawn_case(edition.listing, number) for number in cover))


def _full(edition: Edition) -> Iterator[str]:
    listing = edition.listing
    for mesh in FULL_MESHES:
        # Two operands of 4 dimensions have 1,296 layouts on a grid.
        most = 1 if listing.ndim > 3 and "x" in mesh and mesh != "2x2" else 2
        yield from canonical(crossed(_first_form(listing, mesh, 5, 7), mesh, most))
    shape = "3x4x5" if listing.ndim == 2 else listing.shaped(3, 4)
    yield from _lines(listing, "3", shape, most=2, partials=False)
    yield from filter(None, (drawn_case(listing, number) for number in range(DRAWS)))


def _even(edition: Edition) -> Iterator[str]:
    """Even splits of what the other matrices list on uneven ones only, which JAX refuses."""
    listing = edition.listing
    yield from canonical(text for _, _, text in _recipe_cases(listing, "3", 6, 9))
    yield from canonical(_twice_split(listing, 12, 6))
    for mesh, layout in [("2", "S0"), ("2", "S1"), ("2x2", "S0,S1")]:
        yield from canonical([from_whole(beside_whole(_first_form(listing, mesh, 4, 6), layout))])
    for text in listing.crossed_ids:
        yield from canonical(crossed(text, text.split("/")[1]))


def _combinations(edition: Edition) -> Iterator[str]:
    """The crossing in other dtypes, every kind of mesh, and both nestings of two mesh axes."""
    listing = edition.listing
    dtypes = [dtype for dtype in CROSSED_DTYPES if dtype in (*listing.dtypes, listing.usual_dtype)]
    for dtype in dtypes:
        text = opening(listing.op, "2", dtype, listing.shaped(4, 6), listing.forms[0])
        other_indices = text.replace("/i64:", "/i32:") if dtype == listing.usual_dtype else text
        yield from canonical(crossed(other_indices, "2"), coarse=True)
    yield from combined(listing.op, partial(_forms, listing), dtypes, listing.ndim)
    for layout, other, form in [
        ("SS0,S0", "S0,S0", 0),
        ("SS1,S1", "B,B", -1),
        ("S0,S0", "SS0,S0", 0),
    ]:
        text = opening(
            listing.op, "2x2", listing.usual_dtype, listing.shaped(8, 4), listing.forms[form]
        )
        if "SS" in (
            text := text.replace("?", layout, 1).replace("?", other, 1).replace("?", "B,B")
        ):
            yield from canonical([text, from_whole(text)][: 1 + (layout == "SS0,S0")])


def _batched(edition: Edition) -> Iterator[str]:
    """A split tensor of batch, sequence and features beside whole operands, and backward.

    The gradient of such an operand, as of a weight, is a sum over the ranks.
    """
    listing = edition.listing
    splits = [("2", "S0"), ("2", "S1"), ("2", "S2"), ("2x2", "S0,S1")]
    for form, (mesh, layout) in product(listing.forms, splits):
        if "?" in form and listing.ndim == 2:
            text = opening(listing.op, mesh, listing.usual_dtype, "2x4x6", form)
            yield from canonical([from_whole(beside_whole(text, layout))])


def _rare_gradients(edition: Edition) -> Iterator[str]:
    """From a cotangent that is a mean over the ranks, and through negative indices."""
    listing = edition.listing
    for layout in ("B", "S0"):
        text = beside_whole(_first_form(listing, "2", 4, 6), layout)
        yield from canonical([f"{text}/grad=Pavg"])
        if "index-negative" in listing.recipes:
            yield from canonical([from_whole(text) + data_part("index-negative")])


def _forms(listing: Listing, mesh: str, dtype: str, even: bool) -> Iterator[str]:
    """A drawn one, and then the others in case that is illegal."""
    shape = listing.shaped(*((12, 6) if "3" in mesh else (4, 8)) if even else (5, 7))
    for form in (Draw(f"{listing.op}/{mesh}/{dtype}/{even}").pick(listing.forms), *listing.forms):
        if "?" in form or "?" not in listing.forms[0]:  # A number is no second operand.
            yield opening(listing.op, mesh, dtype, shape, form)


def _lines(listing: Listing, mesh: str, shape: str, most: int, partials: bool) -> Iterator[str]:
    """Each form in each layout; and backward, where the first operand is split."""
    splits = [f":{shape}:S{dim}" for dim in range(listing.ndim)]
    for position, form in enumerate(listing.forms):
        text = opening(listing.op, mesh, listing.usual_dtype, shape, form)
        # Operands besides the first are crossed in the first forms only.
        alone = text.count("?") == 1
        texts = list(
            crossed(text, mesh, most if position < 3 else 1, partials and (alone or not position))
        )
        yield from canonical(texts)
        split = [t for t, each in product(texts, splits) if each in t.split("/")[2]]
        few = len(split) == len(splits)
        yield from canonical(backward(t) for t in split if few or Draw(t).one_in(2))


def _dtypes(listing: Listing) -> Iterator[str]:
    """Each dtype, split and as summands. Integers are reduced at the ends of their range too."""
    form = listing.forms[0] if listing.small_form is None else listing.small_form
    for dtype in ALL_DTYPES:
        text = opening(listing.op, "2", dtype, listing.small_shape, form)
        yield (split := beside_whole(text, "S0"))
        if dtype in listing.dtypes:
            yield beside_whole(text, "P")
            yield from (in_rows(text, [row]) for row in listing.usual_splits)
        if OPS[listing.op].suite == "reduce" and dtype not in FLOATS:
            yield f"{split}/data=extremes"


def _recipes(listing: Listing) -> Iterator[str]:
    """Each recipe on uneven splits. Data of one sign shows what stands in for an empty shard."""
    for recipe, layout, text in _recipe_cases(listing, "3", 5, 7):
        yield text
        if not recipe or (recipe in ("positive", "negative") and layout == "S0"):
            yield beside_whole(_first_form(listing, "4", 3, 2), layout) + data_part(recipe)


def _recipe_cases(listing: Listing, mesh: str, m: int, n: int) -> Iterator[tuple[str, str, str]]:
    recipes = [name for name in listing.recipes if not name.startswith("index-")]
    for recipe, layout in product(["", *recipes], ["S0", "S1"]):
        text, data = beside_whole(_first_form(listing, mesh, m, n), layout), data_part(recipe)
        yield recipe, layout, both if legal(both := f"{text}/grad=B{data}") else text + data


def _grids(listing: Listing) -> Iterator[str]:
    """Each layout on 2x2, shared by operands of one shape; and two uneven splits at once."""
    dtype, shape = listing.usual_dtype, listing.shaped(4, 6)
    for form in listing.forms[: listing.forms_on_2x2]:
        text, x = opening(listing.op, "2x2", dtype, shape, form), f"{dtype}:{shape}:"
        for layout in layouts("2x2", listing.ndim, "bool" if dtype == "bool" else None):
            yield text.replace(f"{x}?", x + layout).replace("?", "B,B")
    yield from _twice_split(listing, 7, 8)


def _twice_split(listing: Listing, m: int, n: int) -> Iterator[str]:
    """Each way to split two dimensions along both axes of a mesh that is not square."""
    for layout in ("S0,S0", "S0,S1", "S1,S0", "S1,S1"):
        form = Draw(f"{listing.op}/{layout}").pick(listing.forms)
        text = opening(listing.op, "2x3", listing.usual_dtype, listing.shaped(m, n), form)
        text = beside_whole(text, layout)
        yield both if legal(both := backward(text)) else text


def _usual_splits(listing: Listing) -> Iterator[str]:
    """Each form as users shard it, evenly and not; and on a grid, each two of those ways."""
    even, uneven = listing.shaped(4, 6), listing.shaped(5, 7)
    for row, form in product(listing.usual_splits, listing.forms):
        for mesh, shape in [("2", even), ("3", uneven)]:
            text = in_rows(opening(listing.op, mesh, listing.usual_dtype, shape, form), [row])
            yield from (text, from_whole(text))
    for rows in permutations(listing.usual_splits, 2):
        form = Draw(f"{listing.op}/{rows}").pick(listing.forms)
        yield from_whole(in_rows(opening(listing.op, "2x2", listing.usual_dtype, even, form), rows))


def _first_form(listing: Listing, mesh: str, m: int, n: int) -> str:
    return opening(listing.op, mesh, listing.usual_dtype, listing.shaped(m, n), listing.forms[0])
