"""Which casts are one collective, and their sizes and bus factors as nccl-tests defines them."""

import math
from dataclasses import dataclass

from sbpcheck.oracle.plans.traffic import one_collective
from sbpcheck.oracle.tensors.tensor import TensorType


@dataclass(frozen=True)
class TimedCollective:
    kind: str
    axis: int  # of the mesh
    ranks: int  # in one group
    # The larger of a rank's two buffers: the whole array of an all-gather or a reduce-scatter,
    # and what one rank holds in an all-reduce or an all-to-all.
    size: int

    @property
    def bus_factor(self) -> float:
        return (2 if self.kind == "all_reduce" else 1) * (self.ranks - 1) / self.ranks


def collective_of(source: TensorType, target: TensorType) -> TimedCollective | None:
    """The one collective, on buffers of equal size, that makes this cast."""
    sizes = [_shard_bytes(source), _shard_bytes(target)]
    if not (all(sizes) and (found := one_collective(source, target))):
        return None
    kind, axis = found
    return TimedCollective(kind, axis, source.mesh.shape[axis], max(sizes))


def _shard_bytes(x: TensorType) -> int:
    """0 unless all shards are of one size."""
    parts = [x.parts(dim) for dim in range(x.ndim)]
    even = not any(length % count for length, count in zip(x.shape, parts, strict=True))
    return x.size // math.prod(parts) * x.dtype.itemsize if even else 0
