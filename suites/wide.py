"""f16 and bf16 at the widths that people train with, split as they split them."""

from collections.abc import Iterator
from functools import partial
from itertools import product

from sbpcheck.oracle.ops.registry import OPS
from sbpcheck.suites.axes import Level, Matrix
from sbpcheck.suites.matrix_builder import canonical, from_whole

# What follows each op's name. `{d}` is the dtype, and `{w}` how many elements are added up.
# A long row of the default data adds up to zero, so those are summed with one sign.
_FORMS = {
    "matmul": (
        "2/{d}:8x{w}:S1/{d}:{w}x8:S0",
        "2/{d}:8x{w}:B/{d}:{w}x8:S1",
        "2x2/{d}:8x{w}:S0,S1/{d}:{w}x8:B,S0",
    ),
    "layer_norm": ("2/{d}:4x{w}:S0/{d}:{w}:B", "2/{d}:4x{w}:S1/{d}:{w}:S0/{d}:{w}:S0"),
    "batch_norm": ("2/{d}:{w}x4:S0",),
    "softmax": ("2/{d}:4x{w}:S0/axis=-1", "2/{d}:4x{w}:S1/axis=-1"),
    "log_softmax": ("4/{d}:4x{w}:S1/axis=-1",),
    "cross_entropy": (
        "2/{d}:4x{w}:S1/i64:4:B/reduction=none",
        "2/{d}:{w}x8:S0/i64:{w}:S0/reduction=mean",
    ),
    "nll": ("2/{d}:{w}x8:S0/i64:{w}:S0/reduction=sum/data=negative",),
    "mse": ("2/{d}:{w}:S0/{d}:{w}:S0/reduction=mean",),
    "sum": ("2/{d}:{w}x4:S0/axis=0", "4/{d}:4x{w}:P/axis=1/data=positive"),
    "mean": ("2/{d}:4x{w}:S1/axis=1/data=positive", "2/{d}:{w}x4:S0/axis=0"),
    "norm": ("2/{d}:4x{w}:S1/axis=1",),
    "cumsum": ("2/{d}:2x{w}:S1/axis=1",),
    "attention": ("2/{d}:1x2x4x4:S1/{d}:1x2x{w}x4:S1/{d}:1x2x{w}x4:S1",),
}
_WIDTHS = (("bf16", 256), ("bf16", 1024), ("bf16", 8192), ("f16", 512), ("f16", 4096))


def of_suite(suite: str) -> list[Matrix]:
    ops = (op for op in _FORMS if OPS[op].suite == suite)
    return [Matrix(partial(_ids, op), Level.STANDARD, since=5, op=op) for op in ops]


def _ids(op: str) -> Iterator[str]:
    for form, (dtype, width) in product(_FORMS[op], _WIDTHS):
        text = f"{op}/{form.format(d=dtype, w=width)}"
        start, *recipe = text.partition("/data=")
        yield from canonical([text, from_whole(start) + "".join(recipe)], coarse=True)
