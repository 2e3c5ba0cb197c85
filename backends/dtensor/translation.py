"""Between sbpcheck's meshes, layouts and arrays, and torch's."""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
import torch
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import Partial, Placement, Replicate, Shard

from sbpcheck.oracle.tensors import layout as sbp
from sbpcheck.oracle.tensors.dtypes import Array, DType, dtype_name, from_numpy_name
from sbpcheck.oracle.tensors.mesh import Mesh


@cache
def to_device_mesh(mesh: Mesh, device: str) -> DeviceMesh:
    return DeviceMesh(device, torch.tensor(mesh.ranks).reshape(mesh.shape))


@cache
def from_device_mesh(mesh: DeviceMesh) -> Mesh:
    return Mesh(tuple(mesh.mesh.shape), tuple(mesh.mesh.flatten().tolist()))


@cache
def to_placements(layout: sbp.Layout) -> tuple[Placement, ...]:
    return tuple(map(_placement, layout))


def _placement(entry: sbp.Entry) -> Placement:
    if isinstance(entry, sbp.Split):
        return Shard(entry.dim)
    return Partial(entry.reduction) if isinstance(entry, sbp.Partial) else Replicate()


@lru_cache(maxsize=4096)
def from_placements(placements: Sequence[Placement], shard_order: Any) -> sbp.Layout | None:
    """None for strided shards, masked, norm and product partials, and reversed axis orders."""
    orders = [list(entry.mesh_dims) for entry in shard_order or ()]
    # Exact types: DTensor's other placements are subclasses that mean something else.
    plain = all(
        type(p) is Replicate
        or (type(p) is Shard and p.dim >= 0)  # Torch 2.8 may return a dimension from the end.
        or (type(p) is Partial and p.reduce_op in ("sum", "avg", "max", "min"))
        for p in placements
    )
    if not plain or any(order != sorted(order) for order in orders):
        return None
    return sbp.Layout.parse([repr(placement) for placement in placements])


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
    if local.dtype == torch.bfloat16:
        return local.view(torch.int16).numpy().view(from_torch_dtype(local.dtype))
    return local.numpy()
