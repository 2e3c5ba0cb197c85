"""Ranks that share a GPU talk over gloo, which crashes on a CUDA tensor in some of its calls."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import torch
import torch.distributed as dist

from sbpcheck.backends.protocol import UnsupportedError

_COLLECTIVES = {
    "_c10d_functional": (
        "all_reduce",
        "all_gather_into_tensor",
        "reduce_scatter_tensor",
        "all_to_all_single",
    ),
    "_dtensor": ("shard_dim_alltoall",),
}


def keep_gloo_off_the_gpu() -> list[object]:
    """What it returns must be kept alive."""
    dist.batch_isend_irecv = partial(staged_exchange, dist.batch_isend_irecv)
    return [*stage_through_the_host("CUDA"), refuse_to_send("CUDA")]


def refuse_to_send(key: str) -> object:
    """For a user's own sends and pipelines. A copy on the host would hide faults of strides."""

    def refuse(*_: object) -> NoReturn:
        raise UnsupportedError("sending a tensor on a GPU needs NCCL, and so a GPU a rank")

    library = torch.library.Library("c10d", "IMPL")  # type: ignore[no-untyped-call, unused-ignore]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It warns that these have kernels already.
        for name in ("send", "recv_", "recv_any_source_"):
            library.impl(name, refuse, key)  # type: ignore[no-untyped-call, unused-ignore]
    return library


def stage_through_the_host(key: str) -> list[object]:
    """Have gloo move host copies of tensors with this dispatch key."""
    libraries: list[object] = []
    for namespace, names in _COLLECTIVES.items():
        libraries.append(library := torch.library.Library(namespace, "IMPL"))  # type: ignore[no-untyped-call, unused-ignore]
        for name in names:
            library.impl(name, partial(staged, getattr(getattr(torch.ops, namespace), name)), key)  # type: ignore[no-untyped-call, unused-ignore]
    return libraries


def staged(collective: Any, tensor: torch.Tensor, *arguments: Any) -> torch.Tensor:
    moved: torch.Tensor = torch.ops._c10d_functional.wait_tensor(
        collective(tensor.cpu(), *arguments)
    )
    return moved.to(tensor.device)


def staged_exchange(exchange: Callable[[list[Any]], list[Any]], calls: list[Any]) -> list[Any]:
    """`batch_isend_irecv`, as a convolution calls it for its halo. It waits for the end."""
    copies = [dist.P2POp(x.op, x.tensor.cpu(), x.peer, x.group, x.tag) for x in calls]
    for request in exchange(copies):
        request.wait()
    for call, copy in zip(calls, copies, strict=True):
        if call.op is dist.irecv:
            call.tensor.copy_(copy.tensor)
    return []
