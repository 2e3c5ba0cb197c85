"""Listings of the losses and softmaxes. `../loss.py` crosses their layouts on 2x2."""

from sbpcheck.suites.axes import FLOATS
from sbpcheck.suites.listing import INDEX_RECIPES, STRIDE_RECIPES, Listing

_TARGETS = ("huge", "ignored", "rank0-ignored", *INDEX_RECIPES, *STRIDE_RECIPES)


def _losses(*more: str) -> tuple[str, ...]:
    options = ("{r}", "{{d}}:{{classes}}:?/{r}", *(f"{{r}}/{option}" for option in more))
    return tuple(
        "i64:{targets}:?/" + option.format(r=f"reduction={reduction}")
        for option in options
        for reduction in ("mean", "sum", "none")
    )


CROSS_ENTROPY = Listing(
    op="cross_entropy",
    forms=_losses("smoothing=0.1", "ignore=1"),
    dtypes=FLOATS,
    recipes=_TARGETS,
    forms_on_2x2=0,
    producers=(
        "cross_entropy/{mesh}/f32:{k}x{n}:{b}S0/i64:{k}:{b}S0/reduction=sum",
        "cross_entropy/{mesh}/f32:{k}x{n}:{b}S0/i64:{k}:{b}S0/reduction=mean",
    ),
)
NLL = Listing(
    op="nll",
    forms=(*_losses("ignore=1"), "i64:{targets}:?/reduction=mean/smoothing=0.25"),
    dtypes=FLOATS,
    recipes=_TARGETS,
    forms_on_2x2=0,
    producers=("nll/{mesh}/f32:{k}x{n}:{b}S0/i64:{k}:{b}S0/reduction=sum",),
)
MSE = Listing(
    op="mse",
    forms=tuple(f"{{d}}:{{x}}:?/reduction={how}" for how in ("mean", "sum", "none")),
    dtypes=FLOATS,
    recipes=STRIDE_RECIPES,
    forms_on_2x2=0,
    producers=("mse/{mesh}/f32:{k}x{n}:{b}S0/f32:{k}x{n}:{b}S0/reduction=mean",),
)
LOG_SOFTMAX = Listing(
    op="log_softmax",
    forms=("axis=-1", "axis=0"),
    dtypes=FLOATS,
    recipes=("huge", "negative", *STRIDE_RECIPES),
    forms_on_2x2=0,
    producers=("log_softmax/{mesh}/f32:{m}x{k}:{t0}S1/axis=1",),
)
SOFTMAX = Listing(
    op="softmax",
    forms=("axis=-1", "axis=0"),
    dtypes=FLOATS,
    recipes=("huge", "negative", *STRIDE_RECIPES),
    forms_on_2x2=0,
)
