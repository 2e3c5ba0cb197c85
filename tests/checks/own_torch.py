"""Right and faulty functions of torch. A builder gives `(fn, args, options)` for one dtype."""

from functools import partial

import torch
import torch.distributed as dist
from builders import Builders, on_two
from collectives import SumOverRanks
from torch.distributed.tensor import Partial, Replicate, Shard
from torch.distributed.tensor.experimental import local_map, register_sharding
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

RIGHT, FAULTY = Builders(), Builders()
right, faulty = RIGHT.add, FAULTY.add


def normal(dtype, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


@torch.library.custom_op("own::running_sum", mutates_args=())
def running_sum(x: torch.Tensor) -> torch.Tensor:
    return x.cumsum(0)


running_sum.register_fake(torch.empty_like)


@register_sharding(torch.ops.own.running_sum.default)
def any_split(x):
    return [([each], [each]) for each in (Replicate(), Shard(0), Shard(1))]


@right
def halves_that_cancel(dtype):
    """Each rank's sum is thousands of times the whole sum."""
    return torch.sum, [torch.linspace(-1, 1.001, 4096).to(dtype)], on_two("S0", "P")


@right
def sum_that_cannot_change(dtype):
    """No input moves the result, and its gradient is nothing but rounding."""
    return lambda x: x.softmax(1).sum(), [normal(dtype, 5, 7)], {"meshes": ["2"]}


@right
def gradient_whose_terms_cancel(dtype):
    """For one element it is exactly 0 on one device, whatever the input."""
    return lambda x: x / (x * x).sum().sqrt(), [normal(dtype, 1)], {"meshes": ["3"]}


@right
def other_slope_at_a_kink(dtype):
    """At 0, clamp has the gradient 1, and relu has 0."""
    return (
        lambda x: x.clamp(min=0),
        [torch.zeros(4, dtype=dtype)],
        on_two("S0", reference=torch.relu),
    )


@right
def targets_of_two_signs(dtype):
    """The loss compares them with 1 and -1, so they must arrive exactly."""
    targets = torch.tensor([1, -1, -1, 1, 1, -1], dtype=dtype)

    def loss(x, t):
        return torch.where(t == 1, x, torch.where(t == -1, (1 - x).relu(), 0)).sum()

    return loss, [normal(dtype, 6), targets], on_two(("S0", "P"), ("P", "S0"), ("S0", "S0"))


@right
def summands_rounded_one_by_one(dtype):
    return lambda x: x.half().float(), [normal(dtype, 4, 3)], on_two("P", "S0")


@right
def complex_result(dtype):
    return lambda x: torch.fft.rfft(x.float()), [normal(dtype, 4, 6)], on_two("S0", "S1")


@right
def numbers_and_plain_tensors(dtype):
    def summary(x):
        return {
            "rows": x.shape[0],
            "scale": torch.ones(2),
            "shifted": x + torch.arange(3, dtype=x.dtype),
            "no": None,
        }

    return summary, [normal(dtype, 4, 3)], {"meshes": ["2"]}


@right
def entropy_of_probabilities(dtype):
    """The reference is the same function only where each row adds up to 1."""
    options = on_two("S0", "S1", "P", reference=lambda p: -(p * p.log()).sum(1), grad=False)
    return lambda p: -(p * p.log()).sum(1) / p.sum(1), [normal(dtype, 4, 6).softmax(1)], options


@right
def row_parallel_layer(dtype):
    options = on_two(("S1", "S0"), local=True, out="B", reference=torch.matmul)
    return (
        lambda mesh, x, w: SumOverRanks.apply(x @ w, None),
        [normal(dtype, 4, 512), normal(dtype, 512, 3)],
        options,
    )


@right
def module_with_checkpointing(dtype):
    """Its parameters are plain tensors, and so count as B."""
    layer = torch.nn.Linear(6, 3, dtype=dtype)
    layer.weight.data, layer.bias.data = normal(dtype, 3, 6), normal(dtype, 3)

    def block(x):
        return checkpoint(torch.tanh, layer(x), use_reentrant=True)

    return block, [normal(dtype, 4, 6)], {"meshes": ["2"]}


@faulty
def mask_of_the_lowest_number(dtype):
    """The mask is right, and would be another in f64. The scores are not."""

    def masked(x, scale=1):
        return (x * scale).masked_fill(x > 1, torch.finfo(x.dtype).min)

    return (
        partial(masked, scale=2),
        [normal(dtype, 4, 6)],
        on_two("S0", reference=masked, grad=False),
    )


@faulty
def rule_that_splits_a_running_sum(dtype):
    return running_sum, [torch.zeros(4, 2, dtype=dtype)], {"meshes": ["2"]}


@faulty
def sum_called_replicated(dtype):
    options = on_two(("S1", "S0"), local=True, out="B", reference=torch.matmul)
    return lambda mesh, x, w: x @ w, [normal(dtype, 4, 512), normal(dtype, 512, 3)], options


@faulty
def one_row_of_many(dtype):
    def doubled(mesh, x):
        return torch.cat([2 * x[:-1], x[-1:] * (2 if mesh.get_rank() == 0 else 2.5)])

    options = on_two("S0", local=True, out="S0", reference=lambda x: 2 * x, grad=False)
    return doubled, [normal(dtype, 512, 8)], options


@faulty
def local_argmax(dtype):
    """With ones, every position is as good as any other."""
    fn = local_map(lambda x: x.argmax(0), out_placements=[Replicate()])
    return fn, [torch.ones(6, 4, dtype=dtype)], on_two("S0")


@faulty
def gradient_of_the_wrong_size(dtype):
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, gradient):
            return gradient * ctx.saved_tensors[0]

    return Square.apply, [normal(dtype, 4)], on_two("S0", reference=torch.square)


@faulty
def result_in_another_dtype(dtype):
    return lambda x: x.double(), [normal(dtype, 4)], on_two("S0", reference=torch.clone)


@faulty
def update_of_a_copy(dtype):
    options = on_two("S0", reference=lambda x: x.mul_(2), grad=False)
    return lambda x: x.clone().mul_(2), [normal(dtype, 4)], options


@faulty
def lookup_with_global_indices(dtype):
    """Right for an index of zeros, as rank 0 has that row."""

    def lookup(table, index):
        rows = functional.embedding(index.clamp(max=len(table) - 1), table)
        return rows * (dist.get_rank() == 0)

    fn = local_map(lookup, out_placements=[Partial()])
    args = [normal(dtype, 8, 8), torch.zeros(6, dtype=torch.long)]
    return fn, args, on_two(("S0", "B"), reference=lambda table, index: table[index], grad=False)
