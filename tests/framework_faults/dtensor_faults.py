"""One small program of torch alone for each cause of a failure in DTensor's expectations.

`put(value, *placements)` lays a tensor out, and `dtensor_alone.py` runs the programs.
"""

import itertools
import sys
import tempfile
from collections.abc import Callable
from contextlib import nullcontext
from typing import NamedTuple

import torch
from torch import arange, nan, ones, tensor
from torch.distributed import tensor as dtensor
from torch.distributed.tensor import DeviceMesh, Partial, Replicate, Shard, _redistribute
from torch.distributed.tensor.parallel import loss_parallel
from torch.distributed.tensor.placement_types import _StridedShard
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

B, P, PMAX, S0, S1 = Replicate(), Partial(), Partial("max"), Shard(0), Shard(1)
FOUR, SQUARE = [0, 1, 2, 3], [[0, 1], [2, 3]]


class Fault(NamedTuple):
    program: Callable
    case: str  # of the suite, which fails for this cause
    ranks: list
    seconds: float  # to wait for an answer


FAULTS = {}


def fault(case, ranks=(0, 1), seconds=20):
    def register(program):
        FAULTS[program.__name__.replace("_", "-")] = Fault(program, case, list(ranks), seconds)
        return program

    return register


def grid(*shape):
    return arange(float(torch.Size(shape).numel())).reshape(shape)


def gradient(function, x, cotangent=None):
    return torch.autograd.grad(function(x.requires_grad_()), x, cotangent)[0]


def in_parallel(put, program):
    if put.mesh is None:
        return program()
    with loss_parallel():
        return program()


def attention(x, **options):
    with sdpa_kernel(SDPBackend.MATH):
        return functional.scaled_dot_product_attention(x, x, x, **options)


# Wrong results.


@fault("cast/2@1,0/f32:4:S0/to=B", ranks=[1, 0])
def permuted_mesh(put):
    return put(grid(4), S0)


@fault("cast/2/f32:4x6:Pmax/to=B/data=nan")
def nan_under_max(put):
    return put(tensor([[nan, 1], [1, nan]]), PMAX).isnan().sum()


@fault("gather_along/2/f32:4x2:S0/i64:2x2:S0/axis=1")
def short_index(put):
    return put(grid(4, 2), S0).gather(1, put(tensor([[1, 0], [0, 1]]), S0))


@fault("gather/2/f32:4:B/i64:0d:P/axis=0")
def partial_scalar_index(put):
    return put(grid(4), B)[put(tensor([1, 1]), P)]


@fault("embedding/2x2/f32:7x5:S0,B/i64:9:B,P", SQUARE)
def embedding_partial_indices(put):
    return functional.embedding(put(tensor([[3, -1], [-2, 4]]), B, P), put(grid(4, 1), S0, B))


@fault("embedding/2/f32:4x6:S0/i64:9:B/data=index-too-large")
def embedding_index_outside(put):
    return functional.embedding(put(tensor([1, 9]), B), put(grid(4, 1), S0))


@fault("embedding/2/f32:4x6:S1/i64:12:B/scale=1/grad=S0")
def embedding_local_frequency(put):
    indices = put(tensor([0, 0]), S0)
    return gradient(
        lambda table: functional.embedding(indices, table, scale_grad_by_freq=True).sum(),
        put(grid(2, 1), B),
    )


@fault("scatter_add/2/f32:4x6:S0/i64:4x6:B/f32:4x6:B/axis=0/inplace=1")
def scatter_add_in_place(put):
    return put(grid(4), S0).scatter_add_(0, put(tensor([3]), B), put(tensor([10.0]), B))


@fault(
    "reshape/2x2/f32:2x12x6:S0,S1/shape=-1x6/+scatter_add/i64:12x3:B,B/f32:12x3:S0,S1/axis=-1"
    "/grad=S1,P",
    SQUARE,
)
def short_index_backward(put):
    x, indices = put(ones(4, 2), B, B), put(torch.zeros(2, 1).long(), B, B)
    return gradient(
        lambda updates: x.scatter_add(1, indices, updates),
        put(ones(2, 1), B, B),
        put(grid(4, 2), B, S0),
    )


