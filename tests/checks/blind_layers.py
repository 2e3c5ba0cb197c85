"""Layers and plans for the blind models, whose cases were written from the contract alone."""

import torch
import torch.distributed as dist
from collectives import CopyToRanks, SumOverRanks, all_reduced
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.distributed.pipelining import PipelineStage
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn import functional

HEAD = 4


# Batches and losses


def tokens(rows=4, length=6, vocabulary=16):
    return tuple(torch.randint(vocabulary, (2, rows, length)))


def points(dtype, rows=6, inputs=8, outputs=8):
    return torch.randn(rows, inputs).to(dtype), torch.randn(rows, outputs).to(dtype)


def cross_entropy(logits, targets):
    return functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


def token_loss(module, batch):
    return cross_entropy(module(batch[0]), batch[1])


def own_loss(module, batch):
    return module(*batch)


def squared_error(module, batch):
    return functional.mse_loss(module(batch[0]), batch[1])


def clipped_sgd(parameters):
    parameters = list(parameters)
    optimizer = torch.optim.SGD(parameters, lr=1.0, momentum=0.5)

    def clip(*_):
        nn.utils.clip_grad_norm_(parameters, 0.25)

    optimizer.register_step_pre_hook(clip)
    return optimizer


# One-device models


class MLP(nn.Module):
    def __init__(self, width=8, inner=24):
        super().__init__()
        self.up = nn.Linear(width, inner)
        self.down = nn.Linear(inner, width)

    def forward(self, x):
        return self.down(functional.gelu(self.up(x)))


class GatedMLP(nn.Module):
    def __init__(self, width=8, inner=24):
        super().__init__()
        self.gate_up = nn.Linear(width, 2 * inner, bias=False)
        self.down = nn.Linear(inner, width)

    def forward(self, x):
        gate, up = self.gate_up(x).chunk(2, -1)
        return self.down(functional.silu(gate) * up)


class Stack(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.layers = nn.ModuleList(layers)

    def forward(self, x):
        for layer in self.layers:
            x = x + layer(x)
        return x


class Causal(nn.Module):
    def forward(self, q, k, v):
        return functional.scaled_dot_product_attention(q, k, v, is_causal=True)


class Attention(nn.Module):
    def __init__(self, width, bias=False):
        super().__init__()
        self.q, self.k, self.v = (nn.Linear(width, width, bias=bias) for _ in range(3))
        self.q_norm = nn.Identity()
        self.core = Causal()
        self.out = nn.Linear(width, width, bias=bias)

    def forward(self, x):
        q, k, v = (f(x).unflatten(-1, (-1, HEAD)).transpose(1, 2) for f in (self.q, self.k, self.v))
        return self.out(self.core(self.q_norm(q), k, v).transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self, width, mlp, bias):
        super().__init__()
        self.norm1 = nn.LayerNorm(width)
        self.attention = Attention(width, bias)
        self.norm2 = nn.LayerNorm(width)
        self.mlp = mlp(width)

    def forward(self, x):
        x = x + self.attention(self.norm1(x))
        return x + self.mlp(self.norm2(x))


class CrossEntropy(nn.Module):
    def forward(self, logits, targets):
        return cross_entropy(logits, targets)


class LanguageModel(nn.Module):
    """Gives logits, or with targets the loss. A pipeline's stage sets what it lacks to None."""

    def __init__(self, vocabulary=16, width=16, depth=2, mlp=MLP, bias=False, tied=False):
        super().__init__()
        self.embed = nn.Embedding(vocabulary, width)
        nn.init.normal_(self.embed.weight, std=0.3)
        self.blocks = nn.ModuleDict({str(i): Block(width, mlp, bias) for i in range(depth)})
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, vocabulary, bias=False)
        self.criterion = CrossEntropy()
        if tied:
            self.head.weight = self.embed.weight

    def forward(self, x, targets=None):
        if self.embed is not None:
            x = self.embed(x)
        for block in self.blocks.values():
            x = block(x)
        if self.head is not None:
            x = self.head(self.norm(x))
        return x if targets is None else self.criterion(x, targets)


def normalized_mlp():
    model = nn.Sequential()
    model.add_module("first", nn.Linear(8, 12))
    model.add_module("norm", nn.BatchNorm1d(12, eps=0.1, momentum=0.9))
    model.add_module("act", nn.Tanh())
    model.add_module("last", nn.Linear(12, 8))
    return model


