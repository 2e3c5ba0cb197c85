"""Real DTensor ranks with planted faults."""

import os

import torch
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.distributed.tensor import DTensor, _redistribute, placement_types

from sbpcheck.backends import UnsupportedError
from sbpcheck.backends.dtensor import adapter as dtensor
from sbpcheck.backends.dtensor import shared_gpus

RAISES, HANGS, DIES, WRONG = 11, 12, 13, 14


class Planted(dtensor.DTensorBackend):
    """Rank 1 misbehaves in casts of the lengths above."""

    def ops(self):
        return {"cast": self.cast}

    def cast(self, x, to):
        length = x.shape[0] if self.world.ranks == (1,) else None
        if length == RAISES:
            raise RuntimeError("planted")
        if length == HANGS:
            return x  # It skips the collective that the others wait in.
        if length == DIES:
            os.abort()
        y = self._cast(x, to)
        if length == WRONG:
            y.to_local()[0] += 1
        return y


class LastRowLost(dtensor.DTensorBackend):
    """A cast from a nested split loses the last row on rank 3."""

    def ops(self):
        return {**super().ops(), "cast": self.cast}

    def cast(self, x, **arguments):
        y = self._cast(x, **arguments)
        if self.world.ranks == (3,) and all(p.is_shard(0) for p in x.placements):
            y._local_tensor.data[-1:] = 0
        return y


class Staged(dtensor.DTensorBackend):
    """The detour of `--share-gpus`, taken by CPU tensors, with the all-to-all that CUDA uses."""

    def start(self):
        super().start()
        self.detours, real = 0, shared_gpus.staged

        def staged(collective, tensor, *arguments):
            self.detours += 1
            # A host copy is a CPU tensor too, so the collective itself is reached past its key.
            beneath = collective.default._handle
            past = torch.DispatchKeySet(torch.DispatchKey.XLA)
            return real(lambda *all: beneath.redispatch_boxed(past, *all), tensor, *arguments)

        def alltoall(tensor, gather_dim, shard_dim, mesh, mesh_dim):
            group = mesh.get_group(mesh_dim).group_name
            return torch.ops._dtensor.shard_dim_alltoall(tensor, gather_dim, shard_dim, group)

        shared_gpus.staged, placement_types.shard_dim_alltoall = staged, alltoall
        self.libraries = shared_gpus.stage_through_the_host("CPU")

    def forward(self, program, inputs):
        before, outputs = self.detours, program(inputs)
        assert self.detours > before
        return outputs


class _Unsynchronised(torch.nn.BatchNorm2d):
    def __init__(self, *arguments, process_group, **options):
        super().__init__(*arguments, **options)


class PlainBatchNorm(dtensor.DTensorBackend):
    """With each rank's own statistics, which are right only in groups of one."""

    def start(self):
        super().start()
        torch.nn.SyncBatchNorm.__new__ = lambda _, *a, **k: _Unsynchronised(*a, **k)


class OneOwner(dtensor.DTensorBackend):
    """`ZeroRedundancyOptimizer` gives every parameter to rank 0."""

    def start(self):
        from torch.distributed.optim import ZeroRedundancyOptimizer

        super().start()
        ZeroRedundancyOptimizer._get_min_index = lambda *_: 0


class SetupSeen(dtensor.DTensorBackend):
    """It refuses each case, with the state that it finds torch in."""

    def forward(self, program, inputs):
        (y,) = program(inputs)
        states = {
            "sliced": y.device_mesh._get_root_mesh().ndim > y.device_mesh.ndim,
            "async": isinstance(y._local_tensor, AsyncCollectiveTensor),
            "planner": _redistribute._FORCE_MIN_COST_REDISTRIBUTION_PLAN,
        }
        self.synchronize([y])
        raise UnsupportedError(" ".join(name for name in states if states[name]) or "default")


class OwnOps(dtensor.DTensorBackend):
    """A user's subclass, with no fault. Its ops look at their operands, and call the adapter's."""

    def ops(self):
        built_in = super().ops()

        def relu(x):
            assert type(x) is DTensor
            assert x.to_local().detach().numpy().size  # which no compiler can trace
            return x.clamp(min=0)

        def cast(x, to):
            y = built_in["cast"](x, to=to)
            assert type(x) is type(y) is DTensor
            return y

        return {**built_in, "relu": relu, "cast": cast, "flatten": lambda x: x.view(-1)}
