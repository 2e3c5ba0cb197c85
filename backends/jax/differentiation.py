"""A call's results, and its gradients from whole cotangents."""

import numbers
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sbpcheck.backends.jax.binding import is_key
from sbpcheck.backends.jax.translation import HAS_EXPLICIT_AXES

Made: TypeAlias = tuple[list[Array], dict[int, Array]]


def results_in(returned: object) -> list[Array]:
    """Its arrays and numbers, in order. A random key counts by its bits."""
    kinds = (Array, np.ndarray, np.generic, numbers.Number)
    leaves: list[Any] = [x for x in jax.tree.leaves(returned) if isinstance(x, kinds)]
    arrays = [x if isinstance(x, Array) else jnp.asarray(x) for x in leaves]
    return [jax.random.key_data(x) if is_key(x) else x for x in arrays]


def is_inexact(x: Any) -> bool:
    return bool(jnp.issubdtype(x.dtype, jnp.inexact))


def differentiate(
    forward: Callable[[Sequence[Array]], list[Array]],
    wanted: Sequence[int],
    inputs: Sequence[Array],
    cotangents: Sequence[Array],
) -> Made:
    """There are no gradients if the results do not fit the cotangents."""
    if not wanted:
        return forward(inputs), {}

    def inexact_results(*leaves: Array) -> tuple[list[Array], list[Array]]:
        varied = dict(zip(wanted, leaves, strict=True))
        results = forward([varied.get(n, x) for n, x in enumerate(inputs)])
        return list(filter(is_inexact, results)), results

    inexact, pull_back, results = jax.vjp(
        inexact_results, *(inputs[n] for n in wanted), has_aux=True
    )
    if [y.shape for y in inexact] != [x.shape for x in cotangents]:
        return results, {}
    gradients = pull_back(list(map(_laid_out_for, inexact, cotangents)))
    return results, dict(zip(wanted, gradients, strict=True))


def _laid_out_for(result: Array, cotangent: Array) -> Array:
    """With Explicit axes, the result's type fixes its cotangent's: `reduced` for `unreduced`."""
    cotangent = jnp.asarray(cotangent).astype(result.dtype)
    if not HAS_EXPLICIT_AXES or not (made := jax.typeof(result).sharding).mesh.explicit_axes:
        return cotangent
    due = made.spec.update(unreduced=made.spec.reduced, reduced=made.spec.unreduced)
    reshard: Callable[..., Array] = jax.reshard
    return reshard(cotangent, made.update(spec=due))
