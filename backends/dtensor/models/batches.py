"""Each data rank's part of a batch."""

import copy
import dataclasses
from collections.abc import Callable, MutableMapping
from typing import Any

import torch
from torch.utils import _pytree as pytree

from sbpcheck.oracle.errors import InputError


def map_tensors(change: Callable[[torch.Tensor], Any], batch: Any) -> Any:
    """Also in a dataclass, and in a mapping such as a tokenizer's result."""

    def leaf(x: Any) -> Any:
        if isinstance(x, torch.Tensor):
            return change(x)
        if isinstance(x, MutableMapping):
            (mapping := copy.copy(x)).update(map_tensors(change, dict(x)))
            return mapping
        if dataclasses.is_dataclass(x) and not isinstance(x, type):
            vars(record := copy.copy(x)).update(map_tensors(change, vars(x)))
            return record
        return x

    return pytree.tree_map(leaf, batch)


def split_batch(batch: Any, count: int, exactly: bool = False) -> list[Any]:
    """Unless `exactly`, a list may have more batches than data ranks, as when a mesh has shrunk."""
    ranks = f"{count} data rank{'s' * (count > 1)}"
    if isinstance(batch, list):
        if len(batch) < count or (exactly and len(batch) > count):
            raise InputError(
                f"it is a list of {len(batch)} batches, and the mesh has {ranks}; give one for "
                "each, or a tensor, tuple or dict to split"
            )
        return batch[:count]
    if count == 1:
        return [batch]
    tensors: list[torch.Tensor] = []
    map_tensors(tensors.append, batch)
    if not (lengths := [len(x) for x in tensors if x.ndim]):
        raise InputError(
            f"it has no tensor with a dimension 0 to split over {ranks}; give a list with a batch "
            "for each"
        )
    for length in (length for length in lengths if length % count or not length):
        raise InputError(
            f"a tensor with {length} row{'s' * (length != 1)} cannot be split evenly over {ranks}; "
            f"give a multiple of {count}, or a list with a batch for each"
        )
    return [
        map_tensors(lambda x, n=n: x.chunk(count)[n] if x.ndim else x, batch)  # type: ignore[misc]
        for n in range(count)
    ]
