"""The forms in which each op is listed. The released cases depend on each entry and its place.

A form is what follows an op's first operand in an id. `?` stands for a layout, and `{...}` for
something that `fields` derives from that operand. Forms that are illegal for it are left out.
"""

import math
from dataclasses import dataclass

from sbpcheck.oracle.tensors.tensor import Shape, shape_name
from sbpcheck.suites.axes import ALL_DTYPES, FLOATS

_NUMBERS = ALL_DTYPES[1:]
# A variance of a few drawn numbers can be so small that 16 bits leave nothing to judge.
_WIDE = ("f32", "f64")
_MEMORY = ("strided", "transposed")
_MOVED = ("nan", "inf", "extremes", *_MEMORY)
_COMPARED = (*_MOVED, "ties", "negative", "positive")
_INDEXED = ("one-index", "first-shard", "index-too-large", "index-negative")
_TARGETS = ("huge", "ignored", "rank0-ignored", *_INDEXED, *_MEMORY)


@dataclass(frozen=True)
class Forms:
    forms: tuple[str, ...]
    dtypes: tuple[str, ...]  # to draw from
    recipes: tuple[str, ...]


def fields(dtype: str, shape: Shape) -> dict[str, object]:
    first, last = (shape or (1,))[0], (shape or (1,))[-1]
    classes = min(1, len(shape) - 1)
    return {
        "d": dtype,
        "x": shape_name(shape),
        "size": math.prod(shape),
        "first": first,
        "last": last,
        "after_first": first - 1,
        "after_last": last - 1,
        "half_first": (first + 1) // 2,
        "half_last": (last + 1) // 2,
        "reversed": shape_name(shape[::-1]),
        "column": shape_name((*shape[:-1], 1)),
        "two_rows": shape_name((2, *shape[1:])),
        "nine_rows": shape_name((9, *shape[1:])),
        "two_columns": shape_name((*shape[:-1], 2)),
        "nine_columns": shape_name((*shape[:-1], 9)),
        "short": shape_name(tuple((length + 1) // 2 for length in shape)),
        "classes": shape[classes] if shape else 1,
        "targets": shape_name((*shape[:classes], *shape[classes + 1 :])),
    }


def _losses(*more: str) -> tuple[str, ...]:
    options = ("{r}", "{{d}}:{{classes}}:?/{r}", *(f"{{r}}/{option}" for option in more))
    return tuple(
        "i64:{targets}:?/" + option.format(r=f"reduction={reduction}")
        for option in options
        for reduction in ("mean", "sum", "none")
    )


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
_REDUCED = ("axis=0", "", "axis=-1", "axis=0/keepdims=1", "axis=0,-1", "keepdims=1")

FORMS = {
    "gather": Forms(
        ("i64:9:?/axis=0", "i32:3x3:?/axis=-1", "i64:3x3:?/axis=0", "i64:0:?/axis=0"),
        ALL_DTYPES,
        (*_INDEXED, *_MOVED),
    ),
    "gather_along": Forms(
        (
            "i64:{nine_rows}:?/axis=0",
            "i64:{nine_columns}:?/axis=-1",
            "i64:{short}:?/axis=-1",
            "i64:{short}:?/axis=0",
            "i64:{column}:?/axis=-1",
            "i32:{x}:?/axis=0",
        ),
        ALL_DTYPES,
        (*_INDEXED, *_MOVED),
    ),
    "embedding": Forms(
        (
            "i64:9:?",
            "i32:3x4:?",
            "i64:0d:?",
            "i64:0:?",
            "i64:9:?/padding=1",
            "i64:3x4:?/padding=-1",
            "i64:12:?/scale=1",
        ),
        FLOATS,
        (*_INDEXED, *_MOVED),
    ),
    "scatter_add": Forms(
        (
            "i64:{nine_rows}:?/{d}:{nine_rows}:?/axis=0",
            "i64:{nine_columns}:?/{d}:{nine_columns}:?/axis=-1",
            "i64:{short}:?/{d}:{short}:?/axis=-1",
            "i64:{x}:?/{d}:{x}:?/axis=0/inplace=1",
        ),
        _NUMBERS,
        (*_INDEXED, *_MEMORY),
    ),
    "slice": Forms(
        (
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
        ALL_DTYPES,
        _MOVED,
    ),
    "update_slice": Forms(
        (
            "{d}:{two_rows}:?/axis=0/start=1",
            "{d}:{two_columns}:?/axis=-1/start=-2",
            "{d}:{two_rows}:?/axis=0/start=1/inplace=1",
            "{d}:{x}:?/axis=0/start=0",
            "{d}:{two_rows}:?/axis=0/start=1/traced=1",
            "{d}:{two_rows}:?/axis=0/start={after_first}",
            "{d}:{column}:?/axis=-1/start={last}/traced=1",
        ),
        ALL_DTYPES,
        _MOVED,
    ),
    "concat": Forms(
        (
            "{d}:{two_rows}:?/axis=0",
            "{d}:{column}:?/axis=-1",
            "{d}:{x}:?/{d}:{two_columns}:?/axis=-1",
        ),
        ALL_DTYPES,
        _MOVED,
    ),
    "partial_fc_sample": Forms(
        ("i64:2:?/samples={first}", "i32:3:?/samples=4", "i64:3:?/samples=6"),
        FLOATS,
        ("one-index", "first-shard", *_MOVED),
    ),
    "reshape": Forms(
        (
            "shape={reversed}",
            "shape=-1",
            "shape=-1x2",
            "shape=2x-1",
            "shape=1x{x}x1",
            "shape={first}x2x-1",
        ),
        ALL_DTYPES,
        _MOVED,
    ),
    "reshape_like": Forms(("{d}:{reversed}:?", "{d}:{size}:?"), ALL_DTYPES, _MOVED),
    "flatten": Forms(("", "start=1", "end=-2", "start=1/end=2"), ALL_DTYPES, _MOVED),
    "squeeze": Forms(("", "axis=0", "axis=-1", "axis=0,-1"), ALL_DTYPES, _MOVED),
    "expand_dims": Forms(("axis=0", "axis=1", "axis=-1", "axis=-2"), ALL_DTYPES, _MOVED),
    "transpose": Forms(
        ("", "perm=-1,0", "perm=1,2,0", "perm=0,2,1", "perm=2,0,3,1"), ALL_DTYPES, _MOVED
    ),
    "cross_entropy": Forms(_losses("smoothing=0.1", "ignore=1"), FLOATS, _TARGETS),
    "nll": Forms(
        (*_losses("ignore=1"), "i64:{targets}:?/reduction=mean/smoothing=0.25"), FLOATS, _TARGETS
    ),
    "mse": Forms(
        tuple(f"{{d}}:{{x}}:?/reduction={how}" for how in ("mean", "sum", "none")), FLOATS, _MEMORY
    ),
    "log_softmax": Forms(("axis=-1", "axis=0"), FLOATS, ("huge", "negative", *_MEMORY)),
    "softmax": Forms(("axis=-1", "axis=0"), FLOATS, ("huge", "negative", *_MEMORY)),
    "add": Forms(_BINARY, _NUMBERS, ("extremes", *_MEMORY)),
    "mul": Forms(_BINARY, _NUMBERS, ("extremes", "negative", *_MEMORY)),
    "bias_add": Forms(("{d}:{last}:?", "{d}:{first}:?/axis=0"), _NUMBERS, _MEMORY),
    "matmul": Forms(
        ("{d}:{last}x5:?", "{d}:{last}:?", "{d}:{first}x{last}x3:?"), _NUMBERS, _MEMORY
    ),
    "relu": Forms(("", "inplace=1"), _NUMBERS, _MOVED),
    "gelu": Forms(("approximate=none", "approximate=tanh"), FLOATS, _MEMORY),
    "clamp": Forms(
        ("low=-1.25/high=1.5", "low=2", "high=1", "low=1/high=12/inplace=1"), _NUMBERS, _MOVED
    ),
    "astype": Forms(
        tuple(
            f"dtype={dtype}" for dtype in ("i32", "f64", "bf16", "bool", "f16", "u8", "i64", "f32")
        ),
        ALL_DTYPES,
        ("nan", "inf", *_MEMORY),
    ),
    "fill": Forms(
        ("scalar=2", "scalar=2/inplace=1", "scalar=1/inplace=1/traced=1", "scalar=0.1", "scalar=1"),
        ALL_DTYPES,
        _MOVED,
    ),
    "layer_norm": Forms(
        ("", "{d}:{last}:?", "{d}:{last}:?/{d}:{last}:?", "axis=0", "{d}:{x}:?/axis=0/eps=0.5"),
        _WIDE,
        _MEMORY,
    ),
    "batch_norm": Forms(
        ("", "/".join(["{d}:{classes}:?"] * 2), "/".join(["{d}:{classes}:?"] * 4), "eps=0.5"),
        _WIDE,
        _MEMORY,
    ),
    "sum": Forms(_REDUCED, ALL_DTYPES, ("positive", *_MEMORY)),
    "mean": Forms(_REDUCED, FLOATS, ("positive", *_MEMORY)),
    "max": Forms(_REDUCED, ALL_DTYPES, _COMPARED),
    "min": Forms(_REDUCED, ALL_DTYPES, _COMPARED),
    "argmax": Forms(
        ("axis=0", "", "axis=-1", "axis=0/keepdims=1", "keepdims=1"), _NUMBERS, _COMPARED
    ),
    "all": Forms(_REDUCED, ("bool", "bool", *ALL_DTYPES), ("nan", *_MEMORY)),
    "any": Forms(_REDUCED, ("bool", "bool", *ALL_DTYPES), ("nan", *_MEMORY)),
    "norm": Forms(
        (*_REDUCED[:4], "axis=0/ord=1", "ord=1", "axis=0/ord=inf", "ord=-inf", "axis=-1/ord=3"),
        FLOATS,
        ("negative", *_MEMORY),
    ),
}
# The matrices above are made from every op in `FORMS`, so an op that came later stands apart.
LATER_FORMS = {
    "div": Forms(("{d}:{x}:?", "{d}:0d:?"), FLOATS, ()),
    "sqrt": Forms(("",), FLOATS, ()),
}
