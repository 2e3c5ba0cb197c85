"""The primitives: the few operations that every op is written in.

Each is a `Primitive` with a result type, a reference with its bound, signatures, a local kernel
and a gradient. Definitions call its typed wrapper, as in `prims.mul(a, b)`.
"""

from sbpcheck.oracle.ops.primitives.arithmetic import add, div, matmul, mul, neg, scale, shift, sub
from sbpcheck.oracle.ops.primitives.broadcasting import broadcast_to, reduce_sum
from sbpcheck.oracle.ops.primitives.casts import cast
from sbpcheck.oracle.ops.primitives.collectives import collective
from sbpcheck.oracle.ops.primitives.conversions import astype
from sbpcheck.oracle.ops.primitives.elementwise import (
    absolute,
    clamp,
    erf,
    exp,
    log,
    power,
    sqrt,
    tanh,
)
from sbpcheck.oracle.ops.primitives.extremes import argmax, reduce_extreme
from sbpcheck.oracle.ops.primitives.indexing import (
    index_add,
    resolve_indices,
    scatter_add,
    take,
    take_along_axis,
)
from sbpcheck.oracle.ops.primitives.marks import (
    divisor,
    inexact,
    maybe_partial,
    reduced,
    rounded,
    settled,
)
from sbpcheck.oracle.ops.primitives.sampling import index_of, randint, sample_classes
from sbpcheck.oracle.ops.primitives.shapes import (
    concatenate,
    constant,
    full,
    reshape,
    slice_along,
    transpose,
    update_slice,
)

__all__ = [
    "absolute",
    "add",
    "argmax",
    "astype",
    "broadcast_to",
    "cast",
    "clamp",
    "collective",
    "concatenate",
    "constant",
    "div",
    "divisor",
    "erf",
    "exp",
    "full",
    "index_add",
    "index_of",
    "inexact",
    "log",
    "matmul",
    "maybe_partial",
    "mul",
    "neg",
    "power",
    "randint",
    "reduce_extreme",
    "reduce_sum",
    "reduced",
    "reshape",
    "resolve_indices",
    "rounded",
    "sample_classes",
    "scale",
    "scatter_add",
    "settled",
    "shift",
    "slice_along",
    "sqrt",
    "sub",
    "take",
    "take_along_axis",
    "tanh",
    "transpose",
    "update_slice",
]
