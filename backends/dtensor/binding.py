"""Finding the torch tensors among a call's arguments."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.distributed.tensor import DTensor
from torch.utils import _pytree as pytree

from sbpcheck.backends.arguments import Arguments, Path, label_of
from sbpcheck.backends.dtensor.translation import to_numpy
from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.tensors.dtypes import DTYPES, Array


def bind(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
    found, tree = pytree.tree_flatten_with_path((tuple(args), dict(kwargs)))
    paths = [_path(keys) for keys, _ in found]
    tensors = {
        n: _example(leaf, paths[n])
        for n, (_, leaf) in enumerate(found)
        if isinstance(leaf, torch.Tensor)
    }
    leaves = [None if n in tensors else leaf for n, (_, leaf) in enumerate(found)]
    return Arguments(paths, leaves, tensors, partial(pytree.tree_unflatten, treespec=tree))


def _path(keys: Sequence[Any]) -> Path:
    _, argument, *rest = keys
    return getattr(argument, "key", None) or argument.idx, pytree.keystr(tuple(rest))


def _example(x: torch.Tensor, path: Path) -> Array:
    dtype = str(x.dtype).removeprefix("torch.")
    if isinstance(x, DTensor):
        raise InputError(f"{label_of(path)} is a DTensor; give the whole plain tensor")
    if x.is_meta or x.is_nested or x.layout != torch.strided:
        raise InputError(f"{label_of(path)} is a meta, nested or sparse tensor; give a dense one")
    if dtype not in DTYPES.values():
        known = ", ".join(DTYPES.values())
        raise InputError(f"{label_of(path)} has the dtype {dtype}; use one of {known}")
    return np.array(to_numpy(x), order="C")
