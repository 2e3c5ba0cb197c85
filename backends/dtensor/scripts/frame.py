"""What every script of torch has: its imports, its ranks and its mesh."""

from collections.abc import Sequence

import numpy as np
import torch

from sbpcheck.backends.dtensor import setups
from sbpcheck.backends.scripts.source import Lines, block, function, paragraphs
from sbpcheck.oracle.judge.verdict import Status, Verdict
from sbpcheck.oracle.tensors.mesh import Mesh

_IMPORTS = """\
import contextlib
import copy
import faulthandler
import os
import tempfile
from datetime import timedelta

import numpy as np
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.pipelining import PipelineStage, Schedule1F1B, ScheduleGPipe
from torch.distributed.tensor import DeviceMesh, DTensor, Partial, Replicate, Shard
from torch.distributed.tensor import distribute_module, distribute_tensor, init_device_mesh
from torch.distributed.tensor._redistribute import use_min_cost_redistribution_plan
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel
from torch.distributed.tensor.parallel import loss_parallel, parallelize_module
from torch.distributed.tensor.placement_types import _StridedShard
from torch.nn.parallel import DistributedDataParallel"""


def on_ranks(size: int, body: Lines, definitions: Lines, imports: Sequence[str] = ()) -> str:
    join = (
        f'dist.init_process_group("gloo", f"file://{{folder}}/store", rank=rank, world_size={size})'
    )
    spawn = [f"torch.multiprocessing.spawn(main, (folder,), nprocs={size})"]
    start = block("with tempfile.TemporaryDirectory() as folder", spawn)
    main = function("main", ["rank", "folder"], [join, *body, "dist.destroy_process_group()"])
    guard = block('if __name__ == "__main__"', start)
    return "\n".join(paragraphs([_IMPORTS, *imports], definitions, main, guard))


def meeting(verdict: Verdict) -> Lines:
    """A rank that does not raise must not go on, and fail first in another way."""
    return ["dist.barrier()"] * (verdict.status == Status.DIVERGED)


def setting(size: int) -> str:
    return f"torch {torch.__version__}, gloo, {size} rank{'s' * (size > 1)}"


def mesh_lines(name: str, mesh: Mesh, world_size: int, setup: str = "") -> Lines:
    """As `setups.device_mesh`."""
    setups.settings(setup)  # It raises if this version of torch lacks the setup.
    shape, axes, slicing = mesh.shape, setups.axis_names(mesh, setups.NAMED), ""
    if setup == "sliced":
        shape, axes, slicing = (1, *shape), ("outer", *axes), f"[{', '.join(map(repr, axes))}]"
    named = f", mesh_dim_names={axes}" * (setup in ("sliced", "flattened"))
    if mesh.ranks == tuple(range(world_size)):
        made = f'init_device_mesh("cpu", {shape}{named})'
    else:
        made = f'DeviceMesh("cpu", {np.reshape(mesh.ranks, shape).tolist()}{named})'
    return [f"{name} = {made}{slicing}", *[f'{name}._flatten("flat")'] * (setup == "flattened")]


def mesh_words(mesh: Mesh) -> str:
    if mesh.ranks == tuple(range(mesh.size)):
        return f"a mesh of shape {mesh.shape}"
    return f"the mesh {np.reshape(mesh.ranks, mesh.shape).tolist()}"