@fault("update_slice/2/f32:4x6:S0/f32:2x6:B/axis=0/start=1/inplace=1")
def write_to_slice_lost(put):
    x = put(grid(4), S0)
    x.narrow(0, 1, 2).copy_(put(tensor([8.0, 9.0]), B))
    return x


@fault("squeeze/1x2/bool:0x3:Pmax,S1")
def squeeze_empty(put):
    y = put(grid(0, 4), S1).squeeze()
    # Along a dimension that is not split, each rank has the whole length.
    return y.to_local().shape[1] * (2 if y.placements == (S1,) else 1) if put.mesh else y.shape[1]


@fault("randint/2/low=0/high=10/out=u8:48x60:S0")
def equal_random_shards(put):
    torch.manual_seed(0)
    like = dtensor.empty(64, device_mesh=put.mesh, placements=[S0]) if put.mesh else ones(64)
    first, second = put.whole(torch.randint_like(like, 0, 1000)).chunk(2)
    return "halves equal" if torch.equal(first, second) else "halves differ"


@fault("cross_entropy/4/f32:8x3:S0/i64:8:S0/reduction=mean/data=rank0-ignored")
def loss_local_denominator(put):
    return functional.nll_loss(put(-grid(4, 1), S0), put(tensor([-100, 0, 0, 0]), S0))


@fault("mse/4/f32:5x4:S0/f32:5x4:B/reduction=mean")
def mse_uneven_mean(put):
    return functional.mse_loss(put(grid(3), S0), put(torch.zeros(3), S0))


@fault("mse/2/f32:4x6:S0/f32:4x6:S0/reduction=mean/grad=B")
def mse_backward_local_count(put):
    return gradient(lambda x: functional.mse_loss(x, put(torch.zeros(2), S0)), put(ones(2), S0))


@fault("log_softmax/2/f32:4x6:S1/axis=-1/grad=S1")
def parallel_log_softmax_backward(put):
    x, cotangent = put(ones(1, 2), S1), put(tensor([[1.0, 0.0]]), S1)
    return in_parallel(put, lambda: gradient(lambda x: x.log_softmax(1), x, cotangent))


@fault("nll/2/f32:4x6:S1/i64:4:B/reduction=none/grad=B")
def parallel_nll_backward(put):
    x, targets = put(torch.zeros(1, 2), S1), put(tensor([0]), B)
    return in_parallel(put, lambda: gradient(lambda x: functional.nll_loss(x, targets), x))


@fault("cross_entropy/2/f32:8x10:S1/i64:8:B/reduction=sum/grad=P")
def parallel_partial_cotangent(put):
    x, targets, cotangent = put(ones(1, 2), S1), put(tensor([0]), B), put(tensor([3.0, -2.0]), P)
    return in_parallel(
        put, lambda: gradient(lambda x: functional.cross_entropy(x, targets), x, cotangent)
    )


@fault("fill/2/f32:4x6:P/scalar=2/inplace=1")
def fill_partial(put):
    return put(ones(2, 1), P).fill_(2)


@fault("add/2/f64:4x6:P/f64:0d:B/+add/_0/scalar=-1.5")
def number_after_tensor(put):
    x = put(ones(2, 1).double(), P)
    x + put(tensor(1.0).double(), B)
    return x + 10.0


@fault("sum/2/i64:12x4x6:S0/axis=0/+add/i64:0d:B")
def integers_become_floats(put):
    return put(arange(4), S0).sum() + put(tensor(1), B)


@fault("astype/2/f32:4x6:Pmax/dtype=u8")
def astype_of_max(put):
    return put(tensor([-1.0, 1.0]), S0).max().to(torch.uint8)


@fault("any/2/bool:12x4x6:S0/axis=0/+astype/dtype=i32")
def any_is_a_sum(put):
    return put(tensor([True, True]), S0).any().int()


@fault("any/2/f32:4x4:P/axis=0")
def any_of_summands(put):
    return put(tensor([[1.0], [-1.0]]), P).any()


@fault("norm/2/f32:12x4x6:S0/axis=0/+sum")
def norm_then_sum(put):
    return torch.linalg.vector_norm(put(tensor([[3.0, 4], [5, 12]]), S1), dim=1).sum()


@fault("norm/2/f32:12x4x6:S0/axis=0/+concat/f32:2x6:B/axis=0")
def norm_then_concat(put):
    norms = torch.linalg.vector_norm(put(tensor([[3.0, 4]]), S1), dim=1)
    return torch.cat([norms, put(tensor([-1.0]), B)])


