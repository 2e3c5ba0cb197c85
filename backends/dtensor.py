"""PyTorch DTensor, on one gloo process for each rank."""

import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
import torch
import torch._dynamo  # DTensor imports it on first use; here, that is once and not once a rank.
import torch.distributed as dist
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard

from sbpcheck.backends.protocol import Backend, Program, UnsupportedError
from sbpcheck.oracle import layout as sbp
from sbpcheck.oracle.dtypes import Array, DType, dtype_name, from_numpy_name
from sbpcheck.oracle.mesh import Mesh
from sbpcheck.oracle.tensor import Sharded, TensorType

# Refusals and internal errors are both RuntimeError, so only the words tell them apart.
_REFUSALS = re.compile(
    "redistributing to Partial is for internal use only"
    r"|Redistribution from one partial type .* is unsupported"
)


def cast(
    x: DTensor, to: sbp.Layout, mesh: Mesh | None = None, gradto: sbp.Layout | None = None
) -> DTensor:
    if mesh is not None:
        # Its documentation rules this out, and the call does not always refuse: docs/backends.md.
        raise UnsupportedError(
            "DTensor redistributes within one DeviceMesh: Cross device mesh comm not supported yet"
        )
    y = x.redistribute(placements=_placements(to))
    if gradto is not None and y.grad_fn is not None:
        forced = _placements(gradto)
        y.grad_fn.register_hook(lambda flowing, _: (flowing[0].redistribute(placements=forced),))
    return y


def gather(x: DTensor, indices: DTensor, axis: int) -> torch.Tensor:
    if indices.ndim == 1:
        return torch.index_select(x, axis, indices)
    return x[(slice(None),) * (axis % x.ndim) + (indices,)]


class DTensorBackend(Backend[Any]):
    name = "dtensor"
    split_rule = "chunk"
    process_per_rank = True

    def version(self) -> str:
        return str(torch.__version__)

    def start(self) -> None:
        # A file store and the loopback interface: nothing listens where another host can reach.
        os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
        torch.set_num_threads(1)
        world = self.world
        store = dist.FileStore(str(world.folder / "store"), world.size)  # type: ignore[attr-defined]
        dist.init_process_group("gloo", store=store, rank=world.ranks[0], world_size=world.size)

    def ops(self) -> Mapping[str, Callable[..., Any]]:
        return {"cast": cast, "gather": gather}

    def place(self, tensor: Sharded) -> DTensor:
        spec = tensor.type
        # A rank that is not on the mesh takes part with an empty tensor.
        (shard,) = tensor.shards.values() or [np.empty(0, spec.dtype)]
        return DTensor.from_local(
            _to_torch(shard),
            _device_mesh(spec.mesh, self.world.device),
            _placements(spec.known_layout),
            run_check=False,
            shape=torch.Size(spec.shape),
            stride=tensor.strides or _contiguous_strides(spec.shape),
        )

    def read(self, tensor: DTensor) -> Sharded:
        mesh, rank = _mesh(tensor.device_mesh), self.world.ranks[0]
        layout = _layout(tensor.placements, getattr(tensor._spec, "shard_order", None))
        spec = TensorType(_dtype(tensor.dtype), tuple(tensor.shape), mesh, layout)
        # What `to_local()` returns, without the detour through autograd.
        return Sharded(spec, {rank: _to_numpy(tensor._local_tensor)} if rank in mesh.ranks else {})

    def backward(
        self, program: Program[Any], inputs: Sequence[Any], wanted: Sequence[int], cotangent: Any
    ) -> tuple[list[Any], list[Any]]:
        leaves = [inputs[position].requires_grad_() for position in wanted]
        outputs = program(inputs)
        # Not `.grad`: storing a gradient may copy it into the leaf's strides and another layout.
        return outputs, list(torch.autograd.grad(outputs[-1], leaves, cotangent))

    def refusal(self, error: Exception) -> str | None:
        message = str(error).partition("\n")[0]
        if message == "Invalid scalar type":  # i16
            return f"gloo has no collectives for this dtype: {message}"
        return message if _REFUSALS.search(message) else None


@cache
def _device_mesh(mesh: Mesh, device: str) -> DeviceMesh:
    return DeviceMesh(device, torch.tensor(mesh.ranks).reshape(mesh.shape))


@cache
def _mesh(mesh: DeviceMesh) -> Mesh:
    return Mesh(tuple(mesh.mesh.shape), tuple(mesh.mesh.flatten().tolist()))


@cache
def _placements(layout: sbp.Layout) -> tuple[Placement, ...]:
    return tuple(map(_placement, layout))


def _placement(entry: sbp.Entry) -> Placement:
    if isinstance(entry, sbp.Split):
        return Shard(entry.dim)
    return Partial(entry.reduction) if isinstance(entry, sbp.Partial) else Replicate()


@lru_cache(maxsize=4096)
def _layout(placements: Sequence[Placement], shard_order: Any) -> sbp.Layout | None:
    """None for strided shards, masked, norm and product partials, and reversed axis orders."""
    orders = [list(entry.mesh_dims) for entry in shard_order or ()]
    # Exact types: DTensor's other placements are subclasses that mean something else.
    plain = all(
        type(p) in (Shard, Replicate)
        or (type(p) is Partial and p.reduce_op in ("sum", "avg", "max", "min"))
        for p in placements
    )
    if not plain or any(order != sorted(order) for order in orders):
        return None
    return sbp.Layout.parse([repr(placement) for placement in placements])


@lru_cache(maxsize=4096)
def _contiguous_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return torch.empty(shape, device="meta").stride()


@cache
def _dtype(dtype: torch.dtype) -> DType:
    return from_numpy_name(str(dtype).removeprefix("torch."))


def _to_torch(array: Array) -> torch.Tensor:
    """A tensor on the array's own memory, with its strides."""
    if dtype_name(array.dtype) == "bf16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def _to_numpy(local: torch.Tensor) -> Array:
    if isinstance(local, AsyncCollectiveTensor):
        local = local.wait()
    if local.requires_grad:
        local = local.detach()
    if local.dtype == torch.bfloat16:
        return local.view(torch.int16).numpy().view(_dtype(local.dtype))
    return local.numpy()
