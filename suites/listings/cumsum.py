"""The listing of `cumsum`."""

from sbpcheck.suites.listing import NUMBERS, STRIDE_RECIPES, Listing

CUMSUM = Listing(
    op="cumsum",
    forms=("axis=0", "axis=-1"),
    dtypes=NUMBERS,
    recipes=("positive", *STRIDE_RECIPES),
    usual_splits=("S0", "S1"),
    forms_on_2x2=2,
    producers=("cumsum/{mesh}/f32:{x}:{t1}P/axis=0",),
)
