"""Checkpoints for `check_checkpoint`. These cases were written from the contract alone.

A faulty builder gives the arguments, and every name that the contract would justify as `where`.
"""

from pathlib import Path

import blind_layers as layers
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from blind_layers import MLP, GatedMLP, LanguageModel, Stack
from builders import Builders
from torch import nn
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_model_state_dict,
    set_model_state_dict,
)
from torch.distributed.fsdp import fully_shard

RIGHT = Builders()
FAULTY = Builders()


def file_of(folder, rank):
    return Path(folder) / f"rank{rank}.pt"


def save_each_rank(module, folder):
    torch.save(module.state_dict(), file_of(folder, dist.get_rank()))
    dist.barrier()


def read_each_rank(folder):
    return [torch.load(path) for path in sorted(Path(folder).glob("rank*.pt"))]


def save_whole(module, folder):
    state = get_model_state_dict(module, options=StateDictOptions(full_state_dict=True))
    if dist.get_rank() == 0:
        torch.save(state, file_of(folder, 0))
    dist.barrier()


def shard_whole_model(model, mesh):
    fully_shard(model, mesh=mesh)


def split_mlps(model, mesh):
    for layer in model.layers:
        if isinstance(layer, MLP | GatedMLP):
            layers.split_mlp(layer, mesh.get_group("tp"))


def by_axis_names(model, mesh):
    if "tp" in mesh.mesh_dim_names:
        layers.tensor_parallel(model, mesh)
    if "dp" in mesh.mesh_dim_names:
        layers.fsdp2(model, mesh["dp"])


@RIGHT.add
def uneven_fsdp2_to_tensor_parallel(dtype):
    """With empty shards, tied and frozen weights, and buffers that are and are not saved."""

    def build():
        model = LanguageModel(11, 8, depth=1, tied=True)
        model.norm.requires_grad_(False)
        model.pooler = nn.Linear(8, 2)
        model.register_buffer("seen", torch.tensor(7))
        model.register_buffer("frequencies", torch.linspace(0, 1, 4), persistent=False)
        return model.to(dtype)

    return {"build": build, "parallelize": by_axis_names, "src": {"dp": 3}, "dst": {"tp": 2}}


@RIGHT.add
def strided_shards_with_adam_state(dtype):
    return {
        "build": lambda: LanguageModel(11, 8, depth=1, bias=True).to(dtype),
        "parallelize": by_axis_names,
        "src": {"dp": 2, "tp": 2},
        "dst": {"dp": 3},
        "optimizer": lambda parameters: torch.optim.AdamW(parameters, lr=0.01),
    }


@RIGHT.add
def megatron_files_resharded_by_hand(dtype):
    """Fused gates, and a vocabulary of 11 that is padded to 16 and then to 24."""

    def load(module, folder):
        files, group, state = read_each_rank(folder), module.embed.group, {}
        for name in files[0]:
            parts = [file[name] for file in files]
            owner, kind = name.split(".")[-2:]
            if owner in ("embed", "head"):
                state[name] = layers.own(layers.padded(torch.cat(parts)[:11], group), group)
            elif owner == "gate_up":
                whole = torch.cat([part.chunk(2)[i] for i in range(2) for part in parts])
                state[name] = layers.own(whole, group, fused=2)
            elif owner in ("q", "k", "v"):
                state[name] = layers.own(torch.cat(parts), group)
            elif owner in ("out", "down") and kind == "weight":
                state[name] = layers.own(torch.cat(parts, 1), group, 1)
            else:
                state[name] = parts[0]
        module.load_state_dict(state)

    return {
        "build": lambda: LanguageModel(11, 24, depth=1, mlp=GatedMLP).to(dtype),
        "parallelize": layers.megatron,
        "src": {"tp": 2},
        "dst": {"tp": 3},
        "save": save_each_rank,
        "load": load,
    }


