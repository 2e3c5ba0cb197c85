"""Which casts are one collective, and their sizes and bus factors as nccl-tests defines them."""

import math
from dataclasses import dataclass

from sbpcheck.oracle.tensors.layout import B, Partial, Split
from sbpcheck.oracle.tensors.tensor import TensorType


@dataclass(frozen=True)
class Collective:
    kind: str
    axis: int  # of the mesh
    ranks: int  # in one group
    # The larger of a rank's two buffers: the whole array of an all-gather or a reduce-scatter,
    # and what one rank holds in an all-reduce or an all-to-all.
    size: int

    @property
    def bus_factor(self) -> float:
        return (2 if self.kind == "all_reduce" else 1) * (self.ranks - 1) / self.ranks


def collective_of(source: TensorType, target: TensorType) -> Collective | None:
    """The one collective, on buffers of equal size, that makes this cast."""
    mesh, old, new = source.mesh, source.known_layout, target.known_layout
    if mesh != target.mesh:
        return None
    axes = [axis for axis, length in enumerate(mesh.shape) if length > 1]
    changed = [axis for axis in axes if old[axis] != new[axis]]
    sizes = [_shard_bytes(source), _shard_bytes(target)]
    if len(changed) != 1 or not all(sizes):
        return None
    (axis,) = changed
    before, after = old[axis], new[axis]
    # If an inner axis cuts the same dimension again, the pieces lie in other groups.
    inner = [old[later] for later in axes if later > axis and isinstance(old[later], Split)]
    if before == B or isinstance(after, Partial) or before in inner or after in inner:
        return None
    if isinstance(before, Partial):
        kind = "all_reduce" if after == B else "reduce_scatter"
    else:
        kind = "all_gather" if after == B else "all_to_all"
    return Collective(kind, axis, mesh.shape[axis], max(sizes))


def _shard_bytes(x: TensorType) -> int:
    """0 unless all shards are of one size."""
    parts = [x.known_layout.parts(x.mesh, Split(dim)) for dim in range(x.ndim)]
    even = not any(length % count for length, count in zip(x.shape, parts, strict=True))
    return x.size // math.prod(parts) * x.dtype.itemsize if even else 0
