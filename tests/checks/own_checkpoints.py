"""Right and faulty checkpoints. A faulty one comes with the places that `where` may name."""

import torch
import torch.distributed as dist
from builders import Builders
from own_models import Mlp, Transformer, adam, sharded_over_tensor_parallel, wrapped_in_fsdp1
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module
from torch.distributed.tensor.parallel.ddp import _pre_dp_module_transform
from torch.nn.parallel import DistributedDataParallel as Ddp

RIGHT, FAULTY = Builders(), Builders()


def sharded(model, mesh):
    fully_shard(model, mesh=mesh)


def through_one_file(dtype, change):
    """`change` gets the state dict on its way to the file."""

    def save(model, folder):
        if dist.get_rank() == 0:
            torch.save(change(model.state_dict()), folder / "model.pt")

    def load(model, folder):
        model.load_state_dict(torch.load(folder / "model.pt"), strict=False)

    meshes = {"src": {"dp": 2}, "dst": None, "save": save, "load": load}
    return {"build": lambda: Mlp().to(dtype), "parallelize": lambda *_: None, **meshes}


@RIGHT.add
def more_elements_than_16_bits_can_tell_apart(dtype):
    return {
        "build": lambda: Transformer(blocks=1).to(dtype),
        "parallelize": sharded_over_tensor_parallel,
        "src": {"dp": 1, "tp": 2},
        "dst": None,
    }


@RIGHT.add
def empty_shards_that_parallelize_casts(dtype):
    return {
        "build": lambda: nn.Linear(3, 1, dtype=dtype),
        "parallelize": lambda model, mesh: sharded(model.to(torch.float16), mesh),
        "src": {"dp": 2},
        "dst": {"dp": 3},
        "optimizer": adam,
    }


@RIGHT.add
def fsdp1_whose_ranks_have_state_for_other_parameters(dtype):
    arguments = {"build": lambda: Transformer(blocks=1).to(dtype), "parallelize": wrapped_in_fsdp1}
    return arguments | {"src": {"dp": 2}, "dst": {"dp": 2}, "optimizer": adam}


@FAULTY.add
def ddp_over_tensor_parallel(dtype):
    """A fault of torch 2.13."""

    def parallelize(model, mesh):
        parallelize_module(model, mesh["tp"], ColwiseParallel())
        _pre_dp_module_transform(model)
        return Ddp(model, process_group=mesh["dp"].get_group())

    arguments = {
        "build": lambda: nn.Linear(1, 4, bias=False, dtype=dtype),
        "parallelize": parallelize,
        "src": {"dp": 2, "tp": 2},
        "dst": None,
    }
    return arguments, ("weight",)


@FAULTY.add
def a_key_is_left_out(dtype):
    return through_one_file(dtype, lambda state: dict([*state.items()][:-1])), ("last.bias",)


@FAULTY.add
def two_biases_are_swapped(dtype):
    def swap(state):
        return state | {"first.bias": state["down.bias"], "down.bias": state["first.bias"]}

    return through_one_file(dtype, swap), ("first.bias",)


@FAULTY.add
def replicas_are_summed(dtype):
    return through_one_file(dtype, lambda x: x | {"up.bias": 2 * x["up.bias"]}), ("up.bias",)


@FAULTY.add
def optimizer_is_not_saved(dtype):
    plain = through_one_file(dtype, lambda state: state)
    arguments = plain | {
        "save": lambda model, folder, _: plain["save"](model, folder),
        "load": lambda model, folder, _: plain["load"](model, folder),
        "optimizer": adam,
    }
    return arguments, ("first.weight",)
