"""Faulty parallel models for `check_model`. These cases were written from the contract alone.

Each builder gives the arguments, and every name that the contract would justify as `where`.
"""

import blind_layers as layers
from blind_layers import MLP, GatedMLP, LanguageModel, Stack, points, tokens
from builders import Builders
from collectives import SumOverRanks
from torch import nn
from torch.distributed.pipelining import ScheduleGPipe
from torch.distributed.tensor import Replicate
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel

FAULTY = Builders()


@FAULTY.add
def query_norm_sees_only_local_heads(dtype):
    """Under FSDP2 over tensor parallelism, one gradient of 4 elements is never summed."""

    def build():
        model = LanguageModel()
        model.blocks["0"].attention.q_norm = nn.RMSNorm(layers.HEAD, eps=1e-5)
        return model.to(dtype)

    def parallelize(model, mesh):
        layers.tensor_parallel(model, mesh)
        layers.fsdp2(model, mesh["dp"])

    return {
        "build": build,
        "parallelize": parallelize,
        "batch": tokens(),
        "loss": layers.token_loss,
        "mesh": {"dp": 2, "tp": 2},
    }, ("blocks.0.attention.q_norm.weight",)


@FAULTY.add
def fused_gate_split_as_one_matrix(dtype):
    """One rank gets all of `gate` and the other all of `up`, in the second of three layers."""

    def parallelize(model, mesh):
        for layer, first in zip(model.layers, ("up", "gate_up", "up"), strict=True):
            parallelize_module(layer, mesh, {first: ColwiseParallel(), "down": RowwiseParallel()})

    def build():
        model = Stack(MLP(), GatedMLP(), MLP())
        nn.init.normal_(model.layers[1].gate_up.weight)
        return model.to(dtype)

    return {
        "build": build,
        "parallelize": parallelize,
        "batch": points(dtype),
        "loss": layers.squared_error,
        "mesh": {"tp": 2},
    }, ("layers.1.down", "layers.1.gate_up", "layers.1.gate_up.weight")


@FAULTY.add
def bias_added_before_the_sum(dtype):
    """Every layer does it. The first one's bias starts at zero, which must not hide that."""

    class EagerBias(layers.RowLinear):
        def forward(self, x):
            return SumOverRanks.apply(functional.linear(x, self.weight, self.bias), self.group)

    def build():
        model = Stack(MLP(), MLP(), MLP())
        for layer in model.layers:
            nn.init.zeros_(layer.down.bias)
        nn.init.uniform_(model.layers[1].down.bias, 0.5, 1)
        return model.to(dtype)

    def parallelize(model, mesh):
        for layer in model.layers:
            layers.split_mlp(layer, mesh.get_group(), EagerBias)

    return {
        "build": build,
        "parallelize": parallelize,
        "batch": points(dtype),
        "loss": layers.squared_error,
        "mesh": {"tp": 3},
    }, ("layers.0.down",)


@FAULTY.add
def padding_takes_part_in_the_softmax(dtype):
    """The real words' logits are all right, and the cross entropy counts 7 more."""

    def parallelize(model, mesh):
        layers.megatron(model, mesh)
        model.criterion.vocabulary = 16

    return {
        "build": lambda: LanguageModel(9, depth=1).to(dtype),
        "parallelize": parallelize,
        "batch": tokens(vocabulary=9),
        "loss": layers.own_loss,
        "mesh": {"tp": 2},
    }, ("criterion", "head")


@FAULTY.add
def plan_unties_the_embedding(dtype):
    """The head and the embedding each keep only their own part of the shared gradient."""

    def parallelize(model, mesh):
        plan = {
            "embed": RowwiseParallel(input_layouts=Replicate()),
            "head": ColwiseParallel(output_layouts=Replicate()),
        }
        parallelize_module(model, mesh, plan)

    return {
        "build": lambda: LanguageModel(depth=1, tied=True).to(dtype),
        "parallelize": parallelize,
        "batch": tokens(),
        "loss": layers.token_loss,
        "mesh": {"tp": 2},
    }, ("embed.weight", "head.weight")


@FAULTY.add
def gathered_keys_lose_remote_gradients(dtype):
    """The loss is right and the replicas agree. Backward, the last block goes wrong first."""
    return {
        "build": lambda: LanguageModel().to(dtype),
        "parallelize": lambda model, mesh: layers.context_parallel(model, mesh, False),
        "batch": tokens(3, 8),
        "loss": layers.token_loss,
        "mesh": {"cp": 2},
    }, ("blocks.1.attention.k.weight", "blocks.1.attention.v.weight")


