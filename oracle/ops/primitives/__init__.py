"""The primitives. Each has a type, a reference with its bound, signatures and a local kernel."""

from sbpcheck.oracle.ops.primitives import (
    arithmetic,
    cast,
    collectives,
    elementwise,
    indexing,
    reductions,
    sampling,
    shapes,
)
from sbpcheck.oracle.ops.primitives.definition import Primitive

PRIMITIVES: dict[str, Primitive] = {
    primitive.name: primitive
    for family in (
        arithmetic,
        cast,
        collectives,
        sampling,
        elementwise,
        indexing,
        shapes,
        reductions,
    )
    for primitive in family.ALL
}