@fault("norm/2/f32:4x6:Pmax/axis=0/ord=inf")
def norm_of_max(put):
    return torch.linalg.vector_norm(put(tensor([[-5.0], [1.0]]), PMAX), torch.inf)


@fault("norm/2/f32:4x6:S1/ord=-inf/grad=P")
def norm_backward_nan(put):
    return gradient(lambda x: torch.linalg.vector_norm(x, -torch.inf), put(tensor([2.0, -1]), S0))


@fault(
    "batch_norm/2x2/f32:1x2:Pmin,S1/f32:2:B,B/f32:2:B,B/f32:2:B,B/f32:2:B,B/grad=S0,B/data=strided"
)
def batch_norm_strides(put):
    """The CPU kernel's fault: no DTensor is involved, and the weights differ in strides alone."""
    weight = tensor([1.0, 7.0, 2.0])[::2] if put.mesh else tensor([1.0, 2.0])
    statistics = torch.zeros(2), ones(2)
    return gradient(lambda x: functional.batch_norm(x, *statistics, weight), ones(1, 2), ones(1, 2))


@fault("embedding/2/f32:12x6:S0/i64:4:B/+matmul/f32:4x6x3:B")
def mask_then_matmul(put):
    rows = functional.embedding(put(tensor([0, 3]), B), put(grid(4, 2), S0))
    return rows @ put(ones(2, 2, 1), B)


@fault("cumsum/2/f32:4x6:S1/axis=-1")
def cumsum_negative_axis(put):
    return put(ones(4), S0).cumsum(-1)


@fault("conv2d/2/f32:4x12x2x2:S1/f32:6x12x1x1:S1/+sum")
def conv_not_redistributed(put):
    return functional.conv2d(put(ones(1, 2, 1, 1), S1), put(ones(1, 2, 1, 1), S1))


@fault("cast/2x2/f32:2:S0,S0/to=B,B/setup=flattened", SQUARE)
def flattened_uneven_gather(put):
    if put.mesh:
        put.mesh = DeviceMesh("cpu", SQUARE, mesh_dim_names=("rows", "columns"))
        put.mesh._flatten()
    return put(tensor([1.0, 2.0]), S0, S0)


@fault("all_reduce/2/f32:2x2:S0/groups=0,1/by=sum/data=strided")
def buffer_strides_ignored(put):
    buffer = tensor([1.0, 0.0, 2.0])[::2]
    if put.mesh is None:
        return 2 * buffer
    torch.distributed.all_reduce(buffer)
    return buffer


# Errors, on some ranks or on all, and worse.


@fault("concat/2/f32:4x6:Pavg/f32:2x6:P/axis=0")
def strategy_converts_partial(put):
    return torch.cat([put(grid(2, 1), Partial("avg")), put(grid(2, 1), P)])


@fault("update_slice/2/f32:4x6:P/f32:2x6:S0/axis=0/start=1/inplace=1")
def strategy_makes_partial(put):
    return put(grid(2, 2), P).copy_(put(grid(2), S0))


@fault("matmul/4/f32:5x4:S0/f32:5x4x3:S2/grad=S0")
def inner_view_refused(put):
    return put(grid(3, 2, 1), S0) @ put(ones(1, 1), B)


@fault("embedding/2/f32:4x6:S0/i64:4:B/setup=planner")
def planner_without_masks(put):
    indices, table = put(tensor([1]), B), put(grid(2, 1), S0)
    with getattr(_redistribute, "use_min_cost_redistribution_plan", nullcontext)():
        return functional.embedding(indices, table)


@fault("conv2d/2x2/f32:4x6x4x6:S0,P/f32:6x6x3x3:B,B/f32:6:B,B/padding=1", SQUARE)
def conv_shards_batch_twice(put):
    return functional.conv2d(put(ones(2, 4, 1, 1, 1), S0, P), put(ones(1, 1, 1, 1), B, B))


@fault("conv2d/1x2/f64:0x2x4x4:B,P/f64:6x2x3x3:B,P/f64:6:B,P/stride=2/padding=1/grad=S3,S2")
def conv_backward_to_partial(put):
    weight, cotangent = put(ones(1, 1, 1, 1), B), put(ones(1, 1, 1, 1), B)
    return gradient(lambda x: functional.conv2d(x, weight), put(ones(2, 1, 1, 1, 1), P), cotangent)