@FAULTY.add
def pipeline_drops_the_odd_block(dtype):
    """Three blocks over two stages, by floor division: no rank holds the last."""

    def build():
        model = LanguageModel(width=8, depth=3)
        nn.init.normal_(model.blocks["2"].mlp.down.weight)
        return model.to(dtype)

    def parallelize(model, mesh):
        each, rank = len(model.blocks) // mesh.size(), mesh.get_local_rank()
        stage = layers.keep_stage(model, mesh, range(rank * each, (rank + 1) * each))
        model.schedule = ScheduleGPipe(stage, 2, loss_fn=layers.cross_entropy)

    dropped = layers.Block(8, MLP, False)
    inside = [name for name, _ in (*dropped.named_modules(), *dropped.named_parameters()) if name]
    return {
        "build": build,
        "parallelize": parallelize,
        "batch": tokens(),
        "loss": layers.token_loss,
        "mesh": {"pp": 2},
        "step": layers.run_schedule,
    }, ("blocks.2", "norm", *(f"blocks.2.{name}" for name in inside))


@FAULTY.add
def expert_gradients_are_summed_not_averaged(dtype):
    """They are 2 times too large. The idle expert's are zero, and so still right."""
    return {
        "build": lambda: layers.Mixture().to(dtype),
        "parallelize": lambda model, mesh: layers.expert_parallel(model, mesh, False),
        "batch": tokens(),
        "loss": layers.token_loss,
        "mesh": {"ep": 2},
        "data_axes": ("ep",),
    }, tuple(f"experts.{i}.down.{kind}" for i in range(3) for kind in ("weight", "bias"))


@FAULTY.add
def fsdp1_clips_by_the_norm_of_a_shard(dtype):
    """The first loss and gradients are right. The weights after the step are not."""

    def build():
        model = Stack(MLP(8, 16))
        nn.init.normal_(model.layers[0].down.weight, std=0.1)
        return model.to(dtype)

    inputs, targets = points(dtype)
    return {
        "build": build,
        "parallelize": lambda model, mesh: layers.fsdp1(model, mesh, use_orig_params=True),
        "batch": (inputs, 4 * targets),
        "loss": layers.squared_error,
        "mesh": {"dp": 3},
        "optimizer": layers.clipped_sgd,
        "steps": 2,
    }, tuple(f"layers.0.{name}.{kind}" for name in ("up", "down") for kind in ("weight", "bias"))


@FAULTY.add
def running_variance_corrected_by_local_rows(dtype):
    """Only a buffer is wrong, and alike on both ranks."""

    class LocalCount(layers.SyncNorm):
        def unbiased(self, variance, rows):
            return variance * rows / (rows - 1)

    def parallelize(model, mesh):
        model.norm = LocalCount(model.norm, mesh.get_group())
        return DistributedDataParallel(model, process_group=mesh.get_group())

    return {
        "build": lambda: layers.normalized_mlp().to(dtype),
        "parallelize": parallelize,
        "batch": points(dtype, 4),
        "loss": layers.squared_error,
        "mesh": {"dp": 2},
    }, ("norm.running_var", "norm")


@FAULTY.add
def all_reduce_sums_backward_too(dtype):
    """In the middle layer only. Its bias, and all that comes after, have right gradients."""

    class BothWays(layers.RowLinear):
        def forward(self, x):
            return layers.all_reduce(functional.linear(x, self.weight), self.group) + self.bias

    def parallelize(model, mesh):
        for i, layer in enumerate(model.layers):
            layers.split_mlp(layer, mesh.get_group(), BothWays if i == 1 else layers.RowLinear)

    return {
        "build": lambda: Stack(GatedMLP(), MLP(), GatedMLP()).to(dtype),
        "parallelize": parallelize,
        "batch": points(dtype),
        "loss": layers.squared_error,
        "mesh": {"tp": 2},
    }, ("layers.1.down.weight",)


@FAULTY.add
def accumulation_averages_means_of_unequal_counts(dtype):
    """Every module's output is right. The loss weighs 1 token as much as 12, on one rank."""

    def step(module, batch):
        total = 0
        for i, micro in enumerate(zip(*(t.chunk(2) for t in batch), strict=True)):
            module.set_requires_gradient_sync(i == 1)
            part = layers.token_loss(module, micro) / 2
            part.backward()
            total = total + part.detach()
        return total

    inputs, targets = tokens()
    targets.view(-1)[13:] = -100
    return {
        "build": lambda: LanguageModel(depth=1).to(dtype),
        "parallelize": layers.fsdp2,
        "batch": [tokens(), (inputs, targets)],
        "loss": layers.token_loss,
        "mesh": {"dp": 2},
        "step": step,
    }, ("", "head.weight")
