"""A listing: all that the suites and the fuzzer know of an op besides its record."""

from msgspec import Struct

from sbpcheck.suites.axes import ALL_DTYPES

NUMBERS = ALL_DTYPES[1:]
# Recipes: for any op, for one that only moves values, and for one that takes indices.
STRIDE_RECIPES = ("strided", "transposed")
MOVE_RECIPES = ("nan", "inf", "extremes", *STRIDE_RECIPES)
INDEX_RECIPES = ("one-index", "first-shard", "index-too-large", "index-negative")
ANY_SHAPES = (
    *("4x8", "12x6", "5x7", "5x7", "3x5", "2x2", "1x2", "3x1", "0x3"),
    *("7", "0d", "2x1x3", "3x4x5", "2x3x2x5"),
)


class Listing(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The arguments, dtypes and shapes with which an op is tested.

    Never change a default: frozen_listings.json leaves out the fields that are at theirs.
    """

    op: str
    # Each is what follows the first operand in an id; see `forms.py`. The first is used most.
    # An op with one operand and no arguments has `("",)`.
    forms: tuple[str, ...]
    dtypes: tuple[str, ...]  # for drawn cases. Every dtype that the op accepts gets one case.
    recipes: tuple[str, ...]

    # The first operand.
    usual_dtype: str = "f32"
    shape: str = "{m}x{n}"  # m and n are filled in, with lengths that split evenly and unevenly.
    drawn_shapes: tuple[str, ...] = ANY_SHAPES
    # For the cases that try each dtype. With 16-bit floats, a tensor may have 16 elements.
    small_shape: str = "4x4"
    small_form: str | None = None  # if not the first

    # How users shard the op: each row has an entry for every operand, such as "S0 B B".
    usual_splits: tuple[str, ...] = ()
    forms_on_2x2: int = 1  # how many of its forms meet every layout on that mesh
    crossed_ids: tuple[str, ...] = ()  # whole ids, each listed with every layout for its `?`
    # For an op that merges or splits dimensions: draw no case that does so to an empty tensor.
    # Frameworks hang on those, so the reshape suite lists a few by hand.
    regroups: bool = False

    # Id templates whose result is partial, or has no SBP form. The chain suite runs every other
    # op after each. `_produced` in chain.py explains their fields.
    producers: tuple[str, ...] = ()
    # Whether each of its forms follows each producer, as they differ in what they do to summands.
    every_form_in_chains: bool = False

    def shaped(self, m: int, n: int) -> str:
        return self.shape.format(m=m, n=n)

    @property
    def ndim(self) -> int:
        return self.shape.count("x") + 1
