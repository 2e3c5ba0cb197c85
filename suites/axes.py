"""What the matrices are made of: levels, meshes, layouts, and stable draws."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from itertools import product
from typing import TypeVar

from sbpcheck.oracle.tensors.dtypes import parse_dtype
from sbpcheck.oracle.tensors.layout import B, Entry, Layout, P, Split, partials_of
from sbpcheck.oracle.tensors.mesh import Mesh
from sbpcheck.oracle.tensors.tensor import parse_shape

T = TypeVar("T")


class Level(IntEnum):
    """Each level holds all cases of those before it."""

    SMOKE = 0
    STANDARD = 1
    FULL = 2


@dataclass(frozen=True)
class Matrix:
    """Some of a suite's ids. Once released it never changes: more cases go in a new matrix."""

    ids: Callable[[], Iterator[str]]
    level: Level
    since: int  # the version of the suites that added it
    op: str = ""  # what all of its ids start with, if that is known: listing others can skip it
    is_smoke_cover: bool = False  # The modes that run a sample do without these.


LINES = ("1", "2", "3", "4")
STANDARD_MESHES = (*LINES, "2x2", "2x3", "1x2")
FULL_MESHES = (*STANDARD_MESHES, "3x2", "2x4", "4x2")
# Named here, and not taken from the oracle's table, so that a new dtype changes no draw.
FLOATS = ("f16", "bf16", "f32", "f64")
ALL_DTYPES = ("bool", "u8", "i8", "i16", "i32", "i64", *FLOATS)


def ndim(shape: str) -> int:
    return len(parse_shape(shape))


def whole(mesh: str) -> str:
    """The layout that is B on each axis of a mesh."""
    return ",".join("B" * (mesh.count("x") + 1))


@cache
def layouts(mesh: str, dims: int, dtype: str | None = None) -> tuple[str, ...]:
    """Every layout over S, B and P; or with a dtype, every layout that is legal for it."""
    partials = partials_of(parse_dtype(dtype)) if dtype else (P,)
    entries: list[Entry] = [*map(Split, range(dims)), B, *partials]
    crossed = map(Layout, product(entries, repeat=Mesh.parse(mesh).ndim))
    return tuple(str(layout) for layout in crossed if not layout.mixes_reductions())


class Draw:
    """Choices that depend on a name alone, and so are the same in every release."""

    def __init__(self, name: str) -> None:
        self._entropy = int.from_bytes(hashlib.blake2b(name.encode()).digest(), "little")

    def pick(self, options: Sequence[T]) -> T:
        self._entropy, index = divmod(self._entropy, len(options))
        return options[index]

    def one_in(self, count: int) -> bool:
        return self.pick(range(count)) == 0


def draws(name: str, count: int) -> Iterator[Draw]:
    """The cases of a cover. A higher count only adds cases; other options need another name."""
    return (Draw(f"{name}/{number}") for number in range(count))


def data_part(recipe: str) -> str:
    """The end of an id that names a recipe; nothing for the default one."""
    return f"/data={recipe}" if recipe else ""
