"""The ops of the suite `collective`, as calls of torch.distributed on each rank's row."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.tensor import DTensor

from sbpcheck.backends.protocol import UnsupportedError
from sbpcheck.oracle.ops.primitives.collectives import Groups

Members = tuple[int, ...]


def new_group(
    x: DTensor, groups: Groups, via: str | None = None, bare: int = 0, **name: str
) -> DTensor:
    if name:
        raise UnsupportedError("torch.distributed names its groups itself")
    for members in groups:
        dist.new_group(members[0] if bare else list(members), backend=via)
    return x


@cache
def group_of(members: Members) -> Any:
    return dist.new_group(list(members))


def on_nccl() -> bool:
    return bool(dist.get_backend() == "nccl")


def copy_of(x: Tensor, device: torch.device | None = None) -> Tensor:
    """With the same strides, and zeros in the gaps. `clone` would close the gaps."""
    copy = torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=device or x.device)
    copy.as_strided([copy.untyped_storage().nbytes() // copy.element_size()], [1]).zero_()
    return copy.copy_(x)


def _in_groups(call: Callable[..., None]) -> Callable[..., DTensor]:
    """Every rank creates every group, as torch asks, and makes the call in its own."""

    def op(x: DTensor, groups: Groups, **arguments: Any) -> DTensor:
        if on_nccl() and x.dtype == torch.int16:
            # `send` would raise inside an open group of calls, and no later one would launch.
            raise UnsupportedError("NCCL has no collectives for this dtype: i16")
        # Ranks that share GPUs use gloo, whose `send` takes a GPU's memory for the host's.
        local = copy_of(x.to_local(), x.device if on_nccl() else torch.device("cpu"))
        for members in groups:
            group = group_of(members)
            if dist.get_rank() in members:
                call(local[0], members, group, **arguments)
        return DTensor.from_local(local.to(x.device), x.device_mesh, x.placements, run_check=False)

    return op


def all_reduce(row: Tensor, members: Members, group: Any, by: str) -> None:
    dist.all_reduce(row, getattr(dist.ReduceOp, by.upper()), group)


def all_gather(row: Tensor, members: Members, group: Any) -> None:
    dist.all_gather(list(row), copy_of(row[dist.get_rank(group)]), group)


def reduce_scatter(row: Tensor, members: Members, group: Any, by: str) -> None:
    slot = row.narrow(0, dist.get_rank(group), 1)
    dist.reduce_scatter_tensor(slot, copy_of(row), getattr(dist.ReduceOp, by.upper()), group)


def all_to_all(row: Tensor, members: Members, group: Any) -> None:
    dist.all_to_all_single(row, copy_of(row), group=group)


def broadcast(row: Tensor, members: Members, group: Any, root: int) -> None:
    dist.broadcast(row, members[root], group)


def reduce(row: Tensor, members: Members, group: Any, by: str, root: int) -> None:
    # It promises nothing of what is left in the buffers of the other members.
    is_sender = dist.get_rank() != members[root]
    dist.reduce(
        copy_of(row) if is_sender else row, members[root], getattr(dist.ReduceOp, by.upper()), group
    )


def send(row: Tensor, members: Members, group: Any, root: int, peer: int) -> None:
    if dist.get_rank() == members[root]:
        dist.send(row, members[peer], group)
    if dist.get_rank() == members[peer]:
        dist.recv(row, members[root], group)


COLLECTIVES: dict[str, Callable[..., Any]] = {
    "new_group": new_group,
    **{
        call.__name__: _in_groups(call)
        for call in (all_reduce, all_gather, reduce_scatter, all_to_all, broadcast, reduce, send)
    },
}
