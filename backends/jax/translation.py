"""Between SBP's meshes and layouts, and JAX's meshes and shardings."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from sbpcheck.backends.jax.devices import device_name
from sbpcheck.backends.protocol import UnsupportedError
from sbpcheck.oracle.tensors.layout import B, Entry, Layout, P, Split, Strided
from sbpcheck.oracle.tensors.mesh import Mesh
from sbpcheck.oracle.tensors.tensor import Sharded, TensorType

HAS_EXPLICIT_AXES = hasattr(jax, "reshard")


def axis_name(axis: int) -> str:
    return f"axis{axis}"


def partition_spec(splits: Sequence[Sequence[str]], unreduced: Sequence[str] = ()) -> Any:
    """From the names of the mesh axes that split each dimension, outermost first."""
    spec: Any = PartitionSpec
    entries = [tuple(names) if len(names) > 1 else next(iter(names), None) for names in splits]
    return spec(*entries, unreduced=frozenset(unreduced)) if unreduced else spec(*entries)


def splits_of(spec: Any, ndim: int) -> list[tuple[str, ...]]:
    """For each dimension, the names of the mesh axes that split it."""
    entries = getattr(spec, "partitions", spec)  # jax 0.4's spec is a tuple
    named = [(entry,) if isinstance(entry, str) else tuple(entry or ()) for entry in entries]
    return named + [()] * (ndim - len(named))


def to_spec(layout: Layout, name: Callable[[int], str] = axis_name) -> Any:
    ndim = max((entry.dim + 1 for entry in layout if isinstance(entry, Split)), default=0)
    splits = [[name(axis) for axis in layout.nesting(dim)] for dim in range(ndim)]
    return partition_spec(splits, [name(axis) for axis in layout.axes(P)])


def from_sharding(sharding: Any, ndim: int) -> Layout | None:
    """None for an order of three or more mesh axes on one dimension that no layout has."""
    names = list(sharding.mesh.axis_names)
    nestings = [list(map(names.index, axes)) for axes in splits_of(sharding.spec, ndim)]
    entries: dict[int, Entry] = {
        names.index(name): P for name in getattr(sharding.spec, "unreduced", ())
    }
    for dim, axes in enumerate(nestings):
        for depth, axis in enumerate(axes):
            entries[axis] = Strided(dim) if axis < max(axes[: depth + 1]) else Split(dim)
    # A `reduced` axis holds what B holds, and differs only in the type of its cotangent.
    layout = Layout(entries.get(axis, B) for axis in range(len(names)))
    return layout if nestings == [layout.nesting(dim) for dim in range(ndim)] else None


class Meshes:
    """The JAX meshes over a world's devices. All their axes are Explicit, or all are Auto."""

    def __init__(
        self, devices: Sequence[Any], explicit: bool, name: Callable[[int], str] = axis_name
    ) -> None:
        self.devices, self.explicit, self._name = devices, explicit, name
        self._made: dict[Mesh, Any] = {}

    def native(self, mesh: Mesh) -> Any:
        if self.explicit and not HAS_EXPLICIT_AXES:
            raise UnsupportedError("this version of JAX has Auto axes only")
        if mesh not in self._made:
            grid = np.array([self.devices[rank] for rank in mesh.ranks]).reshape(mesh.shape)
            names = tuple(map(self._name, range(mesh.ndim)))
            kinds: Any = {}
            if HAS_EXPLICIT_AXES:
                kind = jax.sharding.AxisType["Explicit" if self.explicit else "Auto"]
                kinds["axis_types"] = (kind,) * mesh.ndim
            self._made[mesh] = jax.sharding.Mesh(grid, names, **kinds)
        self._made[mesh] = self._made.pop(mesh)  # `claim` wants the latest last.
        return self._made[mesh]

    def sharding(self, mesh: Mesh, layout: Layout) -> NamedSharding:
        native = self.native(mesh)
        if layout.partial_axes() and not self.explicit:
            raise UnsupportedError("Auto axes have no partial layouts")
        if layout.partial_axes() != layout.axes(P):
            raise UnsupportedError("an unreduced axis is a sum: JAX has no Pavg, Pmax or Pmin")
        return NamedSharding(native, to_spec(layout, self._name))

    def entered(self, mesh: Mesh | None) -> AbstractContextManager[Any]:
        """Make a mesh the current one, on which new arrays are made. None changes nothing."""
        if mesh is None:
            return nullcontext()
        native = self.native(mesh)
        return jax.set_mesh(native) if hasattr(jax, "set_mesh") else native

    def place(self, tensor: Sharded) -> jax.Array:
        spec = tensor.type
        sharding = self.sharding(spec.mesh, spec.known_layout)
        shards = [jax.device_put(tensor.shards[r], self.devices[r]) for r in spec.mesh.ranks]
        return jax.make_array_from_single_device_arrays(spec.shape, sharding, shards)

    def read(self, array: jax.Array) -> Sharded:
        spec = TensorType(array.dtype, array.shape, *self.claim(array))
        held = {self.devices.index(s.device): s.data for s in array.addressable_shards}
        return Sharded(
            spec,
            {rank: np.asarray(data) for rank, data in held.items()},
            devices={rank: device_name(*data.devices()) for rank, data in held.items()},
        )

    def claim(self, array: jax.Array) -> tuple[Mesh, Layout | None]:
        """The mesh and the layout that an array says it has."""
        sharding = array.sharding
        if isinstance(sharding, NamedSharding):
            grid = np.asarray(sharding.mesh.devices)
            mesh = Mesh(grid.shape, tuple(map(self.devices.index, grid.flat)))
            return mesh, from_sharding(sharding, array.ndim)
        # The compiler's own tilings name devices but no mesh, so take the latest one of those.
        ranks = sorted(map(self.devices.index, sharding.device_set))
        flat = Mesh((len(ranks),), tuple(ranks))
        mesh = next((mesh for mesh in reversed(self._made) if sorted(mesh.ranks) == ranks), flat)
        return mesh, Layout.broadcast(mesh) if sharding.is_fully_replicated else None
