"""Right parallel models for `check_model`. These cases were written from the contract alone."""

import contextlib

import blind_layers as layers
import torch
from blind_layers import MLP, GatedMLP, LanguageModel, Stack, points, tokens
from builders import Builders
from collectives import CopyToRanks, SumOverRanks, all_reduced
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import Schedule1F1B
from torch.distributed.tensor import Replicate, Shard
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    PrepareModuleInput,
    RowwiseParallel,
    SequenceParallel,
    loss_parallel,
    parallelize_module,
)
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel

RIGHT = Builders()


@RIGHT.add
def sequence_and_loss_parallel(dtype):
    """The norms' gradients stay partial, the keys' bias has none, and 13 words split unevenly."""

    def gather():
        return PrepareModuleInput(input_layouts=Shard(1), desired_input_layouts=Replicate())

    def parallelize(model, mesh):
        for block in model.blocks.values():
            plan = layers.block_plan() | {
                "norm1": SequenceParallel(),
                "attention": gather(),
                "attention.out": RowwiseParallel(output_layouts=Shard(1)),
                "norm2": SequenceParallel(),
                "mlp": gather(),
                "mlp.down": RowwiseParallel(output_layouts=Shard(1)),
            }
            parallelize_module(block, mesh, plan)
        plan = {
            "embed": RowwiseParallel(input_layouts=Replicate(), output_layouts=Shard(1)),
            "norm": SequenceParallel(),
            "head": ColwiseParallel(input_layouts=Shard(1), use_local_output=False),
        }
        return parallelize_module(model, mesh, plan)

    def step(module, batch):
        with loss_parallel():
            loss = layers.token_loss(module, batch)
            loss.backward()
        return loss

    return {
        "build": lambda: LanguageModel(13, bias=True).to(dtype),
        "parallelize": parallelize,
        "batch": tokens(vocabulary=13),
        "loss": layers.token_loss,
        "mesh": {"tp": 2},
        "step": step,
    }


@RIGHT.add
def hsdp_over_tensor_parallel_with_recomputation(dtype):
    """Two data axes, strided shards, wrapped names, and a loss that is always taken in f32."""

    def parallelize(model, mesh):
        layers.tensor_parallel(model, mesh)
        model.blocks["0"] = checkpoint_wrapper(model.blocks["0"])
        layers.fsdp2(model, mesh["replicate", "shard"])

    return {
        "build": lambda: LanguageModel(depth=1).to(dtype),
        "parallelize": parallelize,
        "batch": tokens(8),
        "loss": lambda module, batch: layers.cross_entropy(module(batch[0]).float(), batch[1]),
        "mesh": {"replicate": 2, "shard": 2, "tp": 2},
        "data_axes": ("replicate", "shard"),
    }


@RIGHT.add
def fsdp2_with_tied_frozen_and_unused_weights(dtype):
    """Three steps of AdamW on uneven and empty shards."""

    def build():
        model = LanguageModel(11, 8, tied=True)
        model.blocks["0"].attention.requires_grad_(False)
        model.pooler = nn.Linear(8, 2)
        return model.to(dtype)

    return {
        "build": build,
        "parallelize": layers.fsdp2,
        "batch": tokens(6, vocabulary=11),
        "loss": layers.token_loss,
        "mesh": {"dp": 3},
        "optimizer": lambda parameters: torch.optim.AdamW(parameters, lr=0.02, eps=1e-3),
        "steps": 3,
    }


@RIGHT.add
def fsdp1_with_padded_flat_parameters(dtype):
    """No original parameter is left, and a shard ends in the middle of a row."""
    return {
        "build": lambda: Stack(MLP(8, 13), nn.LayerNorm(8), MLP(8, 10)).to(dtype),
        "parallelize": layers.fsdp1,
        "batch": points(dtype),
        "loss": layers.squared_error,
        "mesh": {"dp": 3},
        "optimizer": lambda p: torch.optim.SGD(p, lr=0.1, momentum=0.9, weight_decay=0.1),
        "steps": 2,
    }