class Mixture(nn.Module):
    """Top 2 of 4 experts. A bias for each token keeps routing far from ties, and expert 3 idle."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(16, 8)
        self.router = nn.Linear(8, 4, bias=False)
        self.experts = nn.ModuleDict({str(i): MLP(8, 12) for i in range(4)})
        self.head = nn.Linear(8, 16)
        favoured = 1 - functional.one_hot(torch.arange(16) % 3, 4)
        favoured[:, 3] = 0
        self.register_buffer("routing_bias", 4.0 * favoured)
        self.group = None

    def run_experts(self, x, chosen):
        y = torch.zeros_like(x)
        for name, expert in self.experts.items():
            rows = (chosen == int(name)).nonzero().flatten()
            y = y.index_add(0, rows, expert(x[rows]))
        return y

    def dispatch(self, x, chosen):
        size = self.group.size()
        owner = chosen // (4 // size)
        order = owner.argsort(stable=True)
        sent = owner.bincount(minlength=size)
        received = Exchange.apply(sent, [1] * size, [1] * size, self.group).tolist()
        sent = sent.tolist()
        x, chosen = (Exchange.apply(t[order], sent, received, self.group) for t in (x, chosen))
        y = Exchange.apply(self.run_experts(x, chosen), received, sent, self.group)
        return y[order.argsort()]

    def forward(self, ids):
        x = self.embed(ids.flatten())
        scores = self.router(x).sigmoid()
        chosen = (scores + self.routing_bias[ids.flatten()]).topk(2).indices.sort().values
        run = self.run_experts if self.group is None else self.dispatch
        y = run(x.repeat_interleave(2, 0), chosen.flatten()).unflatten(0, (-1, 2))
        x = x + (y * scores.gather(1, chosen).unsqueeze(-1)).sum(1)
        return self.head(x).unflatten(0, ids.shape)


# Collectives with gradients


def all_reduce(x, group):
    """Sums both ways, as torch.distributed.nn.functional.all_reduce does."""
    return CopyToRanks.apply(SumOverRanks.apply(x, group), group)


class Gather(torch.autograd.Function):
    """Backward keeps this rank's part, and sums nothing."""

    @staticmethod
    def forward(ctx, x, dim, group):
        ctx.dim, ctx.group = dim, group
        x = x.contiguous()
        parts = [torch.empty_like(x) for _ in range(group.size())]
        dist.all_gather(parts, x, group=group)
        return torch.cat(parts, dim)

    @staticmethod
    def backward(ctx, grad):
        return grad.chunk(ctx.group.size(), ctx.dim)[ctx.group.rank()], None, None


class Exchange(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, sent, received, group):
        ctx.back = received, sent, group
        y = x.new_empty(sum(received), *x.shape[1:])
        dist.all_to_all_single(y, x.contiguous(), received, sent, group=group)
        return y

    @staticmethod
    def backward(ctx, grad):
        return Exchange.apply(grad, *ctx.back), None, None, None


# Megatron's layers, on plain tensors


def own(whole, group, dim=0, fused=1):
    """This rank's part of each of the `fused` tensors that lie side by side along `dim`."""
    parts = [t.chunk(group.size(), dim)[group.rank()] for t in whole.detach().chunk(fused, dim)]
    return nn.Parameter(torch.cat(parts, dim))


def padded(table, group):
    return functional.pad(table, (0, 0, 0, -len(table) % (8 * group.size())))


class ColumnLinear(nn.Module):
    def __init__(self, weight, bias, group, fused=1):
        super().__init__()
        self.group = group
        self.weight = own(weight, group, fused=fused)
        self.bias = None if bias is None else own(bias, group, fused=fused)

    def forward(self, x):
        return functional.linear(CopyToRanks.apply(x, self.group), self.weight, self.bias)


class RowLinear(nn.Module):
    def __init__(self, linear, group):
        super().__init__()
        self.group = group
        self.weight = own(linear.weight, group, 1)
        self.bias = linear.bias

    def forward(self, x):
        y = SumOverRanks.apply(functional.linear(x, self.weight), self.group)
        return y if self.bias is None else y + self.bias


class VocabularyEmbedding(nn.Module):
    def __init__(self, weight, group):
        super().__init__()
        self.group = group
        self.weight = own(padded(weight, group), group)

    def forward(self, ids):
        rows = len(self.weight)
        mine = ids // rows == self.group.rank()
        return SumOverRanks.apply(
            functional.embedding(ids % rows, self.weight) * mine.unsqueeze(-1), self.group
        )


class VocabularyCrossEntropy(nn.Module):
    def __init__(self, vocabulary, group):
        super().__init__()
        self.vocabulary, self.group = vocabulary, group

    def forward(self, logits, targets):
        columns = torch.arange(logits.shape[-1]) + logits.shape[-1] * self.group.rank()
        logits = logits.masked_fill(columns >= self.vocabulary, -torch.inf)
        top = logits.detach().amax(-1, keepdim=True)
        dist.all_reduce(top, dist.ReduceOp.MAX, self.group)
        logits = logits - top
        total = SumOverRanks.apply(logits.exp().sum(-1), self.group)
        hit = logits.where(columns == targets.unsqueeze(-1), 0).sum(-1)
        return (total.log() - SumOverRanks.apply(hit, self.group)).mean()


def split_mlp(mlp, group, row=RowLinear):
    if isinstance(mlp, GatedMLP):
        mlp.gate_up = ColumnLinear(mlp.gate_up.weight, None, group, fused=2)
    else:
        mlp.up = ColumnLinear(mlp.up.weight, mlp.up.bias, group)
    mlp.down = row(mlp.down, group)


