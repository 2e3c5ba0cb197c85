"""The recipes that `data=` names. A released recipe never changes: add another instead."""

from dataclasses import dataclass
from typing import Literal

DEFAULT_RECIPE = "distinct"

Memory = Literal["contiguous", "strided", "transposed"]
Positions = Literal["spread", "last", "first-shard", "too-large", "negative"]


@dataclass(frozen=True)
class Recipe:
    """How a case's inputs depart from ordinary, distinct, contiguous ones."""

    specials: tuple[float, ...] = ()
    extreme: bool = False
    sign: int = 0
    ties: bool = False
    huge: bool = False
    positions: Positions = "spread"
    ignored: Literal["", "some", "rank0"] = ""
    memory: Memory = "contiguous"


_NAN, _INF = float("nan"), float("inf")

RECIPES = {
    DEFAULT_RECIPE: Recipe(),
    "nan": Recipe(specials=(_NAN, _INF, -_INF, -0.0)),
    "inf": Recipe(specials=(-_INF, _INF, -0.0)),
    "extremes": Recipe(extreme=True),
    "positive": Recipe(sign=1),
    "negative": Recipe(sign=-1),
    "ties": Recipe(ties=True),
    "huge": Recipe(huge=True),
    "one-index": Recipe(positions="last"),
    "first-shard": Recipe(positions="first-shard"),
    "index-too-large": Recipe(positions="too-large"),
    "index-negative": Recipe(positions="negative"),
    "ignored": Recipe(ignored="some"),
    "rank0-ignored": Recipe(ignored="rank0"),
    "strided": Recipe(memory="strided"),
    "transposed": Recipe(memory="transposed"),
}
