"""Right and faulty parallel models. A faulty one comes with the places that `where` may name."""

import torch
import torch.distributed as dist
from builders import Builders
from collectives import CopyToRanks, SumOverRanks
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import bf16_compress_hook
from torch.distributed.fsdp import FullyShardedDataParallel as Fsdp1
from torch.distributed.fsdp import MixedPrecisionPolicy, ShardingStrategy, fully_shard
from torch.distributed.pipelining import PipelineStage, ScheduleGPipe
from torch.distributed.tensor import Partial, Shard
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    RowwiseParallel,
    loss_parallel,
    parallelize_module,
)
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel as Ddp

RIGHT, FAULTY = Builders(), Builders()
CPU, VOCABULARY = torch.device("cpu"), 32


class Block(nn.Module):
    def __init__(self, width, head=8):
        super().__init__()
        self.head, self.norm1, self.norm2 = head, nn.LayerNorm(width), nn.LayerNorm(width)
        self.q, self.k, self.v, self.o = (nn.Linear(width, width) for _ in range(4))
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x):
        h = self.norm1(x)
        heads = (
            f(h).unflatten(-1, (-1, self.head)).transpose(1, 2) for f in (self.q, self.k, self.v)
        )
        mixed = functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.o(mixed.transpose(1, 2).flatten(2))
        return x + self.down(functional.gelu(self.up(self.norm2(x))))


class Transformer(nn.Module):
    def __init__(self, blocks=2, width=32):
        super().__init__()
        self.embed, self.norm = nn.Embedding(VOCABULARY, width), nn.LayerNorm(width)
        self.blocks = nn.Sequential(*(Block(width) for _ in range(blocks)))
        self.head = nn.Linear(width, VOCABULARY)

    def forward(self, tokens):
        return self.head(self.norm(self.blocks(self.embed(tokens))))


def next_token(model, tokens):
    logits = model(tokens[:, :-1])
    return functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())


def tensor_parallel(model, mesh):
    for block in model.blocks:
        plan = {name: ColwiseParallel() for name in ("q", "k", "v", "up")}
        plan |= {name: RowwiseParallel() for name in ("o", "down")}
        parallelize_module(block, mesh["tp"], plan)


def sharded_over_tensor_parallel(model, mesh):
    tensor_parallel(model, mesh)
    for module in (*model.blocks, model):
        fully_shard(module, mesh=mesh["dp"])


def transformer(dtype, parallelize, mesh, blocks=2, width=32, **options):
    return {
        "build": lambda: Transformer(blocks, width).to(dtype),
        "parallelize": parallelize,
        "batch": torch.randint(VOCABULARY, (4, 9)),
        "loss": next_token,
        "mesh": mesh,
    } | options


class Mlp(nn.Module):
    def __init__(self, activation=nn.ReLU):
        super().__init__()
        self.first, self.up, self.act = nn.Linear(6, 8), nn.Linear(8, 12), activation()
        self.down, self.last = nn.Linear(12, 8), nn.Linear(8, 4)

    def forward(self, x):
        return self.last(torch.tanh(self.down(self.act(self.up(self.first(x))))))


def squared_error(model, batch):
    x, y = batch
    return (model(x) - y).square().mean()


def mlp(dtype, parallelize, mesh, **options):
    return {
        "build": lambda: Mlp().to(dtype),
        "parallelize": parallelize,
        "batch": (torch.randn(8, 6).to(dtype), torch.randn(8, 4).to(dtype)),
        "loss": squared_error,
        "mesh": mesh,
    } | options


def adam(parameters):
    return torch.optim.AdamW(parameters, lr=0.01)


def sgd(parameters):
    return torch.optim.SGD(parameters, lr=0.5, momentum=0.9)


def own_part(x, dim):
    return nn.Parameter(x.detach().chunk(dist.get_world_size(), dim)[dist.get_rank()].clone())


class Column(nn.Module):
    def __init__(self, linear, copy=CopyToRanks.apply):
        super().__init__()
        self.weight, self.bias, self.copy = (
            own_part(linear.weight, 0),
            own_part(linear.bias, 0),
            copy,
        )

    def forward(self, x):
        return functional.linear(self.copy(x, None), self.weight, self.bias)


class Row(nn.Module):
    """Each rank adds its share of the bias."""

    def __init__(self, linear):
        super().__init__()
        self.weight = own_part(linear.weight, 1)
        self.bias = nn.Parameter(linear.bias.detach() / dist.get_world_size())

    def forward(self, x):
        return SumOverRanks.apply(functional.linear(x, self.weight, self.bias), None)


def by_hand(model, mesh):
    model.up, model.down = Column(model.up), Row(model.down)


@RIGHT.add
def four_blocks_on_four_ranks(dtype):
    return transformer(dtype, sharded_over_tensor_parallel, {"dp": 2, "tp": 2}, blocks=4)