@fault("conv2d/2/f32:4x6x4x6:S1/f32:6x6x3x3:B")
def conv_shards_do_not_fit(put):
    return functional.conv2d(put(ones(1, 2, 1, 1), S1), put(ones(1, 2, 1, 1), B))


@fault("attention/2/f32:4x6x4x8:P/f32:4x6x4x8:P/f32:4x6x4x8:P/causal=1")
def causal_mask_is_plain(put):
    return attention(put(grid(1, 1, 2, 2), B), is_causal=True)


@fault("attention/2x2/f32:4x6x4x8:S1,S1/f32:4x6x4x8:S1,S1/f32:4x6x4x8:S1,S1", ranks=SQUARE)
def heads_on_two_axes(put):
    return attention(put(ones(2, 6, 1, 1), S1, S1))


@fault("attention/2x2/f32:4x6x4x8:S0,S1/f32:4x6x4x8:S0,S1/f32:4x6x4x8:S0,S1", SQUARE, seconds=120)
def strided_plan_search(put):
    """It ends, but how late depends on the machine. So this counts calls, and gives up early."""
    calls = itertools.count()

    def count(*_):
        if next(calls) > 2_000_000:
            raise TimeoutError("still planning after a million function calls")

    sys.setprofile(count)
    try:
        return attention(put(ones(4, 6, 4, 8), S0, S1))
    finally:
        sys.setprofile(None)


@fault("embedding/2/f32:12x6:S0/i64:4:B/+sum")
def mask_then_other_shape(put):
    return functional.embedding(put(tensor([0, 3]), B), put(grid(4, 2), S0)).sum()


@fault("embedding/2/f32:12x6:S0/i64:4:B/+mul/_2/_2")
def mask_used_twice(put):
    rows = functional.embedding(put(tensor([0, 3]), B), put(grid(4, 1), S0))
    return rows * rows


@fault("embedding/2/f32:12x6:S0/i64:4:B/+embedding/_0/i64:4:B")
def two_lookups(put):
    table = put(grid(4, 1), S0)
    first, second = (functional.embedding(put(tensor(i), B), table) for i in ([0, 3], [3, 0]))
    return torch.cat([put.whole(first), put.whole(second)])


@fault("add/2/f64:4x6:P/scalar=-1.5/+add/_0/f64:0d:B")
def tensor_after_number(put):
    x = put(ones(2, 1).double(), P)
    x + 10.0
    return x + put(tensor(1.0).double(), B)


@fault("embedding/2x2/f32:7x5:S0,B/i64:9:B,S0", SQUARE)
def mask_on_two_axes(put):
    return functional.embedding(put(tensor([0, 3, 1, 2]), B, S0), put(grid(4, 1), S0, B))


@fault("embedding/4/f32:5x4:S0/i64:9:B", FOUR)
def empty_shard_embedding(put):
    return functional.embedding(put(tensor([0, 4]), B), put(grid(5, 1), S0))


@fault("max/4/f32:5x4:S0/axis=0", FOUR)
def empty_shard_extreme(put):
    return put(grid(5), S0).amax(0)


@fault("cross_entropy/4/f32:3x5:S1/i64:3:B/reduction=sum", FOUR)
def empty_shard_parallel_loss(put):
    x, targets = put(grid(1, 5), S1), put(tensor([0]), B)
    return in_parallel(put, lambda: functional.cross_entropy(x, targets))


@fault("log_softmax/4/f32:5x4:S0/axis=0", FOUR, seconds=4)
def empty_shard_parallel_log_softmax(put):
    x = put(grid(1, 5), S1)
    return in_parallel(put, lambda: x.log_softmax(1).sum())


@fault("max/3/f32:6x5x4:S0/axis=0/+batch_norm/f32:4:B/f32:4:S0", [0, 1, 2])
def empty_shard_batch_norm(put):
    x, weight, bias = put(grid(2, 4), B), put(ones(4), B), put(ones(4), S0)
    return functional.batch_norm(x, None, None, weight, bias, training=True)


