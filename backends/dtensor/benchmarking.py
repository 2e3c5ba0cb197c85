"""For benchmarks: waiting for results, bare collectives, and gloo's bytes."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.distributed.tensor import DTensor

from sbpcheck.backends.protocol import World

_IO = Path("/proc/self/io")
_COUNTED_BY = "wchar of /proc/self/io in each rank: what gloo writes to sockets, headers included"


def synchronize(tensors: Sequence[DTensor], world: World) -> None:
    for tensor in tensors:
        if isinstance(local := tensor._local_tensor, AsyncCollectiveTensor):
            local.wait()
    if world.gpus:
        torch.cuda.synchronize()


def raw_collective(x: DTensor, kind: str, axis: int, world: World) -> Callable[[], None] | None:
    if world.shares_gpus:  # Gloo has no collectives on CUDA tensors to hold a cast against.
        return None
    if x.device_mesh.get_coordinate() is None:
        return lambda: None
    group, ranks = x.device_mesh.get_group(axis), x.device_mesh.size(axis)
    own = x._local_tensor.flatten().clone()
    collectives: dict[str, tuple[Callable[..., object], int]] = {
        "all_gather": (dist.all_gather_into_tensor, own.numel() * ranks),
        "reduce_scatter": (dist.reduce_scatter_tensor, own.numel() // ranks),
        "all_to_all": (dist.all_to_all_single, own.numel()),
    }
    if kind in collectives:
        collective, length = collectives[kind]
        buffers = [own.new_empty(length), own]
    else:  # It works in place, and zeros stay what they are however often they are added.
        collective, buffers = dist.all_reduce, [own.zero_()]

    def call() -> None:
        collective(*buffers, group=group)
        synchronize([], world)

    return call


def bytes_sent(world: World) -> tuple[int, str] | None:
    if world.gpus and not world.shares_gpus:  # NCCL's traffic goes past the kernel.
        return None
    try:
        written = re.search(r"wchar: (\d+)", _IO.read_text())
    except OSError:
        return None
    return (int(written[1]), _COUNTED_BY) if written else None