@RIGHT.add
def ddp_accumulates_without_sync(dtype):
    """A dict batch, a convolution, an in-place activation, and a head that nobody calls."""

    class Classifier(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = nn.Conv2d(2, 8, 3)
            self.act = nn.SiLU(inplace=True)
            self.head = nn.Linear(8, 5)
            self.auxiliary = nn.Linear(8, 5)
            self.register_buffer("centre", torch.rand(2, 1, 1), persistent=False)

        def forward(self, *, image):
            return {"logits": self.head(self.act(self.conv(image - self.centre)).mean((2, 3)))}

    def loss(module, batch):
        return functional.cross_entropy(module(image=batch["image"])["logits"], batch["label"])

    def step(module, batch):
        total = 0
        for i in range(2):
            with module.no_sync() if i == 0 else contextlib.nullcontext():
                part = loss(module, {key: t.chunk(2)[i] for key, t in batch.items()}) / 2
                part.backward()
            total += part.item()
        return total

    return {
        "build": lambda: Classifier().to(dtype),
        "parallelize": lambda model, mesh: DistributedDataParallel(
            model, process_group=mesh.get_group(), find_unused_parameters=True
        ),
        "batch": {"image": torch.randn(8, 2, 5, 5).to(dtype), "label": torch.randint(5, (8,))},
        "loss": loss,
        "mesh": {"dp": 2},
        "step": step,
    }


@RIGHT.add
def megatron_with_a_rank_of_padding(dtype):
    """Fused gates and a tied vocabulary of 11, padded to 24: the last rank holds no word."""
    return {
        "build": lambda: LanguageModel(11, 24, mlp=GatedMLP, bias=True, tied=True).to(dtype),
        "parallelize": layers.megatron,
        "batch": tokens(vocabulary=11),
        "loss": layers.own_loss,
        "mesh": {"tp": 3},
    }


@RIGHT.add
def experts_with_one_idle(dtype):
    """Tokens travel by all-to-all, and each rank deletes the experts of the other."""
    return {
        "build": lambda: layers.Mixture().to(dtype),
        "parallelize": layers.expert_parallel,
        "batch": tokens(),
        "loss": layers.token_loss,
        "mesh": {"ep": 2},
        "data_axes": ("ep",),
    }


@RIGHT.add
def pipeline_with_tied_ends(dtype):
    """1F1B over stages of unequal depth. The data axis comes last, and is averaged by hand."""

    def parallelize(model, mesh):
        stage = layers.keep_stage(model, mesh, [[0, 1], [2]][mesh.get_local_rank("pp")])
        model.schedule = Schedule1F1B(stage, 2, loss_fn=layers.cross_entropy)
        model.groups = mesh.get_group("pp"), mesh.get_group("dp")

    def step(module, batch):
        loss = layers.run_schedule(module, batch)
        stages, replicas = module.groups
        tied = (module.embed or module.head).weight
        tied.grad = all_reduced(tied.grad, stages)
        for parameter in module.parameters():
            parameter.grad = all_reduced(parameter.grad, replicas) / replicas.size()
        return loss

    return {
        "build": lambda: LanguageModel(width=8, depth=3, tied=True).to(dtype),
        "parallelize": parallelize,
        "batch": tokens(8),
        "loss": layers.token_loss,
        "mesh": {"pp": 2, "dp": 2},
        "step": step,
    }


@RIGHT.add
def zigzag_context_parallel(dtype):
    """The plan lives in hooks on the root module and on the parameters."""
    return {
        "build": lambda: LanguageModel().to(dtype),
        "parallelize": layers.context_parallel,
        "batch": tokens(3, 8),
        "loss": layers.token_loss,
        "mesh": {"cp": 2},
    }


@RIGHT.add
def ddp_with_synchronized_batch_norm(dtype):
    """Buffers that change, and a bias before the norm whose true gradient is zero."""

    def parallelize(model, mesh):
        model.norm = layers.SyncNorm(model.norm, mesh.get_group())
        return DistributedDataParallel(
            model, process_group=mesh.get_group(), gradient_as_bucket_view=True
        )

    return {
        "build": lambda: layers.normalized_mlp().to(dtype),
        "parallelize": parallelize,
        "batch": points(dtype, 12),
        "loss": layers.squared_error,
        "mesh": {"dp": 2},
        "optimizer": lambda parameters: torch.optim.SGD(parameters, lr=0.2),
        "steps": 2,
    }


@RIGHT.add
def weights_renamed_interleaved_and_transposed(dtype):
    """Two weights become one, column by column, and the modules that held them are gone."""

    class Separate(nn.Module):
        def __init__(self):
            super().__init__()
            self.gate = nn.Linear(8, 14, bias=False)
            self.up = nn.Linear(8, 14, bias=False)
            self.down = nn.Linear(14, 8, bias=False)

        def forward(self, x):
            return self.down(functional.silu(self.gate(x)) * self.up(x))

    class Packed(nn.Module):
        def __init__(self, mlp, group):
            super().__init__()
            self.group = group
            both = torch.stack([mlp.gate.weight.T, mlp.up.weight.T], -1).flatten(1)
            self.w13 = layers.own(both, group, 1)
            self.w2 = layers.own(mlp.down.weight.T.contiguous(), group)

        def forward(self, x):
            h = CopyToRanks.apply(x, self.group) @ self.w13
            return SumOverRanks.apply(
                (functional.silu(h[:, ::2]) * h[:, 1::2]) @ self.w2, self.group
            )

    def parallelize(model, mesh):
        return Stack(*(Packed(mlp, mesh.get_group()) for mlp in model.layers))

    return {
        "build": lambda: Stack(Separate(), Separate()).to(dtype),
        "parallelize": parallelize,
        "batch": torch.randn(5, 8).to(dtype),
        "loss": lambda module, batch: module(batch).square().mean(),
        "mesh": {"tp": 2},
    }


@RIGHT.add
def fsdp2_clips_on_ragged_batches(dtype):
    """A list of batches of unlike shapes, a layer that runs twice, and clipping by global norm."""

    def build():
        shared = MLP()
        return Stack(shared, nn.RMSNorm(8, eps=1e-5), shared).to(dtype)

    return {
        "build": build,
        "parallelize": lambda model, mesh: fully_shard(model, mesh=mesh),
        "batch": [points(dtype, 2), points(dtype, 7)],
        "loss": layers.squared_error,
        "mesh": {"dp": 2},
        "optimizer": layers.clipped_sgd,
        "steps": 3,
    }