@fault("batch_norm/3/f64:3x4x5:Pmin/f64:4:Pmin/f64:4:B/grad=S1/data=transposed", [0, 1, 2])
def empty_shard_batch_norm_backward(put):
    x, cotangent = put(grid(2, 4), B), put(ones(2, 4), S1)
    return gradient(lambda x: functional.batch_norm(x, None, None, training=True), x, cotangent)


@fault("argmax/2x2/u8:1x2:B,S1/axis=-1/+cast/to=S0,S0/data=strided", SQUARE)
def argmax_of_one_row(put):
    return put(grid(1, 2), B, S1).argmax(-1)


@fault("argmax/2/f32:4x6:S1", seconds=300)
def overlapping_all_gathers(put):
    """A race, which needs two cores. `argmax` has two under way, and this enough to lose soon."""
    x = put(grid(8), S0)
    for _ in range(5000 if put.mesh else 0):
        gathered = [x.redistribute(placements=[B], async_op=True) for _ in range(32)]
        for each in gathered:
            each.to_local().wait()
    return x


@fault("reshape/2x2/f32:8x8:S0,S0/shape=2x32", SQUARE)
def nested_reshape(put):
    return put(grid(8, 1), S0, S0).reshape(2, 4)


@fault("reshape_like/2x2/f32:8x4:SS1,S1/f32:32:B,B", SQUARE)
def strided_view(put):
    return put(grid(2, 4), _StridedShard(1, split_factor=2), S1).reshape(8)


@fault("reshape/2/f32:0x3:B/shape=3x0")
def empty_reshape(put):
    return put(grid(0, 3), B).reshape(3, 0)


@fault("reshape/2/f32:0x3:S1/shape=0", seconds=4)
def empty_reshape_loops(put):
    return put(grid(0, 3), S1).reshape(0)


@fault("update_slice/2/f32:4x6:S0/f32:4x6:P/axis=0/start=0/grad=B")
def slice_scatter_backward(put):
    x, update = put(grid(2, 2), S0).requires_grad_(), put(ones(1, 2), B).requires_grad_()
    return torch.autograd.grad(x.slice_scatter(update, 0, 0, 1), [x, update], put(ones(2, 2), B))[0]


@fault("cross_entropy/2/f32:4x6:S1/i64:4:B/reduction=mean/smoothing=0.1")
def parallel_smoothing(put):
    x, targets = put(grid(1, 2), S1), put(tensor([0]), B)
    return in_parallel(put, lambda: functional.cross_entropy(x, targets, label_smoothing=0.1))


@fault("cross_entropy/2/f32:8x10:S1/i64:8:B/f32:10:B/reduction=mean/grad=P/data=ignored")
def parallel_weights_and_ignored(put):
    x, targets, weights = put(ones(2, 2), S1), put(tensor([0, -100]), B), put(ones(2), B)
    return in_parallel(
        put, lambda: gradient(lambda x: functional.cross_entropy(x, targets, weights), x)
    )


@fault("norm/2/f32:4x6:S1/axis=-1/ord=3/grad=P")
def norm_backward_in_place(put):
    x, cotangent = put(tensor([1.0, 2.0]), S0), put(tensor([3.0, -2.0]), P)
    return gradient(lambda x: torch.linalg.vector_norm(x, 3), x, cotangent)


@fault("sum/2/f32:4x6:S0/keepdims=1/grad=S0")
def split_cotangent_of_length_one(put):
    return gradient(lambda x: x.sum(0, keepdim=True), put(grid(2), B), put(ones(1), S0))


@fault("mse/4/bf16:0x3:Pmin/bf16:0x3:B/reduction=mean/grad=P/data=transposed")
def mse_backward_empty(put):
    return gradient(lambda x: functional.mse_loss(x, put(ones(0), B)), put(ones(0), B))


@fault("checkpoint/2/f32:6x6:S0/to=P")
def checkpoint_blames_metadata(put):
    from torch.distributed import checkpoint

    state = {"x": put(ones(2, 2), P)}
    # Each rank saves and loads a checkpoint of its own, so they need no shared folder.
    with tempfile.TemporaryDirectory() as folder:
        checkpoint.save({"x": grid(2)}, checkpoint_id=folder, no_dist=True)
        try:
            checkpoint.load(state, checkpoint_id=folder, no_dist=True)
        except checkpoint.CheckpointException as error:
            if "Invalid checkpoint metadata" in str(cause := error.failures[0][0]):
                raise cause from None
    return "loaded, or refused for its placements"


