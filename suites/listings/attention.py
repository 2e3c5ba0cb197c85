"""The listing of `attention`."""

from sbpcheck.suites.axes import FLOATS
from sbpcheck.suites.listing import STRIDE_RECIPES, Listing

_SELF = "{d}:{x}:?/{d}:{x}:?"
_CROSS = "/".join(["{d}:{length[0]}x{length[1]}x6x{last}:?"] * 2)

ATTENTION = Listing(
    op="attention",
    forms=(_SELF, f"{_SELF}/causal=1", f"{_CROSS}/scale=0.25", f"{_CROSS}/causal=1"),
    dtypes=FLOATS,
    recipes=STRIDE_RECIPES,
    shape="{m}x{n}x{m}x8",
    drawn_shapes=("4x4x4x8", "2x6x12x4", "3x5x7x2", "1x2x8x16", "2x3x1x4", "0x2x4x4"),
    small_shape="2x2x2x2",
    small_form=f"{_SELF}/scale=0.125",  # Larger scores would leave bf16 nothing to judge.
    # By batch, by head, and by sequence: of all three, of the queries, or of the keys and values.
    usual_splits=("S0 S0 S0", "S1 S1 S1", "S2 S2 S2", "S2 B B", "B S2 S2"),
    producers=("attention/{mesh}/f32:2x2x{m}x4:{t0}B/f32:2x2x{k}x4:{t0}S2/f32:2x2x{k}x4:{t0}S2",),
)
