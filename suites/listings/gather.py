"""Listings of the ops that take indices or slices.

`../gather.py` crosses the layouts of the gathers on 2x2. The slices' `crossed_ids` have shards of
one element, so that a start that is clamped lies in another rank's shard.
"""

from sbpcheck.suites.axes import ALL_DTYPES, FLOATS
from sbpcheck.suites.listing import INDEX_RECIPES, MOVE_RECIPES, NUMBERS, STRIDE_RECIPES, Listing

GATHER = Listing(
    op="gather",
    forms=("i64:9:?/axis=0", "i32:3x3:?/axis=-1", "i64:3x3:?/axis=0", "i64:0:?/axis=0"),
    dtypes=ALL_DTYPES,
    recipes=(*INDEX_RECIPES, *MOVE_RECIPES),
    forms_on_2x2=0,
    producers=("gather/{mesh}/f32:{k}x{n}:{b}S0/i64:{m}:{t0}B/axis=0",),
)
GATHER_ALONG = Listing(
    op="gather_along",
    forms=(
        "i64:{nine_rows}:?/axis=0",
        "i64:{nine_columns}:?/axis=-1",
        "i64:{short}:?/axis=-1",
        "i64:{short}:?/axis=0",
        "i64:{column}:?/axis=-1",
        "i32:{x}:?/axis=0",
    ),
    dtypes=ALL_DTYPES,
    recipes=(*INDEX_RECIPES, *MOVE_RECIPES),
    forms_on_2x2=0,
    producers=("gather_along/{mesh}/f32:{m}x{k}:{t0}S1/i64:{m}x1:{t0}B/axis=1",),
)
EMBEDDING = Listing(
    op="embedding",
    forms=(
        "i64:9:?",
        "i32:3x4:?",
        "i64:0d:?",
        "i64:0:?",
        "i64:9:?/padding=1",
        "i64:3x4:?/padding=-1",
        "i64:12:?/scale=1",
    ),
    dtypes=FLOATS,
    recipes=(*INDEX_RECIPES, *MOVE_RECIPES),
    forms_on_2x2=0,
    producers=("embedding/{mesh}/f32:{k}x{n}:{b}S0/i64:{m}:{t0}B",),
)
SCATTER_ADD = Listing(
    op="scatter_add",
    forms=(
        "i64:{nine_rows}:?/{d}:{nine_rows}:?/axis=0",
        "i64:{nine_columns}:?/{d}:{nine_columns}:?/axis=-1",
        "i64:{short}:?/{d}:{short}:?/axis=-1",
        "i64:{x}:?/{d}:{x}:?/axis=0/inplace=1",
    ),
    dtypes=NUMBERS,
    recipes=(*INDEX_RECIPES, *STRIDE_RECIPES),
)
SLICE = Listing(
    op="slice",
    forms=(
        "axis=0/start=1/size={after_first}",
        "axis=-1/start=0/size={half_last}/step=2",
        "axis=0/start=0/size={first}",
        "axis=0/start=-1/size=1",
        "axis=0/start=0/size={half_first}/step=2",
        "axis=-1/start=1/size=0",
        "axis=0/start=1/size={half_first}/traced=1",
        "axis=0/start={first}/size=1",
        "axis=-1/start={after_last}/size=2/traced=1",
    ),
    dtypes=ALL_DTYPES,
    recipes=MOVE_RECIPES,
    crossed_ids=(
        "slice/2/f32:2:?/axis=0/start=2/size=1/traced=1",
        "slice/4/f32:8:?/axis=0/start=9/size=1/traced=1",
    ),
)
UPDATE_SLICE = Listing(
    op="update_slice",
    forms=(
        "{d}:{two_rows}:?/axis=0/start=1",
        "{d}:{two_columns}:?/axis=-1/start=-2",
        "{d}:{two_rows}:?/axis=0/start=1/inplace=1",
        "{d}:{x}:?/axis=0/start=0",
        "{d}:{two_rows}:?/axis=0/start=1/traced=1",
        "{d}:{two_rows}:?/axis=0/start={after_first}",
        "{d}:{column}:?/axis=-1/start={last}/traced=1",
    ),
    dtypes=ALL_DTYPES,
    recipes=MOVE_RECIPES,
    crossed_ids=(
        "update_slice/2/f32:2:?/f32:1:B/axis=0/start=2/traced=1",
        "update_slice/4/f32:8:?/f32:1:B/axis=0/start=9/traced=1",
        "update_slice/2/f32:4:?/f32:2:B/axis=0/start=3/traced=1",
    ),
)
CONCAT = Listing(
    op="concat",
    forms=(
        "{d}:{two_rows}:?/axis=0",
        "{d}:{column}:?/axis=-1",
        "{d}:{x}:?/{d}:{two_columns}:?/axis=-1",
    ),
    dtypes=ALL_DTYPES,
    recipes=MOVE_RECIPES,
)
PARTIAL_FC_SAMPLE = Listing(
    op="partial_fc_sample",
    forms=("i64:2:?/samples={first}", "i32:3:?/samples=4", "i64:3:?/samples=6"),
    dtypes=FLOATS,
    recipes=("one-index", "first-shard", *MOVE_RECIPES),
)
