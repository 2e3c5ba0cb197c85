"""Each collective in MindSpore's two interfaces: from a member's buffer to what it then holds."""

from collections.abc import Callable
from typing import Any, NamedTuple

from mindspore import Tensor, ops
from mindspore.mint import distributed


class Group(NamedTuple):
    name: str
    members: tuple[int, ...]
    rank: int  # this one

    @property
    def place(self) -> int:
        return self.members.index(self.rank)


def _all_reduce(row: Tensor, group: Group, by: str) -> Tensor:
    distributed.all_reduce(row, by, group.name)
    return row


def _all_gather(row: Tensor, group: Group) -> Tensor:
    slots = [row[member].clone() for member in range(len(group.members))]
    distributed.all_gather(slots, row[group.place].clone(), group.name)
    return ops.stack(slots)


def _broadcast(row: Tensor, group: Group, root: int) -> Tensor:
    distributed.broadcast(row, group.members[root], group.name)
    return row


def _send(row: Tensor, group: Group, root: int, peer: int) -> Tensor:
    if group.place == root:
        distributed.send(row, group.members[peer], group.name)
    if group.place == peer:
        distributed.recv(row, group.members[root], group.name)
    return row


def _gathered(row: Tensor, group: Group) -> Tensor:
    return ops.AllGather(group.name)(row[group.place : group.place + 1].clone())


# By mode. MindSpore has no CPU kernel for what is left out.
CALLS: dict[str, dict[str, Callable[..., Any]]] = {
    "mint": {
        "all_reduce": _all_reduce,
        "all_gather": _all_gather,
        "broadcast": _broadcast,
        "send": _send,
    },
    "ops": {
        "all_reduce": lambda row, group, by: ops.AllReduce(by, group.name)(row),
        "all_gather": _gathered,
        "broadcast": lambda row, group, root: ops.Broadcast(root, group.name)((row,))[0],
    },
}
