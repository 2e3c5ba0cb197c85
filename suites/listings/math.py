"""Listings of arithmetic, activations and normalisation."""

from sbpcheck.suites.axes import ALL_DTYPES, FLOATS
from sbpcheck.suites.listing import MOVE_RECIPES, NUMBERS, STRIDE_RECIPES, Listing

# A variance of a few drawn numbers can be so small that 16 bits leave nothing to judge.
_WIDE = ("f32", "f64")
_BINARY = (
    "{d}:{x}:?",
    "{d}:{last}:?",
    "{d}:{column}:?",
    "{d}:0d:?",
    "{d}:{x}:?/inplace=1",
    "scalar=10",
    "scalar=3/inplace=1",
    "scalar=3/traced=1",
    "scalar=-1.5",
    "scalar=0.1",
)

ADD = Listing(
    op="add",
    forms=_BINARY,
    dtypes=NUMBERS,
    recipes=("extremes", *STRIDE_RECIPES),
    every_form_in_chains=True,
)
MUL = Listing(
    op="mul",
    forms=_BINARY,
    dtypes=NUMBERS,
    recipes=("extremes", "negative", *STRIDE_RECIPES),
    every_form_in_chains=True,
)
BIAS_ADD = Listing(
    op="bias_add",
    forms=("{d}:{last}:?", "{d}:{first}:?/axis=0"),
    dtypes=NUMBERS,
    recipes=STRIDE_RECIPES,
)
MATMUL = Listing(
    op="matmul",
    forms=("{d}:{last}x5:?", "{d}:{last}:?", "{d}:{first}x{last}x3:?"),
    dtypes=NUMBERS,
    recipes=STRIDE_RECIPES,
    regroups=True,
    producers=("matmul/{mesh}/f32:{m}x{k}:{t0}S1/f32:{k}x{n}:{b}S0",),
)
RELU = Listing(op="relu", forms=("", "inplace=1"), dtypes=NUMBERS, recipes=MOVE_RECIPES)
GELU = Listing(
    op="gelu", forms=("approximate=none", "approximate=tanh"), dtypes=FLOATS, recipes=STRIDE_RECIPES
)
CLAMP = Listing(
    op="clamp",
    forms=("low=-1.25/high=1.5", "low=2", "high=1", "low=1/high=12/inplace=1"),
    dtypes=NUMBERS,
    recipes=MOVE_RECIPES,
)
ASTYPE = Listing(
    op="astype",
    forms=tuple(
        f"dtype={dtype}" for dtype in ("i32", "f64", "bf16", "bool", "f16", "u8", "i64", "f32")
    ),
    dtypes=ALL_DTYPES,
    recipes=("nan", "inf", *STRIDE_RECIPES),
    every_form_in_chains=True,
)
FILL = Listing(
    op="fill",
    forms=(
        "scalar=2",
        "scalar=2/inplace=1",
        "scalar=1/inplace=1/traced=1",
        "scalar=0.1",
        "scalar=1",
    ),
    dtypes=ALL_DTYPES,
    recipes=MOVE_RECIPES,
    every_form_in_chains=True,
)
LAYER_NORM = Listing(
    op="layer_norm",
    forms=("", "{d}:{last}:?", "{d}:{last}:?/{d}:{last}:?", "axis=0", "{d}:{x}:?/axis=0/eps=0.5"),
    dtypes=_WIDE,
    recipes=STRIDE_RECIPES,
)
BATCH_NORM = Listing(
    op="batch_norm",
    forms=("", "/".join(["{d}:{classes}:?"] * 2), "/".join(["{d}:{classes}:?"] * 4), "eps=0.5"),
    dtypes=_WIDE,
    recipes=STRIDE_RECIPES,
)
DIV = Listing(
    op="div",
    forms=("{d}:{x}:?", "{d}:0d:?", "{d}:{last}:?", "{d}:{column}:?"),
    dtypes=FLOATS,
    recipes=("negative", *STRIDE_RECIPES),
    usual_splits=("S0 S0", "P B"),
    producers=("div/{mesh}/f32:{x}:{t0}P/f32:0d:{b}B",),
)
SQRT = Listing(
    op="sqrt", forms=("",), dtypes=FLOATS, recipes=STRIDE_RECIPES, usual_splits=("S0", "S1")
)
