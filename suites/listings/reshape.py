"""Listings of the ops that only change a shape. `../reshape.py` crosses reshapes on 2x2."""

from sbpcheck.suites.axes import ALL_DTYPES
from sbpcheck.suites.listing import MOVE_RECIPES, Listing

RESHAPE = Listing(
    op="reshape",
    forms=(
        "shape={reversed}",
        "shape=-1",
        "shape=-1x2",
        "shape=2x-1",
        "shape=1x{x}x1",
        "shape={first}x2x-1",
    ),
    dtypes=ALL_DTYPES,
    recipes=MOVE_RECIPES,
    forms_on_2x2=0,
    regroups=True,
    producers=("reshape/{mesh}/f32:2x{k}x{n}:{t0}S1/shape=-1x{n}",),
)
RESHAPE_LIKE = Listing(
    op="reshape_like",
    forms=("{d}:{reversed}:?", "{d}:{size}:?"),
    dtypes=ALL_DTYPES,
    recipes=MOVE_RECIPES,
    regroups=True,
)
FLATTEN = Listing(
    op="flatten",
    forms=("", "start=1", "end=-2", "start=1/end=2"),
    dtypes=ALL_DTYPES,
    recipes=MOVE_RECIPES,
    regroups=True,
)
SQUEEZE = Listing(
    op="squeeze",
    forms=("", "axis=0", "axis=-1", "axis=0,-1"),
    dtypes=ALL_DTYPES,
    recipes=MOVE_RECIPES,
)
EXPAND_DIMS = Listing(
    op="expand_dims",
    forms=("axis=0", "axis=1", "axis=-1", "axis=-2"),
    dtypes=ALL_DTYPES,
    recipes=MOVE_RECIPES,
)
TRANSPOSE = Listing(
    op="transpose",
    forms=("", "perm=-1,0", "perm=1,2,0", "perm=0,2,1", "perm=2,0,3,1"),
    dtypes=ALL_DTYPES,
    recipes=MOVE_RECIPES,
)