def megatron(model, mesh):
    group = mesh.get_group("tp")
    vocabulary, tied = len(model.embed.weight), model.head.weight is model.embed.weight
    model.embed = VocabularyEmbedding(model.embed.weight, group)
    model.head = ColumnLinear(padded(model.head.weight, group), None, group)
    if tied:
        model.head.weight = model.embed.weight
    model.criterion = VocabularyCrossEntropy(vocabulary, group)
    for block in model.blocks.values():
        for name in "qkv":
            linear = getattr(block.attention, name)
            setattr(block.attention, name, ColumnLinear(linear.weight, linear.bias, group))
        block.attention.out = RowLinear(block.attention.out, group)
        split_mlp(block.mlp, group)


# Other plans


def block_plan():
    columns = ("attention.q", "attention.k", "attention.v", "mlp.up")
    rows = ("attention.out", "mlp.down")
    return {n: ColwiseParallel() for n in columns} | {n: RowwiseParallel() for n in rows}


def tensor_parallel(model, mesh):
    for block in model.blocks.values():
        parallelize_module(block, mesh["tp"], block_plan())


def fsdp2(model, mesh):
    for block in model.blocks.values():
        fully_shard(block, mesh=mesh)
    fully_shard(model, mesh=mesh)


def fsdp1(model, mesh, **options):
    return FullyShardedDataParallel(
        model,
        process_group=mesh.get_group("dp"),
        auto_wrap_policy=ModuleWrapPolicy({MLP}),
        device_id=torch.device("cpu"),
        **options,
    )


def keep_stage(model, mesh, blocks):
    """Drops all but `blocks` and this stage's end of the model."""
    rank, size = mesh["pp"].get_local_rank(), mesh["pp"].size()
    model.blocks = nn.ModuleDict({str(i): model.blocks[str(i)] for i in blocks})
    if rank > 0:
        model.embed = None
    if rank < size - 1:
        model.norm = model.head = None
    return PipelineStage(model, rank, size, torch.device("cpu"), group=mesh.get_group("pp"))


def run_schedule(module, batch):
    losses = []
    inputs = () if module.embed is None else (batch[0],)
    if module.head is None:
        module.schedule.step(*inputs)
        return None
    module.schedule.step(*inputs, target=batch[1], losses=losses)
    return torch.stack(losses).mean()


def expert_parallel(model, mesh, scale_experts=True):
    group = model.group = mesh.get_group("ep")
    size = group.size()
    for i in range(4):
        if i // (4 // size) != group.rank():
            del model.experts[str(i)]
    for name, parameter in model.named_parameters():
        if not name.startswith("experts."):
            parameter.register_hook(lambda grad: all_reduced(grad, group) / size)
        elif scale_experts:
            parameter.register_hook(lambda grad: grad / size)


class GatheredCausal(nn.Module):
    def __init__(self, positions, group, sum_gradients):
        super().__init__()
        self.group, self.sum_gradients = group, sum_gradients
        self.mask = positions[group.rank()].unsqueeze(1) >= positions.flatten()

    def forward(self, q, k, v):
        both = Gather.apply(torch.stack([k, v]), 3, self.group)
        if self.sum_gradients:
            both = CopyToRanks.apply(both, self.group)
        return functional.scaled_dot_product_attention(q, *both, attn_mask=self.mask)


def context_parallel(model, mesh, sum_gradients=True):
    """Two ranks share 8 positions in a zigzag."""
    group = mesh.get_group("cp")
    positions = torch.tensor([[0, 1, 6, 7], [2, 3, 4, 5]])
    order = positions.flatten().argsort()
    for block in model.blocks.values():
        block.attention.core = GatheredCausal(positions, group, sum_gradients)
    model.register_forward_pre_hook(lambda _, args: (args[0][:, positions[group.rank()]],))
    model.register_forward_hook(lambda _, args, y: Gather.apply(y, 1, group)[:, order])
    for parameter in model.parameters():
        parameter.register_hook(lambda grad: all_reduced(grad, group))


class SyncNorm(nn.Module):
    """A BatchNorm1d in training, over the rows of all ranks."""

    def __init__(self, norm, group):
        super().__init__()
        self.group, self.eps, self.momentum = group, norm.eps, norm.momentum
        self.weight, self.bias = norm.weight, norm.bias
        for name, buffer in norm.named_buffers():
            self.register_buffer(name, buffer)

    def unbiased(self, variance, rows):
        rows *= self.group.size()
        return variance * rows / (rows - 1)

    def forward(self, x):
        mean = all_reduce(x.mean(0), self.group) / self.group.size()
        variance = all_reduce((x - mean).square().mean(0), self.group) / self.group.size()
        with torch.no_grad():
            self.running_mean.lerp_(mean, self.momentum)
            self.running_var.lerp_(self.unbiased(variance, len(x)), self.momentum)
            self.num_batches_tracked += 1
        return (x - mean) * (variance + self.eps).rsqrt() * self.weight + self.bias
