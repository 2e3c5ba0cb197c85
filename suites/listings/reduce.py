"""Listings of the reductions. Their second form reduces all axes, so it meets both of 2x2."""

from sbpcheck.suites.axes import ALL_DTYPES, FLOATS
from sbpcheck.suites.listing import MOVE_RECIPES, NUMBERS, STRIDE_RECIPES, Listing

_COMPARED = (*MOVE_RECIPES, "ties", "negative", "positive")
_REDUCED = ("axis=0", "", "axis=-1", "axis=0/keepdims=1", "axis=0,-1", "keepdims=1")

SUM = Listing(
    op="sum",
    forms=_REDUCED,
    dtypes=ALL_DTYPES,
    recipes=("positive", *STRIDE_RECIPES),
    forms_on_2x2=2,
    producers=(
        "sum/{mesh}/f32:{k}x{x}:{t1}S0/axis=0",
        "sum/{mesh}/i64:{k}x{x}:{t1}S0/axis=0",
        "sum/{mesh}/f32:{k}x{n}:{t1}S0",
    ),
)
MEAN = Listing(
    op="mean",
    forms=_REDUCED,
    dtypes=FLOATS,
    recipes=("positive", *STRIDE_RECIPES),
    forms_on_2x2=2,
    producers=("mean/{mesh}/f32:{k}x{x}:{t1}S0/axis=0",),
)
MAX = Listing(
    op="max",
    forms=_REDUCED,
    dtypes=ALL_DTYPES,
    recipes=_COMPARED,
    forms_on_2x2=2,
    producers=("max/{mesh}/f32:{k}x{x}:{t1}S0/axis=0",),
)
MIN = Listing(
    op="min",
    forms=_REDUCED,
    dtypes=ALL_DTYPES,
    recipes=_COMPARED,
    forms_on_2x2=2,
    producers=("min/{mesh}/f32:{k}x{x}:{t1}S0/axis=0",),
)
ARGMAX = Listing(
    op="argmax",
    forms=("axis=0", "", "axis=-1", "axis=0/keepdims=1", "keepdims=1"),
    dtypes=NUMBERS,
    recipes=_COMPARED,
    forms_on_2x2=2,
)
ALL = Listing(
    op="all",
    forms=_REDUCED,
    dtypes=("bool", "bool", *ALL_DTYPES),
    recipes=("nan", *STRIDE_RECIPES),
    usual_dtype="bool",
    forms_on_2x2=2,
    producers=("all/{mesh}/bool:{k}x{x}:{t1}S0/axis=0",),
)
ANY = Listing(
    op="any",
    forms=_REDUCED,
    dtypes=("bool", "bool", *ALL_DTYPES),
    recipes=("nan", *STRIDE_RECIPES),
    usual_dtype="bool",
    forms_on_2x2=2,
    producers=("any/{mesh}/bool:{k}x{x}:{t1}S0/axis=0",),
)
NORM = Listing(
    op="norm",
    forms=(*_REDUCED[:4], "axis=0/ord=1", "ord=1", "axis=0/ord=inf", "ord=-inf", "axis=-1/ord=3"),
    dtypes=FLOATS,
    recipes=("negative", *STRIDE_RECIPES),
    forms_on_2x2=2,
    producers=(
        "norm/{mesh}/f32:{k}x{x}:{t1}S0/axis=0",
        "norm/{mesh}/f32:{k}x{x}:{t1}S0/axis=0/ord=1",
        "norm/{mesh}/f32:{k}x{x}:{t1}S0/axis=0/ord=inf",
    ),
)
