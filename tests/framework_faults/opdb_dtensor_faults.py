"""One small program of torch alone for each cause that only `check` and the suite `opdb` find.

    python tests/framework_faults/opdb_dtensor_faults.py [CAUSE ...]

`put(value, *placements)` lays a tensor out, as in `dtensor_faults.py`.
"""

import sys

import torch
from dtensor_alone import main
from dtensor_faults import S0, S1, B, Fault, P, gradient, grid
from torch import ones, tensor, zeros
from torch.distributed.tensor import Shard
from torch.distributed.tensor.experimental import local_map
from torch.nn import functional

FAULTS = {}


def fault(case, ranks=(0, 1), seconds=60):
    def register(program):
        FAULTS[program.__name__.replace("_", "-")] = Fault(program, case, list(ranks), seconds)
        return program

    return register


# Wrong results.


@fault("user/shifted/2/bf16:3:P/i64:3:B")
def integers_promote_a_partial(put):
    return str((put(ones(2, 3, dtype=torch.bfloat16), P) + put(torch.arange(3), B)).dtype)


@fault("user/doubled/2/f32:3:S0")
def local_map_uneven(put):
    doubled = local_map(lambda x: 2 * x, out_placements=[S0])
    return f"length {len(doubled(put(grid(3), S0)))}"


@fault("opdb/nn.functional.conv1d/2/f32:3x4:P/f32:3x3x3:B/f32:3:B/sample=1/backward=1")
def conv_partial_with_bias(put):
    x = put(tensor([[[[3.0, 4.0]]], [[[-2.0, -2.0]]]]), P)
    return functional.conv1d(x, put(ones(1, 1, 1), B), put(tensor([10.0]), B))


@fault("opdb/nn.functional.conv1d/2/f32:4x5:B/f32:3x4x3:S0/sample=9/backward=1")
def conv_sharded_kernels(put):
    return functional.conv1d(put(ones(1, 1, 1), B), put(tensor([[[1.0]], [[2.0]]]), S0))


@fault("opdb/nn.functional.smooth_l1_loss/2/f32:5:S0/f32:5:S0/sample=1/backward=1")
def loss_uneven_mean(put):
    return functional.smooth_l1_loss(put(tensor([1.0, 1.0, 7.0]), S0), put(ones(3), S0))


@fault("opdb/item/2/f32:0d:P/sample=0")
def item_is_local(put):
    return put(tensor([1.0, 2.0]), P).item()


@fault("opdb/addmv_/2/f32:5:B/f32:5x10:P/f32:10:B/sample=0")
def in_place_relabelled(put):
    return put(ones(1), B).addmv_(put(tensor([[[1.0]], [[2.0]]]), P), put(ones(1), B))


@fault(
    "opdb/nn.functional.batch_norm/2/f32:5x5x5:S1/f32:5:B/f32:5:B/f32:5:B/f32:5:B"
    "/sample=0/backward=1"
)
def written_argument_copied(put):
    mean, variance = put(zeros(2), B), put(ones(2), B)
    functional.batch_norm(put(grid(2, 2), S1), mean, variance, training=True, momentum=1.0)
    return mean


@fault("opdb/squeeze_/2/f32:5x1x5x1:S0/sample=0")
def in_place_squeeze_keeps_shape(put):
    return f"shape {list(put(ones(2, 1), S0).squeeze_(1).shape)}"


@fault("opdb/squeeze_copy/3/f32:5x1x5x1:S2/sample=0/backward=1")
def squeeze_copy_is_local(put):
    x = torch.squeeze_copy(put(ones(2), S0))
    return f"shards of {(x.to_local() if put.mesh else x).ndim} dimensions"


@fault("opdb/nn.functional.adaptive_avg_pool2d/2/f32:8x4x3:S1/sample=9/backward=1")
def pool_backward_splits_rows(put):
    x, cotangent = put(ones(1, 4, 1), S1), put(tensor([[[2.0], [4.0], [6.0]]]), B)
    return gradient(lambda x: functional.adaptive_avg_pool2d(x, (3, 1)), x, cotangent)


