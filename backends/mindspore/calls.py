"""Each collective in MindSpore's two interfaces: from a member's buffer to what it then holds."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from mindspore import Tensor, ops
from mindspore.mint import distributed

from sbpcheck.oracle.tensors.dtypes import Array


class Group(NamedTuple):
    name: str
    members: tuple[int, ...]
    rank: int  # this one

    @property
    def place(self) -> int:
        return self.members.index(self.rank)


def _all_reduce(row: Array, group: Group, by: str) -> Tensor:
    distributed.all_reduce(buffer := Tensor(row), by, group.name)
    return buffer


def _all_gather(row: Array, group: Group) -> Array:
    slots = [Tensor(row[member, ...]) for member in range(len(group.members))]
    distributed.all_gather(slots, Tensor(row[group.place, ...]), group.name)
    return np.stack([slot.asnumpy() for slot in slots])


def _broadcast(row: Array, group: Group, root: int) -> Tensor:
    distributed.broadcast(buffer := Tensor(row), group.members[root], group.name)
    return buffer


def _send(row: Array, group: Group, root: int, peer: int) -> Tensor:
    buffer = Tensor(row)
    if group.place == root:
        distributed.send(buffer, group.members[peer], group.name)
    if group.place == peer:
        distributed.recv(buffer, group.members[root], group.name)
    return buffer


def _gathered(row: Array, group: Group) -> Tensor:
    return ops.AllGather(group.name)(Tensor(row[group.place : group.place + 1]))


def _summed(row: Array, group: Group, by: str) -> Tensor:
    return ops.AllReduce(by, group.name)(Tensor(row))


# By mode. MindSpore has no CPU kernel for what is left out.
CALLS: dict[str, dict[str, Callable[..., Any]]] = {
    "mint": {
        "all_reduce": _all_reduce,
        "all_gather": _all_gather,
        "broadcast": _broadcast,
        "send": _send,
    },
    "ops": {
        "all_reduce": _summed,
        "all_gather": _gathered,
        "broadcast": lambda row, group, root: ops.Broadcast(root, group.name)((Tensor(row),))[0],
    },
}
