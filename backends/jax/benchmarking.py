"""For benchmarks: the compiler's optimizations, and bare collectives under `shard_map`."""

import os
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from jax.sharding import NamedSharding

from sbpcheck.backends.jax.translation import axis_name, partition_spec

_COLLECTIVES: dict[str, Callable[..., Any]] = {
    "all_reduce": lax.psum,
    "all_gather": partial(lax.all_gather, tiled=True),
    "reduce_scatter": partial(lax.psum_scatter, tiled=True),
    "all_to_all": partial(lax.all_to_all, split_axis=0, concat_axis=0, tiled=True),
}


def raw_collective(x: Array, kind: str, axis: int) -> Callable[[], object]:
    """On the shards laid end to end, so that no layout gives the compiler anything to add."""
    assert isinstance(x.sharding, NamedSharding)
    mesh: Any = x.sharding.mesh
    spec = partition_spec([mesh.axis_names])
    shards = [jax.device_put(np.ravel(shard.data), shard.device) for shard in x.addressable_shards]
    flat = jax.make_array_from_single_device_arrays(
        (shards[0].size * len(shards),), NamedSharding(mesh, spec), shards
    )
    home: Any = jax if hasattr(jax, "shard_map") else import_module("jax.experimental.shard_map")
    local = partial(_COLLECTIVES[kind], axis_name=axis_name(axis))
    collective = jax.jit(home.shard_map(local, mesh=mesh, in_specs=spec, out_specs=spec))
    return lambda: collective(flat).block_until_ready()


def optimize() -> None:
    """Conformance runs skip most of the work on machine code, which users' programs do not."""
    if "JAX_DISABLE_MOST_OPTIMIZATIONS" not in os.environ:
        config: Any = jax.config
        config.update("jax_disable_most_optimizations", False)
