"""Finding the JAX arrays among a call's arguments."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from sbpcheck.backends.arguments import Arguments, Path, label_of
from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.tensors.dtypes import DTYPES, Array, kind_of


def bind(
    args: Sequence[Any], kwargs: Mapping[str, Any], arrays: tuple[type, ...] = (jax.Array,)
) -> Arguments:
    """A random key is a plain value."""
    found, tree = jax.tree_util.tree_flatten_with_path((tuple(args), dict(kwargs)))
    paths = [_path(keys) for keys, _ in found]
    tensors = {
        n: _example(leaf, paths[n])
        for n, (_, leaf) in enumerate(found)
        if isinstance(leaf, arrays) and not is_key(leaf)
    }
    leaves = [None if n in tensors else leaf for n, (_, leaf) in enumerate(found)]
    return Arguments(paths, leaves, tensors, lambda given: jax.tree.unflatten(tree, given))


def is_key(x: Any) -> bool:
    return bool(jax.numpy.issubdtype(x.dtype, jax.dtypes.prng_key))


def _path(keys: Sequence[Any]) -> Path:
    _, argument, *rest = keys
    return getattr(argument, "key", None) or argument.idx, jax.tree_util.keystr(tuple(rest))


def _example(x: Any, path: Path) -> Array:
    if isinstance(x, jax.core.Tracer):
        raise InputError(f"{label_of(path)} is a tracer; call check outside of jit and grad")
    if kind_of(np.dtype(x.dtype)) == "other":
        known = ", ".join(DTYPES.values())
        raise InputError(f"{label_of(path)} has the dtype {x.dtype}; use one of {known}")
    return np.array(x, order="C")
