"""Between sbpcheck's meshes, layouts and arrays, and Paddle's."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import paddle
from paddle import Tensor
from paddle.distributed import Partial, Placement, ProcessMesh, ReduceType, Replicate, Shard

from sbpcheck.oracle.tensors import layout as sbp
from sbpcheck.oracle.tensors.dtypes import Array, DType, dtype_name, from_numpy_name
from sbpcheck.oracle.tensors.mesh import Mesh

_REDUCTIONS: dict[sbp.Reduction, ReduceType] = {
    "sum": ReduceType.kRedSum,
    "avg": ReduceType.kRedAvg,
    "max": ReduceType.kRedMax,
    "min": ReduceType.kRedMin,
}
_PARTIALS = {kind: sbp.Partial(name) for name, kind in _REDUCTIONS.items()}


@cache
def to_process_mesh(mesh: Mesh) -> ProcessMesh:
    return ProcessMesh(np.reshape(mesh.ranks, mesh.shape))


def from_process_mesh(mesh: ProcessMesh) -> Mesh:
    return Mesh(tuple(mesh.shape), tuple(mesh.process_ids))


def to_placements(layout: sbp.Layout) -> list[Placement]:
    return [_placement(layout, axis) for axis in range(len(layout))]


def _placement(layout: sbp.Layout, axis: int) -> Placement:
    entry = layout[axis]
    if isinstance(entry, sbp.Split):
        nest = layout.axes(entry)
        return Shard(entry.dim, shard_order=nest.index(axis)) if nest[1:] else Shard(entry.dim)
    return Partial(_REDUCTIONS[entry.reduction]) if isinstance(entry, sbp.Partial) else Replicate()


def from_placements(placements: Sequence[Placement]) -> sbp.Layout | None:
    """None for interleaved shards, reversed axis orders, and partials of other reductions."""
    entries: list[sbp.Entry] = []
    depths: dict[int, int] = {}
    for placement in placements:
        if placement.is_shard():
            # From its text: a nested shard comes back as a bare `Placement`, with no getters.
            fields = {name: int(n) for name, n in re.findall(r"(\w+)=(\d+)", str(placement))}
            dim, depth = fields["dim"], fields.get("shard_order", 0)
            if fields.get("split_factor", 1) > 1 or depth < depths.get(dim, 0):
                return None
            depths[dim] = depth
            entries.append(sbp.Split(dim))
        elif placement.is_partial():
            if placement.reduce_type() not in _PARTIALS:
                return None
            entries.append(_PARTIALS[placement.reduce_type()])
        else:
            entries.append(sbp.B)
    return sbp.Layout(entries)


def from_paddle_dtype(dtype: Any) -> DType:
    return from_numpy_name(str(dtype).removeprefix("paddle."))


def to_paddle(array: Array) -> Tensor:
    """A plain tensor with the array's elements and strides, in Paddle's own memory."""
    if array.flags.c_contiguous:
        return _copied(array)
    # An offset and the gaps are part of what is tested, so the whole buffer goes along.
    buffer = array.base
    assert isinstance(buffer, np.ndarray), "an array that is not contiguous is a view"
    return paddle.as_strided(
        _copied(buffer),
        list(array.shape),
        [stride // array.itemsize for stride in array.strides],
        array.ctypes.data - buffer.ctypes.data,
    )


def _copied(array: Array) -> Tensor:
    # Paddle takes numpy's uint16 for the bits of bfloat16.
    return paddle.to_tensor(array.view(np.uint16) if dtype_name(array.dtype) == "bf16" else array)


def to_numpy(local: Tensor) -> Array:
    array: Array = local.numpy()
    return array.view(from_paddle_dtype(local.dtype))
