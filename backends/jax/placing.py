"""The ops that name a layout, which each kind of axes has its own calls for."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array, lax

from sbpcheck.backends.jax.translation import Meshes, from_sharding
from sbpcheck.backends.protocol import UnsupportedError
from sbpcheck.oracle.tensors.layout import Layout
from sbpcheck.oracle.tensors.mesh import Mesh
from sbpcheck.oracle.tensors.tensor import TensorType


def cast(
    meshes: Meshes,
    own: Mesh,
    x: Array,
    *,
    jitted: bool,
    to: Layout,
    mesh: Mesh | None = None,
    gradto: Layout | None = None,
) -> Array:
    move: Callable[..., Array] = jax.device_put
    if mesh is None and meshes.explicit:
        move = jax.reshard
    elif jitted:
        move = lax.with_sharding_constraint
    if gradto is not None:
        x = _on_the_way_back(
            x, lambda flowing: cast(meshes, own, flowing, jitted=jitted, to=gradto)
        )
    return move(x, meshes.sharding(mesh or own, to))


def _on_the_way_back(x: Array, change: Callable[[Array], Array]) -> Array:
    identity: Any = jax.custom_vjp(lambda x: x)
    identity.defvjp(lambda x: (x, None), lambda _, flowing: (change(flowing),))
    result: Array = identity(x)
    return result


def randint(
    meshes: Meshes, *, jitted: bool, key: Array, low: int, high: int, out: TensorType, **_: int
) -> Array:
    if (
        out.kind == "int"
        and not np.iinfo(out.dtype).min <= low < high <= np.iinfo(out.dtype).max + 1
    ):
        raise UnsupportedError(
            "by design jax.random.randint refuses no range: it clips one to the dtype, "
            "and gives the low end of an empty one"
        )
    if meshes.explicit:
        sharding = meshes.sharding(out.mesh, out.known_layout)
        return jax.random.randint(key, out.shape, low, high, out.dtype, out_sharding=sharding)
    numbers = jax.random.randint(key, out.shape, low, high, out.dtype)
    return cast(meshes, out.mesh, numbers, jitted=jitted, to=out.known_layout)


def as_cotangent(cotangent: Array, result: Array) -> Array:
    """B along an axis on which the result is unreduced is what JAX calls `reduced`.

    Only the name changes. A cotangent in any other layout is left for JAX to refuse.
    """
    given, made = jax.typeof(cotangent).sharding, jax.typeof(result).sharding
    if not made.spec.unreduced:
        return cotangent
    due = made.update(spec=made.spec.update(unreduced=frozenset(), reduced=made.spec.unreduced))
    same = from_sharding(given, result.ndim) == from_sharding(due, result.ndim)
    reshard: Callable[..., Array] = jax.reshard
    return reshard(cotangent, due) if same else cotangent