# Faults of the mode `compile`.


def compiled(function, *tensors):
    return torch.compile(function, backend="aot_eager", fullgraph=True)(*tensors)


@fault("reshape/2/f32:4x6:B/shape=6x4", seconds=90)
def compiled_view(put):
    return compiled(lambda x: x.reshape(6, 4), put(grid(4, 6), B))


@fault("flatten/2/f32:4x6:S1", seconds=90)
def compiled_strided_shard(put):
    return compiled(lambda x: x.flatten(), put(grid(4, 6), S1))


@fault("embedding/2/f32:4x6:S0/i64:9:B", seconds=90)
def compiled_mask(put):
    return compiled(functional.embedding, put(tensor([0, 3]), B), put(grid(4, 6), S0))


@fault("argmax/2/f32:4x6:S0/axis=0", seconds=90)
def compiled_argmax(put):
    return compiled(lambda x: x.argmax(0), put(grid(4, 6), S0))


# Faults of torch 2.8 that 2.13 does not have.


@fault("mean/4/f32:5x4:S0")
def uneven_mean(put):
    return put(grid(3, 4), S0).mean()


@fault("sum/2/f32:12x4x6:S0/axis=0/+add/scalar=10")
def partial_plus_scalar(put):
    return put(grid(4), S0).sum() + 10


@fault("sum/2/f32:12x6:S0/+mul/scalar=2/+mul/_1/scalar=3")
def scalar_kept_from_last_call(put):
    total = put(grid(6), S0).sum()
    return torch.stack([put.whole(total * 2), put.whole(total * 3)])


@fault("cast/2/f32:5x7:Pmax/to=S0")
def reduce_scatter_always_adds(put):
    x = put(grid(2, 2) + 1, PMAX)
    return x.redistribute(placements=[S0]) if put.mesh else x


@fault("cast/2/f32:5x7:P/to=B/grad=P")
def partial_cotangent_relabelled(put):
    def reduced(x):
        return x.redistribute(placements=[B]) if put.mesh else x.clone()

    return gradient(reduced, put(ones(2, 1), P), put(grid(2, 1) + 1, P))


@fault("matmul/2x2/f32:4:S0,S0/f32:4:SS0,S0", SQUARE)
def strided_taken_for_plain(put):
    return put(grid(4), S0, S0) @ put(grid(4), _StridedShard(0, split_factor=2), S0)


@fault("train/pod/replicas=1/loss=sum/steps=2/via=native")
def pipeline_strided_gradient(put):
    from torch.distributed.pipelining import PipelineStage, ScheduleGPipe

    first, second = torch.nn.Linear(2, 2), torch.nn.Flatten(0)
    if put.mesh is None:
        second(first(ones(2, 2))).sum().backward()
    else:
        rank = put.mesh.get_rank()
        stage = PipelineStage([first, second][rank], rank, 2, torch.device("cpu"))
        schedule = ScheduleGPipe(stage, 2, loss_fn=lambda y, _: y.sum())
        schedule.step(target=ones(2)) if rank else schedule.step(ones(2, 2))
    return "trained"


# Faults of torch 2.14 that 2.13 does not have, or has in another form.


@fault("update_slice/2/u8:4x4:P/u8:2x4:B/axis=0/start=1")
def integers_halved(put):
    return put(ones(2, 2, dtype=torch.int32), P).slice_scatter(put(tensor([7]).int(), B), 0, 0, 1)


@fault("argmax/2x2/f32:4x6:S0,B/axis=0", ranks=SQUARE)
def argmax_mislabelled(put):
    return put(grid(4, 6), S0, B).argmax(0)


@fault("conv2d/2x2/f32:4x6x4x6:S1,S0/f32:6x6x2x2:S1,B/stride=2/+cast/to=B,B/grad=B,B", ranks=SQUARE)
def conv_backward_without_bias(put):
    weight = put(ones(1, 1, 1, 1), B, B)
    x, cotangent = (put(ones(2, 1, 1, 1), S0, B) for _ in range(2))
    return gradient(lambda x: functional.conv2d(x, weight.requires_grad_()), x, cotangent)
