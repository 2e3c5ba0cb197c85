"""Right and faulty torch functions, for `sbpcheck.check(fn, *args, **options)`.

Written from the contract of `check` alone, without a look at the judge.
Each builder takes a dtype and returns `(fn, args, options)`.
"""

import torch
import torch.distributed as dist
from builders import Builders
from collectives import CopyToRanks, SumOverRanks, all_reduced
from torch.distributed.tensor import Partial, Replicate, Shard
from torch.distributed.tensor.experimental import local_map, register_sharding
from torch.nn import functional

RIGHT, FAULTY = Builders(), Builders()
right, faulty = RIGHT.add, FAULTY.add


def normal(seed, shape, dtype, mean=0.0, std=1.0):
    generator = torch.Generator().manual_seed(seed)
    return (torch.randn(shape, generator=generator) * std + mean).to(dtype)


def integers(seed, shape, high):
    return torch.randint(high, shape, generator=torch.Generator().manual_seed(seed))


def by_hand(reference, layouts, out, meshes=("2", "3"), grad=True):
    """The options for a function that does its own collectives."""
    return {
        "local": True,
        "reference": reference,
        "layouts": layouts,
        "out": out,
        "meshes": meshes,
        "grad": grad,
    }


@torch.library.custom_op("blind::softcap", mutates_args=())
def softcap(x: torch.Tensor, cap: float) -> torch.Tensor:
    return cap * torch.tanh(x / cap)


@softcap.register_fake
def softcap_fake(x, cap):
    return torch.empty_like(x)


def softcap_setup(ctx, inputs, output):
    ctx.save_for_backward(output)
    ctx.cap = inputs[1]


def softcap_backward(ctx, grad):
    ratio = ctx.saved_tensors[0] / ctx.cap
    return grad * (1 - ratio * ratio), None


softcap.register_autograd(softcap_backward, setup_context=softcap_setup)


@register_sharding(torch.ops.blind.softcap.default)
def softcap_rule(x, cap):
    return [([p], [p, None]) for p in (Replicate(), *map(Shard, range(x.ndim)))]


@torch.library.custom_op("blind::swish", mutates_args=())
def swish(x: torch.Tensor) -> torch.Tensor:
    return functional.silu(x)


@swish.register_fake
def swish_fake(x):
    return torch.empty_like(x)


@register_sharding(torch.ops.blind.swish.default)
def swish_rule(x):
    return [([p], [p]) for p in (Replicate(), Partial(), *map(Shard, range(x.ndim)))]


@torch.library.custom_op("blind::rms_norm", mutates_args=())
def rms_norm(x: torch.Tensor) -> torch.Tensor:
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6)


@rms_norm.register_fake
def rms_norm_fake(x):
    return torch.empty_like(x)


@register_sharding(torch.ops.blind.rms_norm.default)
def rms_norm_rule(x):
    return [([p], [p]) for p in (Replicate(), *map(Shard, range(x.ndim)))]


def linear(x, w, b):
    return x @ w + b


def gelu_mlp(x, up, down):
    return functional.gelu(x @ up) @ down


def gelu_mlp_args(seed, dtype):
    return (
        normal(seed, (6, 8), dtype),
        normal(seed + 1, (8, 24), dtype, std=0.35),
        normal(seed + 2, (24, 8), dtype, std=0.2),
    )


@right
def relu_mlp(dtype):
    """An MLP with its weights in a dict, where rounded summands can cross the kink of relu."""

    def fn(x, weights):
        return torch.relu(x @ weights["first"]) @ weights["second"]

    weights = {
        "first": normal(1, (18, 30), dtype, std=0.25),
        "second": normal(2, (30, 6), dtype, std=0.2),
    }
    layouts = [
        ("S0", "B", "B"),
        ("B", "S1", "S0"),
        ("S1", "S0", "B"),
        ("P", "B", "B"),
        ("S0,B", "B,S1", "B,S0"),
        ("S1,S1", "S0,S0", "B,B"),
    ]
    return fn, (normal(3, (24, 18), dtype), weights), {"layouts": layouts}