@RIGHT.add
def four_axes(dtype):
    def parallelize(model, mesh):
        parallelize_module(model, mesh["tp"], {"up": ColwiseParallel(), "down": RowwiseParallel()})
        fully_shard(model, mesh=mesh["replicate", "shard"])

    mesh = {"pp": 1, "replicate": 2, "shard": 2, "tp": 2}
    return mlp(dtype, parallelize, mesh, data_axes=("replicate", "shard"))


@RIGHT.add
def loss_parallel_inside_loss(dtype):
    """`loss` has no way to put the backward pass in the context too."""

    def parallelize(model, mesh):
        head = ColwiseParallel(output_layouts=Shard(-1), use_local_output=False)
        parallelize_module(model, mesh, {"head": head})

    def loss(model, tokens):
        with loss_parallel():
            return next_token(model, tokens)

    return transformer(dtype, parallelize, {"tp": 2}, blocks=1, loss=loss)


@RIGHT.add
def ddp_with_adam(dtype):
    return transformer(dtype, lambda model, _: Ddp(model), {"dp": 2}, optimizer=adam, steps=3)


@RIGHT.add
def mixed_precision(dtype):
    def parallelize(model, mesh):
        fully_shard(model, mesh=mesh, mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float32))

    return transformer(dtype, parallelize, {"dp": 2}, optimizer=sgd)


@RIGHT.add
def compressed_gradients(dtype):
    def parallelize(model, mesh):
        # Under its own name, DDP takes that hook only with NCCL.
        def hook(state, bucket):
            return bf16_compress_hook(state, bucket)

        (wrapped := Ddp(model)).register_comm_hook(None, hook)
        return wrapped

    return mlp(dtype, parallelize, {"dp": 2})


@RIGHT.add
def bias_kept_as_summands(dtype):
    return mlp(dtype, by_hand, {"tp": 3})


@RIGHT.add
def parallelize_casts_the_weights(dtype):
    def parallelize(model, mesh):
        return Ddp(model.to(torch.bfloat16))

    return transformer(dtype, parallelize, {"dp": 2}, blocks=1)


@RIGHT.add
def ddp_over_tensor_parallel(dtype):
    from torch.distributed.tensor.parallel.ddp import _pre_dp_module_transform

    def parallelize(model, mesh):
        parallelize_module(model, mesh["tp"], {"up": ColwiseParallel(), "down": RowwiseParallel()})
        _pre_dp_module_transform(model)
        return Ddp(model, process_group=mesh["dp"].get_group())

    return mlp(dtype, parallelize, {"dp": 2, "tp": 2})


def wrapped_in_fsdp1(model, mesh):
    for n, block in enumerate(model.blocks):
        model.blocks[n] = Fsdp1(checkpoint_wrapper(block), use_orig_params=True, device_id=CPU)
    return Fsdp1(model, use_orig_params=True, device_id=CPU)


@RIGHT.add
def fsdp1_with_original_parameters(dtype):
    def build():
        model = Transformer().to(dtype)
        model.blocks[0].q.requires_grad_(False)
        return model

    options = {"build": build, "batch": torch.randint(VOCABULARY, (6, 9)), "optimizer": adam}
    return transformer(dtype, wrapped_in_fsdp1, {"dp": 3}, steps=2, **options)


@RIGHT.add
def wide_layers_with_many_kinks(dtype):
    def build():
        layers = nn.Linear(256, 1024), nn.ReLU(), nn.Linear(1024, 256), nn.ReLU(), nn.Linear(256, 4)
        return nn.Sequential(*layers).to(dtype)

    def parallelize(model, mesh):
        parallelize_module(model, mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})

    batch = torch.randn(128, 256).to(dtype), torch.randn(128, 4).to(dtype)
    return mlp(dtype, parallelize, {"tp": 4}, build=build, batch=batch)


def staged(dtype, scale_grads=True):
    """Each rank keeps the whole model, and runs its half."""

    def parallelize(model, mesh):
        halves = [(model.first, model.up, model.act), (model.down, nn.Tanh(), model.last)]
        stage = PipelineStage(nn.Sequential(*halves[dist.get_rank()]), dist.get_rank(), 2, CPU)
        loss = lambda y, target: (y - target).square().mean()  # noqa: E731
        return model, ScheduleGPipe(stage, 2, loss_fn=loss, scale_grads=scale_grads)

    def step(parallel, batch):
        (_, schedule), (x, y), losses = parallel, batch, []
        if dist.get_rank() == 0:
            schedule.step(x)
            return None
        schedule.step(target=y, losses=losses)
        return torch.stack(losses).mean()

    return mlp(dtype, parallelize, {"pp": 2}, step=step, optimizer=sgd, steps=2)


@RIGHT.add
def stages_keep_modules_that_they_do_not_run(dtype):
    return staged(dtype)


@FAULTY.add
def pipeline_sums_its_microbatches(dtype):
    return staged(dtype, scale_grads=False), ("last.weight",)


