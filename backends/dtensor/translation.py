"""Between sbpcheck's meshes, layouts and arrays, and torch's."""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
import torch
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import Partial, Placement, Replicate, Shard
from torch.distributed.tensor.placement_types import _StridedShard

from sbpcheck.backends.protocol import UnsupportedError
from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.tensors import layout as sbp
from sbpcheck.oracle.tensors.dtypes import Array, DType, dtype_name, from_numpy_name
from sbpcheck.oracle.tensors.mesh import Mesh
from sbpcheck.oracle.tensors.splits import regions
from sbpcheck.oracle.tensors.tensor import Shape, TensorType, shape_name


@cache
def from_device_mesh(mesh: DeviceMesh) -> Mesh:
    return Mesh(tuple(mesh.mesh.shape), tuple(mesh.mesh.flatten().tolist()))


def to_placements(layout: sbp.Layout, mesh: Mesh, shape: Shape) -> tuple[Placement, ...]:
    """Raises `UnsupportedError` if they would stand for other shards than the layout does."""
    if layout.is_strided() and not _splits_alike(layout, mesh, shape):
        raise UnsupportedError(
            f"_StridedShard divides {shape_name(shape)} on mesh {mesh} in another way than the "
            f"nested splits of {layout} do, so no placements describe these shards"
        )
    return _placements(layout, mesh)


@cache
def _placements(layout: sbp.Layout, mesh: Mesh) -> tuple[Placement, ...]:
    return tuple(
        _StridedShard(entry.dim, split_factor=layout.split_factor(mesh, axis))
        if isinstance(entry, sbp.Strided)
        else to_placement(entry)
        for axis, entry in enumerate(layout)
    )


@cache
def to_placement(entry: sbp.Entry) -> Placement:
    """Of an entry that is not strided."""
    if isinstance(entry, sbp.Split):
        return Shard(entry.dim)
    return Partial(entry.reduction) if isinstance(entry, sbp.Partial) else Replicate()


@lru_cache(maxsize=4096)
def _splits_alike(layout: sbp.Layout, mesh: Mesh, shape: Shape) -> bool:
    """Whether `distribute_tensor` would give each rank the slice that the layout gives it.

    It applies the placements from left to right. A strided shard takes a part of each of
    `split_factor` chunks and joins them, and the next placement chunks that anew. On some uneven
    lengths the new cuts miss the old ones, and which lengths depends on the version of torch.
    """
    placements: Sequence[Any] = _placements(layout, mesh)
    nested = regions(TensorType(np.dtype(bool), shape, mesh, layout), "chunk")
    for dim in {entry.dim for entry in layout if isinstance(entry, sbp.Strided)}:
        for rank, position in mesh.coordinates.items():
            held = torch.arange(shape[dim]).reshape([1] * dim + [shape[dim]])
            for axis in sorted(layout.nesting(dim)):
                parts, _ = placements[axis]._split_tensor(
                    held, mesh.shape[axis], with_padding=False
                )
                held = parts[position[axis]]
            if held.flatten().tolist() != list(nested[rank][dim]):
                return False
    return True


@lru_cache(maxsize=4096)
def from_placements(
    placements: tuple[Placement, ...], shard_order: Any, mesh: Mesh, shape: Shape
) -> sbp.Layout | None:
    """None for masked, norm and product partials, and for shards that are not one slice each."""
    # Exact types: DTensor's other placements are subclasses that mean something else.
    known = all(
        type(p) is Replicate
        # Torch 2.8 may return a dimension from the end.
        or ((type(p) is Shard or type(p) is _StridedShard) and p.dim >= 0)
        or (type(p) is Partial and p.reduce_op in ("sum", "avg", "max", "min"))
        for p in placements
    )
    orders = [list(entry.mesh_dims) for entry in shard_order or ()]
    if not known or any(order != sorted(order) for order in orders):
        return None
    names = [f"SS{p.dim}" if type(p) is _StridedShard else repr(p) for p in placements]
    try:
        layout = sbp.Layout.parse(names)
        nested = not layout.is_strided() or to_placements(layout, mesh, shape) == placements
    except (InputError, UnsupportedError):  # A view makes strided shards that no nesting does.
        return None
    return layout if nested else None


def off_mesh_shape(spec: TensorType) -> Shape:
    """Of what a rank that is not on the mesh gives to `from_local`, which keeps none of it.

    `from_local` takes `shape=()` for no shape at all, and then uses this one as the global shape.
    """
    return (0,) if spec.ndim else ()


@lru_cache(maxsize=4096)
def contiguous_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return torch.empty(shape, device="meta").stride()


@cache
def from_torch_dtype(dtype: torch.dtype) -> DType:
    return from_numpy_name(str(dtype).removeprefix("torch."))


def to_torch_dtype(dtype: DType) -> torch.dtype:
    found: torch.dtype = getattr(torch, dtype.name)
    return found


def to_torch(array: Array, device: torch.device | None = None) -> torch.Tensor:
    """A tensor with the array's strides: on the host, on the array's own memory."""
    bf16 = dtype_name(array.dtype) == "bf16"
    host = (
        torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
        if bf16
        else torch.from_numpy(array)
    )
    if device is None or device.type == "cpu":
        return host
    # `to` would close the gaps between the elements.
    return torch.empty_strided(host.shape, host.stride(), dtype=host.dtype, device=device).copy_(
        host
    )


def to_numpy(local: torch.Tensor) -> Array:
    if isinstance(local, AsyncCollectiveTensor):
        local = local.wait()
    if local.requires_grad:
        local = local.detach()
    if not local.is_cpu:
        local = local.cpu()
    local = local.resolve_conj().resolve_neg()
    if local.dtype == torch.bfloat16:
        return local.view(torch.int16).numpy().view(from_torch_dtype(local.dtype))
    return local.numpy()
