"""One small program of torch alone for each fault that only a whole model or a checkpoint shows.

python tests/framework_faults/model_faults.py [CAUSE ...]
"""

import os
import sys
import warnings

import alone
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_model_state_dict, get_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, ShardingStrategy
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.distributed.tensor.parallel.ddp import _pre_dp_module_transform

FAULTS = alone.Faults()


def join(rank, size, folder):
    warnings.simplefilter("ignore")
    os.chdir(folder)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=size)


def linear(*rows):
    layer = nn.Linear(len(rows[0]), len(rows), bias=False)
    layer.weight.data = torch.tensor(rows)
    return layer


@FAULTS.add("", got="0.5 | 1.5", right="2.0", processes=2)
def hybrid_shard_of_one():
    model = FullyShardedDataParallel(
        linear([1.0]),
        device_mesh=init_device_mesh("cpu", (2, 1), mesh_dim_names=("replicate", "shard")),
        sharding_strategy=ShardingStrategy.HYBRID_SHARD,
        device_id=torch.device("cpu"),
    )
    model(torch.tensor([[1.0, 3.0][dist.get_rank()]])).backward()
    return str(next(model.parameters()).grad.item())


@FAULTS.add("", got="1.0 | 3.0", right="4.0", processes=2)
def plain_parameter_on_local_output():
    mesh, scale = init_device_mesh("cpu", (2,)), nn.Parameter(torch.ones(1))
    heads = parallelize_module(linear([1.0], [3.0]), mesh, ColwiseParallel())
    out = parallelize_module(linear([1.0, 1.0]), mesh, RowwiseParallel())
    out(heads(torch.ones(1, 1)) * scale).backward()
    return str(scale.grad.item())


@FAULTS.add("", got="2 parameters", right="1 parameters", processes=2)
def plan_unties_weights():
    model = nn.Sequential(nn.Embedding(4, 2), nn.Linear(2, 4, bias=False))
    model[1].weight = model[0].weight
    plan = {"0": RowwiseParallel(), "1": ColwiseParallel()}
    parallelize_module(model, init_device_mesh("cpu", (2,)), plan)
    return f"{len(list(model.parameters()))} parameters"


@FAULTS.add("", got="[2, 1]", right="[4, 1]", processes=4)
def ddp_checkpoint_loses_shards():
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    layer = parallelize_module(linear([1.0], [2.0], [3.0], [4.0]), mesh["tp"], ColwiseParallel())
    _pre_dp_module_transform(layer)
    model = nn.parallel.DistributedDataParallel(layer, process_group=mesh["dp"].get_group())
    dcp.save(get_model_state_dict(model), checkpoint_id="saved")
    saved = dcp.FileSystemReader("saved").read_metadata().state_dict_metadata
    return str(list(saved["weight"].size))


@FAULTS.add("", got="Missing key", right="loaded", processes=3)
def fsdp1_resume_with_empty_shard():
    def state(model):
        optimizer = torch.optim.Adam(model.parameters())
        weights, moments = get_state_dict(model, optimizer)
        return {"model": weights, "optimizer": moments}

    dcp.save(state(nn.Linear(3, 4)), checkpoint_id="saved")
    sharded = FullyShardedDataParallel(nn.Linear(3, 4), device_id=torch.device("cpu"))
    try:
        dcp.load(state(sharded), checkpoint_id="saved")
    except dcp.CheckpointException as error:
        return str(error.failures[min(error.failures)][0])
    return "loaded"


if __name__ == "__main__":
    FAULTS.main(join)
