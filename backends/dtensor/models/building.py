"""Building a user's model with given values, and running `parallelize` on it."""

import os
import random
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor

from sbpcheck.backends.dtensor.models.reading import Model, modules_in
from sbpcheck.backends.dtensor.translation import to_torch
from sbpcheck.backends.models import ModelCall, note_place
from sbpcheck.backends.protocol import UnsupportedError, World
from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.models.axes import NamedMesh
from sbpcheck.oracle.models.tasks import Built, Counted, Tensors
from sbpcheck.oracle.tensors.dtypes import DTYPES


@contextmanager
def running(function: str, model: Model | None = None) -> Iterator[None]:
    """Around each of the user's functions, so that an error says which one raised it."""
    try:
        yield
    except Exception as error:
        note_place(error, function, model.module_that_raised(error) if model else "")
        raise


@dataclass(frozen=True)
class Workshop:
    call: ModelCall
    world: World
    device: torch.device

    def count(self) -> Counted:
        elements = 0
        with suppress(Exception), torch.device("meta"):  # The real build reports any error.
            module = self.call.build()
            elements = sum(x.numel() for x in (*module.parameters(), *module.buffers()))
        return Counted(elements, self.call.steps)

    def describe(self, seed: int) -> Built:
        module = self._build(seed)
        _check_tensors(module)
        held, unsaved = (model := Model(module)).held(), model.unsaved()
        return Built(
            held.parameters,
            held.buffers,
            unsaved,
            held.modules,
            list(self.call.data_axes),
            isinstance(self.call.batch, list),
        )

    def model(self, start: Tensors, mesh: NamedMesh | None, seed: int, wide: bool = False) -> Model:
        module = self._build(seed)
        tensors = (plain := Model(module)).parameters | plain.current("_buffers")
        for name, value in start.items():
            if name not in tensors or tensors[name].shape != value.shape:
                raise InputError(f"build gives {name} another shape each time; build one model")
            _fill(tensors[name], to_torch(np.array(value)), wide)
        if not mesh:
            return plain
        origins = {each: name for name, each in module.named_modules()}
        device_mesh = init_device_mesh(self.world.device, mesh.shape, mesh_dim_names=mesh.names)
        with running("parallelize"):
            made = self.call.parallelize(module, device_mesh)
            if made is not None and not modules_in(made):
                raise TypeError(f"it returned {type(made).__name__}, and no torch.nn.Module")
        parallel = module if made is None else made
        if self.world.shares_gpus and any(map(_is_fully_sharded, modules_in(parallel))):
            raise UnsupportedError("FSDP needs NCCL on GPUs, and so a GPU a rank")
        return Model(parallel, origins)

    def _build(self, seed: int) -> nn.Module:
        self._act_as_launched()
        for seeder in (torch.manual_seed, random.seed, np.random.seed):
            seeder(seed % 2**32)
        with running("build"):
            module: Any = self.call.build()
        if not isinstance(module, nn.Module):
            raise InputError(f"build gives {type(module).__name__}; return a torch.nn.Module")
        return module if self.device.type == "cpu" else module.to(self.device)

    def _act_as_launched(self) -> None:
        """Libraries read what torchrun sets. Temporary files go when the ranks do."""
        (rank,), world = self.world.ranks, self.world
        local = world.gpus[0] if world.gpus else rank
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(local), WORLD_SIZE=str(world.size))
        tempfile.tempdir = str(world.folder)


def _is_fully_sharded(module: nn.Module) -> bool:
    from torch.distributed.fsdp import FSDPModule, FullyShardedDataParallel  # a slow import

    return any(isinstance(x, FSDPModule | FullyShardedDataParallel) for x in module.modules())


def _check_tensors(module: nn.Module) -> None:
    addresses: dict[int, str] = {}
    for name, x in (*module.named_parameters(), *module.named_buffers()):
        if isinstance(x, DTensor):
            raise InputError(f"build gives {name} as a DTensor; leave that to parallelize")
        if nn.parameter.is_lazy(x) or x.is_meta:
            raise InputError(
                f"build gives {name} no values, as it is lazy or on meta; initialize it in build"
            )
        if not isinstance(x, nn.Parameter):
            continue
        if str(x.dtype).removeprefix("torch.") not in DTYPES.values():
            raise UnsupportedError(f"{name} has the dtype {x.dtype}, which cannot be labelled")
        if x.numel() and addresses.setdefault(x.data_ptr(), name) != name:
            raise UnsupportedError(
                f"{addresses[x.data_ptr()]} and {name} are two parameters in one memory, which "
                "cannot have labels of their own; tie them as one parameter"
            )


def _fill(tensor: torch.Tensor, value: torch.Tensor, wide: bool) -> None:
    """`build` may give the same module each time, and so one that an earlier run has widened."""
    dtype = torch.float64 if wide and value.is_floating_point() else value.dtype
    tensor.grad = None
    if tensor.dtype != dtype or 0 in tensor.stride():
        tensor.data = value.to(tensor.device, dtype)
    else:
        tensor.detach().copy_(value)
