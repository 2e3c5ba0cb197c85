"""The primitives. Each has a type, a reference with its bound, signatures and a local kernel."""

from sbpcheck.oracle.primitives import (
    arithmetic,
    cast,
    collectives,
    draws,
    functions,
    lookups,
    moves,
    reductions,
)
from sbpcheck.oracle.primitives.definition import Primitive

PRIMITIVES: dict[str, Primitive] = {
    primitive.name: primitive
    for family in (arithmetic, cast, collectives, draws, functions, lookups, moves, reductions)
    for primitive in family.ALL
}
