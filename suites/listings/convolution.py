"""The listing of `conv2d`."""

from sbpcheck.suites.axes import FLOATS
from sbpcheck.suites.listing import STRIDE_RECIPES, Listing

_WEIGHT, _BIAS = "{d}:6x{length[1]}x3x3:?", "{d}:6:?"
_SMALL = "{d}:2x{length[1]}x1x2:?/{d}:2:?"

CONV2D = Listing(
    op="conv2d",
    forms=(
        f"{_WEIGHT}/{_BIAS}/padding=1",
        _WEIGHT,
        "{d}:6x{length[1]}x2x2:?/stride=2",  # It cuts the image into patches.
        f"{_WEIGHT}/{_BIAS}/stride=2/padding=1",
        f"{_WEIGHT}/stride=2,1/padding=0,2",
        _SMALL,
    ),
    dtypes=FLOATS,
    recipes=STRIDE_RECIPES,
    shape="{m}x{n}x{m}x{n}",
    drawn_shapes=("4x4x6x6", "6x2x4x12", "3x5x5x7", "1x3x8x8", "2x2x2x2", "2x1x1x4", "0x2x4x4"),
    small_shape="2x2x2x2",
    small_form=_SMALL,
    # By batch, by channels out and in, by height and by width.
    usual_splits=("S0 B B", "B S0 S0", "S1 S1 B", "S2 B B", "S3 B B"),
    producers=("conv2d/{mesh}/f32:{m}x{k}x2x2:{t0}S1/f32:{n}x{k}x1x1:{b}S1",),
)
