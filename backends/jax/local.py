"""A function of each device's shards, inside `shard_map`.

Every array here has one more dimension in front, which holds the summands of an input, and each
device's own copy of a result. So a replica that differs is seen, and no layout is taken on trust.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import NamedSharding

from sbpcheck.backends.checking import Call, Layouts
from sbpcheck.backends.jax.differentiation import is_inexact, results_in
from sbpcheck.backends.jax.translation import Meshes, partition_spec
from sbpcheck.backends.protocol import UnsupportedError
from sbpcheck.oracle.tensors.layout import B, Layout, Split
from sbpcheck.oracle.tensors.mesh import Mesh
from sbpcheck.oracle.tensors.splits import regions, window
from sbpcheck.oracle.tensors.tensor import Sharded, TensorType


def mapped(
    meshes: Meshes, call: Call, mesh: Mesh, layouts: Sequence[Layout]
) -> Callable[[Sequence[Array]], list[Array]]:
    if not hasattr(jax, "shard_map"):
        raise UnsupportedError("this version of JAX has no jax.shard_map")
    native = meshes.native(mesh)

    def on_each_device(stacks: Sequence[Array]) -> list[Array]:
        returned = call.arguments.apply(call.function, [x[0] for x in stacks], native)
        return [y[None] for y in results_in(returned)]

    specs = [_stacked_spec(layout, native.axis_names) for layout in layouts]
    apart = partition_spec([native.axis_names])
    return jax.shard_map(on_each_device, mesh=native, in_specs=(specs,), out_specs=apart)


def place(meshes: Meshes, x: Sharded) -> Array:
    mesh, layout = x.type.mesh, x.type.known_layout
    summands = int(np.prod([mesh.shape[axis] for axis in layout.partial_axes()]))
    native = meshes.native(mesh)
    sharding = NamedSharding(native, _stacked_spec(layout, native.axis_names))
    shards = [jax.device_put(x.shards[rank][None], meshes.devices[rank]) for rank in mesh.ranks]
    return jax.make_array_from_single_device_arrays((summands, *x.type.shape), sharding, shards)


def cotangents(
    meshes: Meshes, layouts: Layouts, results: Sequence[Any], wholes: Sequence[Any]
) -> list[Any]:
    """JAX adds up the cotangents of replicas, so only the first of them gets one."""
    inexact = [n for n, y in enumerate(results) if is_inexact(y)]
    if len(inexact) != len(wholes) or len(layouts.out) not in (1, len(results)):
        return []
    mesh, stacks = layouts.mesh, []
    for n, whole in zip(inexact, wholes, strict=True):
        layout = layouts.claimed(n)
        held = regions(TensorType(whole.dtype, whole.shape, mesh, layout), "even")
        copies = layout.axes(B)
        shards = [
            np.zeros_like(shard) if any(at[axis] for axis in copies) else shard
            for rank, at in mesh.coordinates.items()
            for shard in [window(whole, held[rank])]
        ]
        stacks.append(np.stack(shards))
    return stacks


def shards_of(meshes: Meshes, x: Array) -> dict[int, Any]:
    return {
        meshes.devices.index(s.device): np.asarray(s.data)[0, ...] for s in x.addressable_shards
    }


def _stacked_spec(layout: Layout, names: Sequence[str]) -> Any:
    ndim = max((entry.dim + 1 for entry in layout if isinstance(entry, Split)), default=0)
    nestings = [layout.partial_axes(), *map(layout.nesting, range(ndim))]
    return partition_spec([[names[axis] for axis in axes] for axes in nestings])
