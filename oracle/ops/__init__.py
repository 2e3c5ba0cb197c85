"""The table of ops. Each is defined once, in terms of primitives."""

from sbpcheck.oracle.ops.definition import Op
from sbpcheck.oracle.ops.records import (
    cast,
    collective,
    gather,
    loss,
    math,
    normalisation,
    randint,
    reduce,
    reshape,
    slices,
)

_FAMILIES = (cast, gather, slices, reshape, randint, loss, math, normalisation, reduce, collective)
OPS: dict[str, Op] = {op.name: op for family in _FAMILIES for op in family.ALL}
