"""Split rules: which slice of a tensor each rank holds."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.tensors.dtypes import Array, index
from sbpcheck.oracle.tensors.tensor import Shape, TensorType, shape_name

Region: TypeAlias = tuple[range, ...]


class IndivisibleError(InputError):
    """The rule `even` met a dimension that its mesh axis does not divide."""


def _balanced_start(length: int, parts: int, part: int) -> int:
    return part * (length // parts) + min(part, length % parts)


def _chunk_start(length: int, parts: int, part: int) -> int:
    return min(part * -(-length // parts), length)


# Where part `part` of `parts` starts. Wherever `even` allows a split, all three agree.
RULES: dict[str, Callable[[int, int, int], int]] = {
    "balanced": _balanced_start,
    "chunk": _chunk_start,
    "even": _chunk_start,
}
UNEVEN_RULES = ("balanced", "chunk")


def check_rule(rule: str) -> None:
    if rule not in RULES:
        raise InputError(f"unknown split rule {rule!r}; use one of {', '.join(RULES)}")


def piece(whole: range, parts: int, part: int, rule: str) -> range:
    """Part number `part` of `whole`, cut into `parts`."""
    start = RULES[rule]
    return whole[start(len(whole), parts, part) : start(len(whole), parts, part + 1)]


@lru_cache(maxsize=4096)
def regions(tensor: TensorType, rule: str) -> Mapping[int, Region]:
    """The indices that each rank holds. Several axes on one dimension nest."""
    check_rule(rule)
    nested = [
        (dim, axis) for dim in range(tensor.ndim) for axis in tensor.known_layout.nesting(dim)
    ]
    held = {}
    for rank, position in tensor.mesh.coordinates.items():
        region = [range(length) for length in tensor.shape]
        for dim, axis in nested:
            whole, parts = region[dim], tensor.mesh.shape[axis]
            if rule == "even" and len(whole) % parts:
                raise IndivisibleError(
                    f"the split rule 'even' cannot cut {len(whole)} into {parts} parts (dimension "
                    f"{dim} of {shape_name(tensor.shape)}, mesh axis {axis}); "
                    f"use a length that {parts} divides"
                )
            region[dim] = piece(whole, parts, position[axis], rule)
        held[rank] = tuple(region)
    return held


def region_shape(region: Region) -> Shape:
    return tuple(map(len, region))


def overlap(a: Region, b: Region) -> Region | None:
    """The elements that lie in both regions, if there are any."""
    both = tuple(
        range(max(x.start, y.start), min(x.stop, y.stop)) for x, y in zip(a, b, strict=True)
    )
    return both if all(both) else None


def window(array: Array, region: Region, within: Region | None = None) -> Array:
    """A view of `region` in an array that holds `within` (by default, the whole tensor)."""
    return np.asarray(array[_slices(region, within)])


@lru_cache(maxsize=4096)
def _slices(region: Region, within: Region | None) -> Any:
    starts = [held.start for held in within] if within else [0] * len(region)
    return index(*(slice(r.start - at, r.stop - at) for r, at in zip(region, starts, strict=True)))
