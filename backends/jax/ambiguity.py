"""The `out_sharding` that Explicit axes demand where the layout of a result is ambiguous."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import Array

from sbpcheck.backends.jax.refusals import is_type_error, lacks_a_layout
from sbpcheck.backends.jax.translation import partition_spec, splits_of

Splits = Sequence[Sequence[str]]


def settled(call: Callable[..., Array], choose: Callable[[], Any]) -> Array:
    """The plain call; and only if JAX cannot lay out its result, with the chosen `out_sharding`."""
    try:
        return call()
    except Exception as error:
        if not _needs_a_choice(error):
            raise
    return call(out_sharding=choose())


def _needs_a_choice(error: Exception) -> bool:
    """Whether JAX asks for one, or finds that its own uses an axis twice or fits no update."""
    if is_type_error(error):
        return lacks_a_layout(error)
    twice = type(error).__name__ == "DuplicateSpecError"
    return twice or str(error).startswith("Incompatible types for broadcasting")


def splits(x: Array) -> list[tuple[str, ...]]:
    return splits_of(jax.typeof(x).sharding.spec, x.ndim)


def summed(x: Array) -> list[str]:
    return list(jax.typeof(x).sharding.spec.unreduced)


def inherited(wishes: Splits, unreduced: Sequence[str] = ()) -> Any:
    """Each dimension keeps the mesh axes that it wishes for, unless they are already in use."""
    used, granted = set(unreduced), []
    for names in wishes:
        granted.append([name for name in names if name not in used])
        used.update(names)
    return partition_spec(granted, unreduced)


def of_reshape(x: Array, shape: Sequence[int]) -> Any:
    """Each mesh axis that splits x goes to the first dimension that it divides, if any."""
    sizes = jax.typeof(x).sharding.mesh.shape
    left, granted = list(shape), [list[str]() for _ in shape]
    for name in (name for names in splits(x) for name in names):
        for dim, length in enumerate(left):
            if length % sizes[name] == 0:
                left[dim] //= sizes[name]
                granted[dim].append(name)
                break
    return partition_spec(granted, summed(x))


def of_matmul(a: Array, b: Array) -> Any:
    """Unreduced along the mesh axes that split the contracted dimension of both alike."""
    *rows, inner = splits(a)
    columns = splits(b)
    other = columns.pop(max(b.ndim - 2, 0))
    kept = [*rows[-1:], *columns[-1:]]
    stacks = max(rows[:-1], columns[:-1], key=len)
    return inherited([*stacks, *kept], inner if inner == other else ())
