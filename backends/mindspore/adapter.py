"""The adapter of `mindspore`. A rank's buffer is a MindSpore tensor only during a call."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from itertools import count
from typing import Any

import mindspore
import numpy as np
from mindspore.communication import GlobalComm, create_group, init

from sbpcheck.backends.mindspore.calls import CALLS, Group
from sbpcheck.backends.mindspore.cluster import join
from sbpcheck.backends.protocol import Backend, UnsupportedError
from sbpcheck.oracle.ops.primitives.collectives import Groups
from sbpcheck.oracle.ops.registry import OPS
from sbpcheck.oracle.tensors.dtypes import dtype_name
from sbpcheck.oracle.tensors.tensor import Sharded

_REFUSALS = re.compile(
    r"\w+ only support [\w ]+ on CPU"
    r"|Select CPU operator\[\w+\] fail! Unsupported data type"
    r"|For primitive\[\w+\], the input argument\[x\] must be a type"
    # For the calls that must be refused, as an error would cost fresh ranks.
    r"|For '(create_group|init)', the argument '\w+' (must|size should) be"
    r"|has duplicate data|has been created, the rank_list is"
)


class MindSporeBackend(Backend[Sharded]):
    name = "mindspore"
    process_per_rank = True
    modes = default_modes = tuple(CALLS)

    def __init__(self) -> None:
        self._names: dict[tuple[int, ...], str] = {}
        self._calls = count()

    def version(self) -> str:
        return str(mindspore.__version__)

    def start(self) -> None:
        join(self.world)
        self._names[tuple(range(self.world.size))] = GlobalComm.WORLD_COMM_GROUP

    def place(self, tensor: Sharded) -> Sharded:
        return tensor

    def read(self, tensor: Sharded) -> Sharded:
        return tensor

    def ops(self) -> Mapping[str, Callable[..., Any]]:
        lacking = {
            name: partial(_lack, f"{name} on CPU" if op.suite == "collective" else "shard on CPU")
            for name, op in OPS.items()
        }
        calls = {name: partial(self._run, call) for name, call in CALLS[self.world.mode].items()}
        return {**lacking, **calls, "new_group": self._new_group}

    def refusal(self, error: Exception) -> str | None:
        found = _REFUSALS.search(str(error))
        return found[0] if found else None

    def _new_group(
        self, x: Sharded, groups: Groups, called: str = "", via: str = "", bare: int = 0
    ) -> Sharded:
        if via:  # A group has the backend of its world.
            init(via)
        call = next(self._calls)  # Names last, so each call has its own.
        for number, members in enumerate(groups):
            if self.world.ranks[0] in members or not members:
                create_group(f"{called or number}-{call}", members[0] if bare else list(members))
        return x

    def _run(self, call: Callable[..., Any], x: Sharded, groups: Groups, **how: Any) -> Sharded:
        ((rank, shard),) = x.shards.items()
        if dtype_name(shard.dtype) == "bf16":
            raise UnsupportedError("MindSpore has no bf16 collectives on CPU")
        # On every rank, or those outside the group would go on, and wait for the others.
        if self.world.mode == "ops" and how.get("by", "sum") != "sum":
            raise UnsupportedError("AllReduce only support reduce sum on CPU")
        for members in groups:
            if rank in members:
                got = call(
                    shard[0, ...].copy(), Group(self._name_of(members), members, rank), **how
                )
                shard = np.array(got if isinstance(got, np.ndarray) else got.asnumpy())[np.newaxis]
        return Sharded(x.type, {rank: shard})

    def _name_of(self, members: tuple[int, ...]) -> str:
        if members not in self._names:
            create_group(name := f"ranks-{'-'.join(map(str, members))}", list(members))
            self._names[members] = name
        return self._names[members]


def _lack(what: str, *_operands: Any, **_arguments: Any) -> Sharded:
    raise UnsupportedError(f"MindSpore has no {what}")