@right
def wide_variance(dtype):
    """A variance as E[x^2] - E[x]^2, which cancels, over long and uneven shards."""

    def fn(x):
        mean = x.sum(0) / x.shape[0]
        return (x * x).sum(0) / x.shape[0] - mean * mean

    layouts = [("S0",), ("S1",), ("B",), ("S0,S0",), ("S0,S1",)]
    return fn, (normal(4, (1024, 4), dtype, mean=1.0),), {"layouts": layouts}


@right
def matmul_in_bf16(dtype):
    """A matmul that runs in bf16 whatever it is given, and casts the result back."""

    def fn(x, w):
        return (x.to(torch.bfloat16) @ w.to(torch.bfloat16)).to(x.dtype)

    args = (normal(5, (8, 36), dtype), normal(6, (36, 10), dtype, std=0.2))
    layouts = [("S0", "B"), ("B", "S1"), ("S1", "S0"), ("S0,S1", "B,S0")]
    return fn, args, {"layouts": layouts}


@right
def causal_attention(dtype):
    """Attention that closes over a mask of -inf, with heads or queries split."""
    mask = torch.full((6, 6), float("-inf"), dtype=dtype).triu(1)

    def fn(q, k, v):
        scores = torch.bmm(q, k.transpose(1, 2)) * 0.5 + mask
        return torch.bmm(torch.softmax(scores, -1), v)

    args = tuple(normal(seed, (6, 6, 4), dtype) for seed in (7, 8, 9))
    layouts = [("S0", "S0", "S0"), ("S1", "B", "B"), ("S0,S1", "S0,B", "S0,B")]
    return fn, args, {"layouts": layouts}


@right
def padded_cross_entropy(dtype):
    """A mean loss over the labels that are not ignore_index, which most of one shard is."""

    def fn(logits, labels):
        total = functional.cross_entropy(logits, labels, ignore_index=-100, reduction="sum")
        return total / (labels != -100).sum()

    labels = integers(10, (12,), 10)
    labels[7:] = -100
    layouts = [("S0", "S0"), ("S1", "B"), ("B", "B"), ("S0,B", "S0,B")]
    return fn, (normal(11, (12, 10), dtype), labels), {"layouts": layouts}


@right
def running_statistics(dtype):
    """An in-place update of a moving average and a running maximum, from values full of ties."""

    def fn(average, peak, x):
        average.mul_(0.9).add_(x, alpha=0.1)
        peak.copy_(torch.maximum(peak, x.abs().amax(1)))
        return average, peak

    x = (integers(12, (10, 12), 5) - 2).to(dtype)
    args = (normal(13, (10, 12), dtype), torch.ones(10, dtype=dtype), x)
    layouts = [
        ("S0", "S0", "S0"),
        ("S1", "B", "S1"),
        ("B", "B", "S0"),
        ("S0,S1", "S0,B", "S0,S1"),
    ]
    return fn, args, {"layouts": layouts, "grad": False}


@right
def softcap_op(dtype):
    """A custom op that saturates, with a gradient and a rule that keeps summands out."""

    def fn(x):
        return torch.ops.blind.softcap(x, 3.0)

    layouts = [("S0",), ("S1",), ("B",), ("P",), ("S0,S1",), ("P,S0",)]
    return fn, (normal(14, (7, 10), dtype, std=3.0),), {"layouts": layouts}


@right
def mapped_log_likelihood(dtype):
    """A local_map over probabilities, which declares its sum and a weight's gradient as partial."""

    def whole(probs, weight):
        return -(probs.log() * weight).sum()

    fn = local_map(
        whole,
        out_placements=[Partial()],
        in_placements=([Shard(0)], [Replicate()]),
        in_grad_placements=([Shard(0)], [Partial()]),
        redistribute_inputs=True,
    )
    probs = torch.softmax(normal(15, (12, 6), torch.float32), -1).to(dtype)
    args = (probs, normal(16, (6,), dtype, mean=1.0, std=0.2))
    layouts = [("S0", "B"), ("S1", "S0"), ("B", "B")]
    return fn, args, {"reference": whole, "layouts": layouts, "meshes": ("2", "3")}


@right
def megatron_mlp(dtype):
    """A column- and row-parallel MLP, with both all-reduces as autograd functions."""

    def fn(mesh, x, up, down):
        group = mesh.get_group(0)
        return SumOverRanks.apply(gelu_mlp(CopyToRanks.apply(x, group), up, down), group)

    return fn, gelu_mlp_args(17, dtype), by_hand(gelu_mlp, [("B", "S1", "S0")], "B")