@RIGHT.add
def fsdp1_gathered_for_one_device(dtype):
    def save(module, folder):
        with module.summon_full_params(module, writeback=False):
            state = {name: t.detach().clone() for name, t in module.named_parameters()}
        if dist.get_rank() == 0:
            torch.save(state, file_of(folder, 0))
        dist.barrier()

    return {
        "build": lambda: Stack(MLP(8, 13), nn.LayerNorm(8), MLP(8, 10)).to(dtype),
        "parallelize": layers.fsdp1,
        "src": {"dp": 2},
        "dst": None,
        "save": save,
        "load": lambda module, folder: module.load_state_dict(torch.load(file_of(folder, 0))),
    }


@FAULTY.add
def plain_shards_are_taken_for_replicas(dtype):
    """The default save keeps one rank's copy of each plain tensor, though the mesh is the same."""
    return {
        "build": lambda: Stack(nn.LayerNorm(8), GatedMLP()).to(dtype),
        "parallelize": split_mlps,
        "src": {"tp": 2},
        "dst": {"tp": 2},
    }, ("layers.1.gate_up.weight", "layers.1.gate_up")


@FAULTY.add
def fused_shards_are_merged_end_to_end(dtype):
    """No element is lost, but rows of `up` land where `gate` belongs."""

    def load(module, folder):
        files, state = read_each_rank(folder), {}
        for name, first in files[0].items():
            parts, dim = [file[name] for file in files], int(name.endswith("down.weight"))
            state[name] = first if name.endswith("down.bias") else torch.cat(parts, dim)
        module.load_state_dict(state)

    return {
        "build": lambda: Stack(MLP(), GatedMLP(), MLP()).to(dtype),
        "parallelize": split_mlps,
        "src": {"tp": 2},
        "dst": None,
        "save": save_each_rank,
        "load": load,
    }, ("layers.1.gate_up.weight", "layers.1.gate_up")


@FAULTY.add
def every_rank_resumes_the_first_ranks_moments(dtype):
    """The weights are right, and so is all the optimizer's state on rank 0."""

    def save(module, folder, optimizer):
        if dist.get_rank() == 0:
            torch.save(optimizer.state_dict(), Path(folder) / "optimizer.pt")
        save_each_rank(module, folder)

    def load(module, folder, optimizer):
        module.load_state_dict(torch.load(file_of(folder, dist.get_rank())))
        optimizer.load_state_dict(torch.load(Path(folder) / "optimizer.pt"))

    return {
        "build": lambda: Stack(nn.LayerNorm(8), GatedMLP()).to(dtype),
        "parallelize": split_mlps,
        "src": {"tp": 2},
        "dst": {"tp": 2},
        "save": save,
        "load": load,
        "optimizer": lambda parameters: torch.optim.Adam(parameters, lr=0.01),
    }, ("layers.1.gate_up.weight", "layers.1.gate_up")


@FAULTY.add
def running_statistics_are_left_stale(dtype):
    """Only parameters are saved, and the buffers look the same in any model that is newly built."""

    def save(module, folder):
        dcp.save({name: t.detach() for name, t in module.named_parameters()}, checkpoint_id=folder)

    def load(module, folder):
        state = get_model_state_dict(module)
        dcp.load(
            state, checkpoint_id=folder, planner=dcp.DefaultLoadPlanner(allow_partial_load=True)
        )
        set_model_state_dict(module, state)

    return {
        "build": lambda: layers.normalized_mlp().to(dtype),
        "parallelize": shard_whole_model,
        "src": {"dp": 2},
        "dst": {"dp": 2},
        "save": save,
        "load": load,
    }, ("norm.running_mean", "norm")


@FAULTY.add
def short_shard_is_read_from_the_wrong_offset(dtype):
    """Rank times local length is right for every shard but the last of one table of 11 rows."""

    def build():
        model = LanguageModel(12, 12, depth=1)
        model.head = nn.Linear(12, 11, bias=False)
        return model.to(dtype)

    @torch.no_grad()
    def load(module, folder):
        state = torch.load(file_of(folder, 0))
        for name, parameter in module.named_parameters():
            shard = parameter.to_local()
            shard.copy_(state[name].narrow(0, dist.get_rank() * len(shard), len(shard)))

    return {
        "build": build,
        "parallelize": layers.fsdp2,
        "src": {"dp": 2},
        "dst": {"dp": 3},
        "save": save_whole,
        "load": load,
    }, ("head.weight", "head")
