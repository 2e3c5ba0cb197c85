"""The table of ops. Each is defined once, in terms of primitives."""

from sbpcheck.oracle.ops import (
    cast,
    gather,
    loss,
    math,
    normalisation,
    randint,
    reduce,
    reshape,
    slices,
)
from sbpcheck.oracle.ops.definition import Op

OPS: dict[str, Op] = {
    op.name: op
    for family in (cast, gather, slices, reshape, randint, loss, math, normalisation, reduce)
    for op in family.ALL
}