@faulty
def bias_on_each_rank(dtype):
    """Adds the bias before the all-reduce, which the example's bias of zeros hides."""

    def fn(mesh, x, w, b):
        return SumOverRanks.apply(x @ w + b, mesh.get_group(0))

    x, w = normal(20, (6, 12), dtype), normal(21, (12, 8), dtype, std=0.3)
    return fn, (x, w, torch.zeros(8, dtype=dtype)), by_hand(linear, [("S1", "S0", "B")], "B")


@faulty
def input_gradient_not_summed(dtype):
    """Lacks Megatron's f, so the result and the weights' gradients are right, but not that of x."""

    def fn(mesh, x, up, down):
        return SumOverRanks.apply(gelu_mlp(x, up, down), mesh.get_group(0))

    return fn, gelu_mlp_args(22, dtype), by_hand(gelu_mlp, [("B", "S1", "S0")], "B")


@faulty
def bias_on_first_replica(dtype):
    """Adds the bias on rank 0 alone, but after the all-reduce, so the other replica lacks it."""

    def fn(mesh, x, w, b):
        y = all_reduced(x @ w, mesh.get_group(0))
        return y + b if mesh.get_local_rank(0) == 0 else y

    args = (
        normal(25, (6, 12), dtype),
        normal(26, (12, 8), dtype, std=0.3),
        normal(27, (8,), dtype),
    )
    return fn, args, by_hand(linear, [("S1", "S0", "B")], "B", meshes=("2",), grad=False)


@faulty
def token_shift_without_halo(dtype):
    """Mixes each token with the one before it in its own shard, so one row in 512 is wrong."""

    def whole(x):
        return x + 0.25 * functional.pad(x[:-1], (0, 0, 1, 0))

    def fn(mesh, x):
        return whole(x)

    return fn, (normal(28, (512, 8), dtype),), by_hand(whole, [("S0",)], "S0", meshes=("2",))


@faulty
def mean_of_unequal_means(dtype):
    """Averages the ranks' mean losses, though padding leaves them unequal numbers of labels."""

    def fn(mesh, logits, labels):
        loss = functional.cross_entropy(logits, labels) / mesh.size(0)
        return SumOverRanks.apply(loss, mesh.get_group(0))

    labels = integers(29, (12,), 10)
    labels[7:11] = -100
    args = (normal(30, (12, 10), dtype), labels)
    return fn, args, by_hand(functional.cross_entropy, [("S0", "S0")], "B")


@faulty
def swish_of_summands(dtype):
    """A custom op whose rule lets the summands of a matmul through a nonlinearity."""

    def fn(x, w):
        return torch.ops.blind.swish(x @ w)

    args = (normal(31, (6, 12), dtype), normal(32, (12, 8), dtype, std=0.3))
    layouts = [("S0", "B"), ("B", "S1"), ("S1", "S0")]
    return fn, args, {"layouts": layouts, "meshes": ("2", "3"), "grad": False}


@faulty
def norm_over_split_features(dtype):
    """A custom op whose rule splits the dimension that it averages over, which ones hide."""

    def fn(x):
        return torch.ops.blind.rms_norm(x)

    return fn, (torch.ones(8, 6, dtype=dtype),), {"meshes": ("2", "3"), "grad": False}


@faulty
def summand_overwritten(dtype):
    """Gives the right result, but all-reduces into the caller's summand."""

    def whole(x, residual):
        return x + residual

    def fn(mesh, x, residual):
        dist.all_reduce(x, group=mesh.get_group(0))
        return x + residual

    args = (normal(33, (6, 8), dtype), normal(34, (6, 8), dtype))
    return fn, args, by_hand(whole, [("P", "B")], "B", grad=False)


@faulty
def mapped_gradient_called_replicated(dtype):
    """A local_map with no in_grad_placements, so each rank keeps its own gradient of the weight."""

    def whole(x, w):
        return torch.tanh(x @ w)

    fn = local_map(whole, out_placements=[Shard(0)], in_placements=([Shard(0)], [Replicate()]))
    args = (normal(35, (12, 8), dtype), normal(36, (8, 6), dtype, std=0.3))
    return fn, args, {"reference": whole, "layouts": [("S0", "B")], "meshes": ("2", "3")}