@fault("opdb/trapezoid/2/f32:2x2:S0/sample=8/backward=1")
def select_backward_negative_dim(put):
    return gradient(lambda x: x.select(-1, 0), put(ones(2, 2), S0), put(tensor([1.0, 2.0]), S0))


@fault("opdb/masked.logsumexp/2/f32:3x2x1x2:B/bool:3x2x1x2:S1/sample=49/backward=1")
def logsumexp_ignores_keepdim(put):
    x = put(grid(1, 2), S1).logsumexp(0, keepdim=True)
    return x + put(zeros(1, 2), B)


@fault("opdb/linalg.solve_triangular/2/f32:2x3x3:B/f32:2x3x0:S0/sample=64/backward=1")
def triangular_solve_batch(put):
    matrices, sides = put(tensor([[[1.0]], [[2.0]]]), B), put(tensor([[[2.0]], [[8.0]]]), S0)
    solved = torch.linalg.solve_triangular(matrices, sides, upper=True)
    return solved.sum()


# Errors, on all ranks or on some.


@fault("opdb/expand/2/f32:5x1x5:S1/sample=1/backward=1")
def expand_sharded_one(put):
    return put(ones(1), S0).expand(2)


@fault("opdb/logsumexp/2/f32:0d:P/sample=0/backward=1")
def rule_needs_a_dimension(put):
    return put(tensor(1.0), B).logsumexp(0)


@fault("opdb/equal/2/f32:5x1:S1/f32:5:S0/sample=4")
def equal_of_other_rank(put):
    return torch.equal(put(ones(2, 1), S1), put(ones(2), S0))


@fault("opdb/polar/2/f32:10x5:S0/f32:0d:B/sample=3/backward=1")
def complex_number_unhashable(put):
    return gradient(lambda x: torch.polar(put(ones(2), S0), x).imag.sum(), put(zeros(2), S0))


@fault("opdb/fft.ihfft/2/f32:5x6x7:S1/sample=1/backward=1")
def conjugate_not_resolved(put):
    return gradient(torch.fft.ihfft, put(ones(2, 3), S0), put(ones(2, 2).cfloat(), S0))


@fault("opdb/nn.functional.group_norm/2/f32:2x6x3:S0/f32:6:B/f32:6:B/sample=4/backward=1")
def group_norm_backward_sizes(put):
    weight = put(ones(2), B)
    x, cotangent = put(grid(2, 2), S0), put(zeros(2, 2), S0)
    return gradient(lambda x: functional.group_norm(x, 1, weight), x, cotangent)


@fault("opdb/unsafe_split/2/f32:5x5x5:S0/sample=1/backward=1")
def list_of_one_result(put):
    return put(grid(2), S0).unsafe_split(2)[0]


@fault("opdb/tensor_split/2/f32:5x5x5:S0/i64:3:B/sample=0/backward=1")
def split_points_unreadable(put):
    return put(grid(2), B).tensor_split(put(tensor([1]), B))[1]


@fault("opdb/masked.prod/2/f32:3x2x1x2:S1/sample=41/backward=1")
def concat_of_product(put):
    return gradient(lambda x: x.prod(1).prod(0), put(1 + grid(2, 2), S1))


@fault("opdb/linalg.ldl_solve/2/f32:2x5x5:B/i32:2x5:S0/f32:5x5:S0/sample=4")
def solve_broadcast_batch(put):
    factors = put(torch.eye(2).repeat(2, 1, 1), S0)
    pivots = put(tensor([[1, 2], [1, 2]]).int(), S0)
    return torch.linalg.ldl_solve(factors, pivots, put(ones(2, 1), S0))


@fault("opdb/nn.functional.adaptive_max_pool1d/3/f32:3x4x4:S1/sample=0/backward=1", ranks=[0, 1, 2])
def empty_shard_pool(put):
    return functional.adaptive_max_pool1d(put(grid(1, 4, 1), S1), 1)


@fault("opdb/nn.functional.pixel_unshuffle/3/f32:1x1x6x6:S3/sample=1/backward=1")
def pixel_unshuffle_splits_blocks(put):
    return functional.pixel_unshuffle(put(grid(1, 2, 6), Shard(2)), 2)


if __name__ == "__main__":
    main(sys.argv[1:], FAULTS)