@FAULTY.add
def hybrid_fsdp1_with_one_shard(dtype):
    """A fault of torch 2.13."""

    def parallelize(model, mesh):
        hybrid = ShardingStrategy.HYBRID_SHARD
        return Fsdp1(model, device_mesh=mesh, sharding_strategy=hybrid, device_id=CPU)

    arguments = {
        "build": lambda: nn.Linear(1, 1, bias=False, dtype=dtype),
        "parallelize": parallelize,
        "batch": torch.tensor([[1.0], [3.0]], dtype=dtype),
        "loss": lambda model, x: model(x).mean(),
        "mesh": {"dp": 2, "shard": 1},
    }
    return arguments, ("weight",)


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.heads, self.out = nn.Linear(1, 2, bias=False), nn.Linear(2, 1, bias=False)
        self.scale = nn.Parameter(torch.ones(1))

    def forward(self, x):
        return self.out(self.heads(x) * self.scale)


@FAULTY.add
def plain_parameter_meets_a_local_output(dtype):
    def parallelize(model, mesh):
        parallelize_module(model, mesh, {"heads": ColwiseParallel(), "out": RowwiseParallel()})

    arguments = {
        "build": lambda: Scaled().to(dtype),
        "parallelize": parallelize,
        "batch": torch.ones(1, 1, dtype=dtype),
        "loss": lambda model, x: model(x).mean(),
        "mesh": {"tp": 2},
    }
    return arguments, ("scale",)


@FAULTY.add
def partial_output_is_used_as_whole(dtype):
    def parallelize(model, mesh):
        tensor_parallel(model, mesh)
        model.blocks[2].down._forward_hooks.clear()
        model.blocks[2].down.register_forward_hook(lambda *call: call[-1].to_local())

    return transformer(dtype, parallelize, {"tp": 2}, blocks=4), ("blocks.2",)


@FAULTY.add
def last_layer_is_never_reduced(dtype):
    def parallelize(model, mesh):
        plan = {"down": ColwiseParallel(), "last": RowwiseParallel(output_layouts=Partial())}
        parallelize_module(model, mesh, plan)

    return mlp(dtype, parallelize, {"tp": 2}), ("last",)


@FAULTY.add
def fault_after_calls_in_another_order(dtype):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.shared, self.last, self.order = nn.Linear(8, 8), nn.Linear(8, 8), (1, 2)

        def forward(self, x):
            made = {factor: self.shared(x * factor) for factor in self.order}
            return self.last(made[1] * made[2])

    def parallelize(model, mesh):
        model.order = (2, 1)
        model.last.register_forward_hook(lambda *call: call[-1] + 1)

    arguments = mlp(dtype, parallelize, {"tp": 2})
    batch = torch.linspace(-1, 1, 32).reshape(4, 8).to(dtype)
    own = {"build": lambda: Model().to(dtype), "loss": lambda m, x: m(x).square().mean()}
    return arguments | own | {"batch": batch}, ("last",)


@FAULTY.add
def input_gradient_is_never_reduced(dtype):
    def parallelize(model, mesh):
        model.up, model.down = Column(model.up, copy=lambda x, _: x), Row(model.down)

    return mlp(dtype, parallelize, {"tp": 2}), ("first.weight",)


@FAULTY.add
def replicas_are_never_synchronized(dtype):
    return transformer(dtype, lambda *_: None, {"dp": 2}), ("head.weight",)


@FAULTY.add
def shares_of_a_bias_each_take_a_whole_step(dtype):
    return mlp(dtype, by_hand, {"tp": 2}, optimizer=sgd), ("down.bias",)


@FAULTY.add
def keys_are_loaded_as_values(dtype):
    def parallelize(model, mesh):
        block = model.blocks[1]
        block.k.weight, block.v.weight = block.v.weight, block.k.weight
        tensor_parallel(model, mesh)

    return transformer(dtype, parallelize, {"tp": 2}), ("blocks.1.k",)


@FAULTY.add
def one_rank_detaches_a_replica(dtype):
    def parallelize(model, mesh):
        model.first.bias.requires_grad_(dist.get_rank() == 0)

    return mlp(dtype, parallelize, {"tp": 2}), ("first.bias",)


@FAULTY.add
def shards_are_gathered_in_reverse(dtype):
    def gather(module, inputs, y):
        dist.all_gather(parts := [torch.empty_like(y) for _ in range(2)], y.detach())
        parts[dist.get_rank()] = y
        return torch.cat(parts[::-1], -1)

    def parallelize(model, mesh):
        model.first = Column(model.first)
        model.first.register_forward_hook(gather)

    return mlp(dtype, parallelize, {"tp": 2}), ("up",)


@FAULTY.add
def wrapped_norm_has_another_epsilon(dtype):
    def parallelize(model, mesh):
        model.blocks[1].norm2.eps = 1.0
        return wrapped_in_fsdp1(model, mesh)

    return transformer(dtype, parallelize, {"dp": 2}), ("blocks.1.norm2",)


@FAULTY.add
def row_that_the_batch_does_not_use_is_dropped(dtype):
    def parallelize(model, mesh):
        model.embed.weight = nn.Parameter(model.embed.weight.detach()[:-1].clone())

    batch = torch.randint(VOCABULARY - 1, (4, 9))
    return transformer(dtype, parallelize, {"tp": 2}, batch=batch), ("embed.weight",)
