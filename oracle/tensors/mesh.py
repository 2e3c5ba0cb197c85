"""Meshes: ranks arranged on a grid."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product
from typing import TypeAlias

from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.limits import MAX_DIMENSIONS, MAX_RANKS

_FORMS = "write it like 4, 2x3, 2x2@4-7 or 4@3,2,1,0"
_NUMBER = "[0-9]{1,12}"


@dataclass(frozen=True)
class Mesh:
    """A grid of `shape`, filled with `ranks` in row-major order."""

    shape: tuple[int, ...]
    ranks: tuple[int, ...]

    def __post_init__(self) -> None:
        if len(self.ranks) != math.prod(self.shape):
            raise InputError(
                f"mesh {self} names {len(self.ranks)} ranks; name {math.prod(self.shape)}"
            )
        if len(set(self.ranks)) != len(self.ranks):
            twice = next(rank for rank in self.ranks if self.ranks.count(rank) > 1)
            raise InputError(f"mesh {self} names rank {twice} twice; name each rank once")

    @staticmethod
    def parse(mesh: "MeshLike") -> "Mesh":
        """Read `4`, `2x3`, `(2, 3)`, `2x2@4-7` or `4@3,2,1,0`, as text or as Python values."""
        if isinstance(mesh, Mesh):
            return mesh
        if isinstance(mesh, Iterable) and not isinstance(mesh, str):
            return _parse("x".join(str(size) for size in mesh))
        return _parse(str(mesh))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return len(self.ranks)

    @cached_property
    def coordinates(self) -> dict[int, tuple[int, ...]]:
        """Each rank's position on every axis."""
        return dict(zip(self.ranks, product(*map(range, self.shape)), strict=True))

    def groups(self, axes: Sequence[int]) -> Sequence[Sequence[int]]:
        """The sets of ranks that differ along `axes` only, each in mesh order."""
        return _groups(self, tuple(axes))

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        """Once, as a mesh is in the key of nearly every cache."""
        return hash((self.shape, self.ranks))

    def __str__(self) -> str:
        return self._name

    @cached_property
    def _name(self) -> str:
        grid = "x".join(map(str, self.shape))
        if self.ranks == tuple(range(math.prod(self.shape))):
            return grid
        first, count = min(self.ranks, default=0), len(self.ranks)
        if count > 1 and self.ranks == tuple(range(first, first + count)):
            return f"{grid}@{first}-{self.ranks[-1]}"
        return f"{grid}@{','.join(map(str, self.ranks))}"


MeshLike: TypeAlias = Mesh | str | int | Sequence[int]


@lru_cache(maxsize=1024)
def _groups(mesh: Mesh, axes: tuple[int, ...]) -> Sequence[Sequence[int]]:
    groups: dict[tuple[int, ...], list[int]] = {}
    for rank, position in mesh.coordinates.items():
        others = tuple(at for axis, at in enumerate(position) if axis not in axes)
        groups.setdefault(others, []).append(rank)
    return list(groups.values())


@lru_cache(maxsize=1024)
def _parse(text: str) -> Mesh:
    grid, at, names = (part.strip() for part in text.lower().partition("@"))
    if grid[:1] + grid[-1:] in ("()", "[]"):
        grid = grid[1:-1].strip().removesuffix(",").replace(",", "x")
    sizes = [size.strip() for size in grid.split("x")]
    if not all(re.fullmatch(_NUMBER, size) for size in sizes):
        raise InputError(f"{text!r} is not a mesh; {_FORMS}")
    shape = tuple(map(int, sizes))
    if 0 in shape:
        raise InputError(f"mesh {text!r} has an axis of size 0; give each axis 1 rank or more")
    if len(shape) > MAX_DIMENSIONS:
        raise InputError(f"mesh {text!r} has {len(shape)} axes; use at most {MAX_DIMENSIONS}")
    _check_rank(math.prod(shape) - 1, text)
    return Mesh(shape, _parse_ranks(names, text) if at else tuple(range(math.prod(shape))))


def _parse_ranks(names: str, text: str) -> tuple[int, ...]:
    ranks: list[int] = []
    for name in names.split(","):
        match = re.fullmatch(rf"\s*({_NUMBER})\s*(?:-\s*({_NUMBER})\s*)?", name)
        if not match:
            raise InputError(f"{name!r} in mesh {text!r} is no rank or range of ranks; {_FORMS}")
        first, last = int(match[1]), int(match[2] or match[1])
        _check_rank(max(first, last, len(ranks)), text)
        step = 1 if first <= last else -1
        ranks.extend(range(first, last + step, step))
    return tuple(ranks)


def _check_rank(rank: int, text: str) -> None:
    if rank >= MAX_RANKS:
        raise InputError(f"mesh {text!r} is past the limit; use ranks 0 to {MAX_RANKS - 1}")


def name_ranks(ranks: Iterable[int]) -> str:
    """`rank 3` or `ranks 0, 1`, cut short when there are many."""
    names = [str(rank) for rank in sorted(ranks)]
    if len(names) > 8:
        names[7:-1] = ["..."]
    return f"rank{'s' * (len(names) != 1)} {', '.join(names)}"
