"""One small program of Paddle alone for each cause of a failure in Paddle's expectations.

Paddle listens on every interface, so run this in a network namespace: docs/paddle.md.
"""

import os
import socket
import time
from pathlib import Path

import numpy as np
import paddle
from alone import Faults
from paddle import distributed
from paddle.distributed import Partial, ProcessMesh, ReduceType, Replicate, Shard
from paddle.distributed.auto_parallel.api import dtensor_from_local
from paddle.nn import functional

FAULTS = Faults()
B, P, S0, S1 = Replicate(), Partial(), Shard(0), Shard(1)
PAVG, PMAX = Partial(ReduceType.kRedAvg), Partial(ReduceType.kRedMax)
SEGFAULT, ABORT = "died of signal 11", "died of signal 6"


def join(rank, size, folder):
    note = Path(folder, "port")
    if rank == 0:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            note.symlink_to(str(probe.getsockname()[1]))
    else:
        time.sleep(0.1)  # Paddle sleeps for seconds if rank 0 does not listen yet.
    while not note.is_symlink():
        time.sleep(0.01)
    os.environ.update(
        PADDLE_TRAINER_ID=str(rank),
        PADDLE_TRAINERS_NUM=str(size),
        PADDLE_MASTER=f"127.0.0.1:{note.readlink()}",
        PADDLE_CURRENT_ENDPOINT="127.0.0.1:0",
        PADDLE_DISTRI_BACKEND="gloo",
    )
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Paddle prints its flags.
    paddle.disable_signal_handler()
    paddle.base.core.create_or_get_global_tcp_store()


def rank():
    return int(os.environ["PADDLE_TRAINER_ID"])


def mesh(axes):
    """All ranks in a line, or with two axes in two rows."""
    ranks = np.arange(int(os.environ["PADDLE_TRAINERS_NUM"]))
    return ProcessMesh(ranks if axes == 1 else ranks.reshape(2, -1))


def tensor(values, dtype="float32"):
    return paddle.to_tensor(np.array(values, dtype))


def indices(values):
    return tensor(values, "int64")


def grid(*shape):
    return tensor(np.arange(np.prod(shape)).reshape(shape))


def put(value, *placements):
    return distributed.shard_tensor(value, mesh(len(placements)), list(placements))


def parts(by_rank, *placements, dtype="float32"):
    """The tensor of which each rank holds its own entry of `by_rank`."""
    own = tensor(by_rank[rank()], dtype)
    return dtensor_from_local(own, mesh(len(placements)), list(placements))


def cast(x, *placements):
    return distributed.reshard(x, mesh(len(placements)), list(placements))


def local(x):
    return x._local_value().numpy()


def whole(x):
    return local(cast(x, *[B] * len(x.placements)))


def gradient(function, x, cotangent):
    x.stop_gradient = False
    function(x).backward(cotangent)
    return x.grad


def fault(case, got, right, processes=2, **more):
    return FAULTS.add(case, got=got, right=right, processes=processes, **more)


# Wrong results.


@fault("cast/2/f32:5x7:B/to=Pmax", "SUM", "[Partial(reduce_type=MAX)]")
def reduction_dropped():
    return cast(put(grid(2), B), PMAX).placements


@fault("cast/2x2/f32:7:B,Pmax/to=B,P", "MAX", "[Replicate(), Partial(reduce_type=SUM)]", 4)
def reduction_kept():
    return cast(parts([[1], [2], [1], [2]], B, PMAX), B, P).placements


@fault("cast/2x3/f64:0d:B,Pavg/to=B,B", "float32[1] 2", "float32[] 2")
def scalar_average():
    return whole(parts([1, 3], PAVG))


@fault("cast/2/i32:5x7:B/to=S1/data=strided", "float32[2, 2] 0 1 2 3", "float32[2, 2] 0 2 1 3")
def strides_ignored():
    return whole(cast(put(grid(2, 2).T, B), S0))


@fault("squeeze/4/f32:12x6:Pmin/axis=0/data=nan", "float32[2] ", "float32[2] nan nan")
def nan_under_max():
    return whole(parts([[np.nan, 1], [1, np.nan]], PMAX))


@fault("astype/2/f32:4x6:P/dtype=i32", "int32[1] 0", "int32[1] 1")
def astype_of_summands():
    return whole(parts([[0.5], [0.5]], P).astype("int32"))


@fault("concat/2/f32:2x3:P/f32:2x3:P/axis=0", "float32[2] 1 10", "float32[2] 3 30")
def concat_of_summands():
    return whole(paddle.concat([parts([[1], [2]], P), parts([[10], [20]], P)]))


@fault("fill/2/f32:4x6:P/scalar=2/inplace=1", "float32[1] 4", "float32[1] 2")
def fill_partial():
    return whole(parts([[1], [2]], P).fill_(2))


@fault(
    "update_slice/2/f32:4x6:P/f32:2x6:B/axis=0/start=1/inplace=1",
    "float32[2] 6 18",
    "float32[2] 3 9",
)
def write_to_partial():
    x = parts([[1, 1], [2, 2]], P)
    x[1:] = put(tensor([9]), B)
    return whole(x)


@fault("mul/2/f32:4x6:Pmax/f32:4x6:B", "float32[1] -1", "float32[1] -2")
def product_of_max():
    return whole(parts([[1], [2]], PMAX) * put(tensor([-1]), B))


@fault("norm/2/f32:4x6:S0/axis=0", "float32[1] 7", "float32[1] 5")
def norms_added():
    return whole(paddle.linalg.vector_norm(put(tensor([[3], [4]]), S0), 2, 0))


@fault("mean/4/f32:5x4:S0/axis=0", "float32[1] 1.25", "float32[1] 1")
def uneven_mean():
    return whole(put(grid(3, 1), S0).mean(0))


@fault("transpose/2/f32:2x3:S1", "float32[2, 2] 0 3 1 4", "float32[3, 2] 0 3 1 4 2 5")
def uneven_transpose():
    return whole(put(grid(2, 3), S1).T)


@fault("softmax/4/f32:5x4:S0/axis=-1", "float32[2, 1] 1 1", "float32[3, 1] 1 1 1")
def uneven_softmax():
    return whole(functional.softmax(put(grid(3, 1), S0)))


@fault("squeeze/2/f32:2x3:S0", "float32[3] 0 1 2", "float32[1, 3] 0 1 2 | float32[1, 3] 3 4 5")
def squeeze_local_one():
    return local(put(grid(2, 3), S0).squeeze())


@fault("sum/2/f32:4x6:S0/keepdims=1/grad=S0", "float32[2, 1] 5 ", "float32[2, 1] 5 5")
def kept_dimension_cotangent():
    x, cotangent = put(grid(2, 1), S0), put(tensor([[5]]), S0)
    return whole(gradient(lambda x: x.sum(keepdim=True), x, cotangent))


@fault(
    "gather_along/2/f32:4x6:S0/i64:9x6:S0/axis=0/grad=S0", "float32[2, 1] 1 0", "float32[2, 1] 3 3"
)
def gather_along_backward():
    at, cotangent = put(indices([[0], [1], [0]]), S0), put(tensor([[1], [3], [2]]), S0)
    x = put(grid(2, 1), S0)
    return whole(gradient(lambda x: x.take_along_axis(at, 0, broadcast=False), x, cotangent))


@fault(
    "cross_entropy/2/f32:4x6:S1/i64:4:B/reduction=none/ignore=1/grad=S0",
    "float32[2, 2] -1 1 ",
    "float32[2, 2] -1 1 -2 2",
)
def cross_entropy_backward():
    def loss(x):
        return functional.cross_entropy(x, put(indices([0, 0]), B), reduction="none")

    return whole(gradient(loss, put(paddle.zeros([2, 2]), B), put(tensor([2, 4]), S0)))


@fault("gather/2/f32:4x6:S1/i64:3x3:B/axis=0", "2 3 4 5", "float32[1, 1, 4] 4 5 6 7")
def indexing_ignores_layout():
    return whole(put(grid(2, 4), S1)[put(indices([[1]]), B)])


@fault("squeeze/2/f32:4x6:S0/grad=B", "[[1, 2], [1, 2], [1, 2]]", "[[2, 2], [2, 2], [2, 2]]")
def view_backward():
    views = {paddle.flatten: [8], paddle.squeeze: [4, 2], lambda x: x.unsqueeze(0): [1, 4, 2]}
    found = [gradient(f, put(grid(4, 2), S0), put(grid(*shape), B)) for f, shape in views.items()]
    return [list(local(each).shape) for each in found]


@fault("embedding/3/f32:6x9:S1/i64:9:B/grad=B", "float32[1, 1] 1", "float32[1, 2] 1 1")
def embedding_backward():
    def lookup(table):
        return functional.embedding(put(indices([0]), B), table)

    return local(gradient(lookup, put(grid(1, 4), S1), put(paddle.ones([1, 4]), B)))


@fault(
    "update_slice/2/f32:4x6:S0/f32:2x6:S0/axis=0/start=1/grad=B",
    "float32[0, 2]",
    "float32[1, 2] 1 1",
)
def update_slice_backward():
    x = put(grid(4, 2), S0)
    x.stop_gradient = False

    def write(update):
        return paddle.slice_scatter(x, update, [0], [1], [3], [1])

    return local(gradient(write, put(grid(2, 2), S0), put(paddle.ones([4, 2]), B)))


@fault("reshape/2/f32:2x1x3:Pmax/shape=2x-1/grad=B/data=inf", "float32[1] 0", "float32[1] -1")
def gradient_as_summands():
    x, cotangent = parts([[1], [2]], PMAX), put(tensor([[-1]]), B)
    return whole(gradient(lambda x: x.reshape([1, 1]), x, cotangent))


@fault("sum/2x3/f32:12x6:S0,S1/axis=0/grad=S0,S0", "float32[1, 4] 0 ", "float32[1, 4] 0 1 2 3", 4)
def nested_cotangent():
    return whole(gradient(lambda x: x.sum(0), put(grid(1, 4), B, B), put(grid(4), S0, S0)))


@fault(
    "sum/2/f32:12x4x6:S0/axis=0/+layer_norm/f32:6:S0/grad=P",
    "0.8165 -0.4082 -0.4082",
    "float32[1, 3] 0.2041 -0.4082 0.2041",
)
def layer_norm_backward():
    x, cotangent = parts([[[-1, 0, 0]], [[0, 0, 1]]], P), put(tensor([[1, 0, 0]]), B)
    return whole(gradient(lambda x: functional.layer_norm(x, 3), x, cotangent))


@fault(
    "gather/2x3/i32:4x0:S0,S0/i32:0:P,P/axis=1/data=one-index", "float32[14, 0]", "float32[4, 0]", 6
)
def empty_nested_gather():
    return local(paddle.gather(put(grid(4, 0), S0, S0), put(indices([]), B, B), axis=1))


@fault("div/2/f32:4x6:B/f32:4x6:B/grad=P", "float32[1] -3 | float32[1] 0", "float32[1] -3")
def div_backward():
    dividend, cotangent = put(tensor([4]), B), parts([[1], [2]], P)
    return whole(gradient(lambda y: dividend / y, put(tensor([2]), B), cotangent))


@fault("conv2d/2/f32:4x6x4x6:S2/f32:6x6x3x3:B", "[1, 1, 3, 1] 0 0 2", "float32[1, 1, 3, 1] 1 2 3")
def conv_spatial():
    return whole(functional.conv2d(put(grid(1, 1, 4, 1), Shard(2)), put(grid(1, 1, 2, 1), B)))


# Wrong on one device too.


@fault(
    "cross_entropy/3/f32:7x5:S1/i64:7:B/reduction=none/data=huge", "0 -64", "float32[2] 0 -100", 1
)
def logits_clipped():
    return functional.log_softmax(tensor([0, -100])).numpy()


@fault(
    "cross_entropy/2/f32:8x10:S1/i64:8:B/reduction=mean/data=ignored",
    "0.3466",
    "float32[] 0.6931",
    1,
)
def mean_counts_ignored():
    return functional.cross_entropy(paddle.zeros([2, 2]), indices([0, -100])).numpy()


@fault(
    "nll/1x2/f64:2x2:S1,Pmax/i64:2:S0,S0/reduction=mean/ignore=1/grad=B,P/data=rank0-ignored",
    "float32[] 0",
    "float32[] nan",
    1,
)
def mean_of_no_targets():
    return functional.nll_loss(paddle.zeros([1, 2]), indices([1]), ignore_index=1).numpy()


@fault("relu/3/f32:5x7:S0/data=nan", "float32[1] 0", "float32[1] nan", 1)
def relu_of_nan():
    return functional.relu(tensor([np.nan])).numpy()


@fault("argmax/3/f32:5x7:S0/axis=0/data=nan", "int64[] 0", "int64[] 1", 1)
def argmax_of_nan():
    return tensor([1, np.nan]).argmax().numpy()


@fault("matmul/2/i32:4x4:S0/i32:4x5:B", "16777216", "[[16777217, 0], [0, 0]]", 1)
def integer_matmul():
    a = tensor([[2**24 + 1, 0], [0, 0]], "int32")
    return (a @ tensor(np.eye(2), "int32")).tolist()


@fault(
    "embedding/2/f32:1x2:P/i32:3x4:P/+cast/to=S2/grad=S0/data=index-negative",
    "[1, 2]",
    "refused",
    1,
)
def embedding_minus_one():
    return functional.embedding(indices([-1]), grid(2, 2)).shape


@fault("layer_norm/2/f64:4x4:S0", "0.9995003746641", f"{1.001**-0.5:.13f}", 1)
def argument_in_f32():
    normal = functional.layer_norm(tensor([[-1, 1]], "float64"), 2, epsilon=0.001)
    return f"{normal[0, 1].item():.13f}"


# Errors, hangs and crashes.


@fault("cast/4/f32:3x1:S0/to=B", SEGFAULT, "float32[3] 0 1 2", 4)
def empty_shard_cast():
    return whole(put(grid(3), S0))


@fault("cast/2/f32:0x3:B/to=B", SEGFAULT, "float32[0, 3]")
def empty_cast():
    return whole(put(grid(0, 3), B))


@fault("cast/2/f32:12x24:B/to=B/mesh=2@2-3", SEGFAULT, "[2]")
def other_mesh():
    x = distributed.shard_tensor(grid(2), ProcessMesh([0]), [B])
    return list(distributed.reshard(x, ProcessMesh([1]), [B]).shape)


@fault("train/mixed-parallel/parallel=pp", SEGFAULT, "[2]")
def op_off_mesh():
    x = distributed.shard_tensor(grid(2), ProcessMesh([0]), [B])
    return list(functional.relu(x).shape)


@fault("cast/2x2/f32:7:S0,S0/to=B,B", ABORT, "float32[6] 0 1 2 3 4 5", 4)
def uneven_nested_split():
    return whole(put(grid(6), S0, S0))


@fault("cast/2/i16:4x6:P/to=B", "died with code 255", "int16[1] 3")
def i16_collective():
    return whole(parts([[1], [2]], P, dtype="int16"))


@fault("cast/2/f16:5x7:B/to=P", 'function "Full" is not implemented', "refused")
def half_summands():
    return cast(put(tensor([1], "float16"), B), P).placements


@fault("cast/3/f32:1x2:B/to=S0", "'start' is 2, 'end' is 1", "[1]", 3)
def too_few_to_split():
    return list(cast(put(grid(1), B), S0).shape)


@fault(
    "cast/2/f32:5x7:S0/to=S1", "The 'shape' in ReshapeOp is invalid", "float32[2, 3] 0 1 2 3 4 5"
)
def uneven_all_to_all():
    return whole(cast(put(grid(2, 3), S0), S1))


@fault("cast/2x2/f32:7:B,P/to=S0,S0", "is not divisible by nranks", "float32[5] 0 1 2 3 4", 4)
def uneven_nested_scatter():
    return whole(cast(put(grid(5), B, P), S0, S0))


@fault("relu/4/f32:3x2:S0", "Tensor holds no memory", "[1, 2]")
def empty_shard_op():
    return list(functional.relu(put(grid(1, 2), S0)).shape)


@fault("gather/2/f32:1x2:S0/i64:3:P/axis=0", "no answer", "[3, 2]", seconds=5)
def empty_shard_skips():
    return list(paddle.gather(put(grid(1, 2), S0), put(indices([0] * 3), P), axis=0).shape)


@fault("reshape/2x2/f32:3x2:S1,S1/shape=6", "The 'shape' in ReshapeOp is invalid", "[6]", 4)
def empty_shard_shapes():
    return list(put(grid(3, 2), S1, S1).reshape([6]).shape)


@fault("max/4/f32:3x2:S0/axis=0", "Cannot perform reduction along an axis", "[2]")
def empty_shard_extreme():
    return list(put(grid(1, 2), S0).max(0).shape)


@fault("log_softmax/2/f64:0x3:Pmin/axis=-1/grad=S0", "None", "[0, 3]")
def no_gradient():
    found = gradient(functional.log_softmax, put(grid(0, 3), B), put(grid(0, 3), B))
    return None if found is None else list(found.shape)


@fault("reshape/2/f32:0x3:B/shape=3x0", "The total size are not matched", "[3, 0]")
def empty_reshape():
    return list(put(grid(0, 3), B).reshape([3, 0]).shape)


@fault("reshape/2/f32:0x3:S1/shape=0", "died of signal 8", "[0]")
def empty_reshape_divides():
    return list(put(grid(0, 3), S1).reshape([0]).shape)


@fault("flatten/3/f16:0d:Pavg/grad=B", "Start_axis or Stop_axis", "float32[1] 1")
def flatten_scalar():
    return whole(put(tensor(1), B).flatten())


@fault("argmax/2x2/i32:3x5:S1,S0/+cast/to=B,B/data=strided", "The input dist_attr", "int64[] 3", 4)
def argmax_layout():
    return whole(put(grid(2, 2), S1, S0).argmax())


@fault("embedding/2/f32:4x6:S1/i64:9:S0", "sharded by same mesh dimension", "float32[2, 2] 2 3 0 1")
def embedding_shared_axis():
    return whole(functional.embedding(put(indices([1, 0]), S0), put(grid(2, 2), S1)))


@fault("embedding/2/f32:4x6:S1/i64:9:P/grad=P", "but got 5", "float32[2, 2] 0 0 1 1")
def embedding_partial_indices():
    def lookup(table):
        return functional.embedding(parts([[5], [-4]], P, dtype="int64"), table)

    return whole(gradient(lookup, put(grid(2, 2), S1), put(paddle.ones([1, 2]), S1)))


@fault("embedding/2/f32:4x6:S0/i32:3x4:P/grad=S0", "both shard and partial", "[4, 2]")
def shard_and_partial():
    def lookup(table):
        return functional.embedding(put(indices([[0, 1], [2, 3]]), P), table)

    return list(gradient(lookup, put(grid(4, 2), S0), put(grid(2, 2, 2), S0)).shape)


@fault("matmul/2/f32:4x6:S0/f32:6x5:S0/grad=P", "matmul grad infer spmd", "float32[2, 2] 1 5 1 5")
def matmul_backward_check():
    b = put(grid(2, 2), B)
    b.stop_gradient = False
    return whole(gradient(lambda a: a @ b, put(grid(2, 2), S0), put(paddle.ones([2, 2]), B)))


@fault("matmul/2/f32:4x6:S0/f32:6:B/grad=P", "When trans_y is True", "float32[2, 2] 0 1 0 1")
def matmul_backward_vector():
    b, cotangent = put(grid(2), B), put(paddle.ones([2]), B)
    return whole(gradient(lambda a: a @ b, put(grid(2, 2), B), cotangent))


@fault(
    "concat/3/f32:7:Pmax/f32:7:B/f32:2:P/axis=-1/grad=B/data=inf",
    "align_axis is empty",
    "float32[2] 0 1",
)
def concat_backward_vector():
    y, cotangent = put(grid(2), B), put(grid(4), B)
    return whole(gradient(lambda x: paddle.concat([x, y]), put(grid(2), B), cotangent))


@fault("nll/2x2/f32:8x10:P,S1/i64:8:B,B/reduction=sum/ignore=1", "died of signal", "float32[] 0", 1)
def nll_overflow():
    x, targets = paddle.zeros([100_000, 2]), indices([1] * 100_000)
    return functional.nll_loss(x, targets, ignore_index=1, reduction="sum").numpy()


@fault(
    "cross_entropy/3/f32:7x5:S0/i64:7:S0/reduction=sum/smoothing=0.1/data=ignored",
    "Illegal index value",
    "float32[] 0.6931",
    1,
)
def smoothing_ignored():
    x, targets = paddle.zeros([2, 2]), indices([0, -100])
    assert functional.cross_entropy(x, targets, reduction="sum").item() > 0
    return functional.cross_entropy(x, targets, reduction="sum", label_smoothing=0.1).numpy()


def normalised(x, *scale_and_bias):
    return functional.batch_norm(
        x, paddle.zeros([2]), paddle.ones([2]), *scale_and_bias, training=True
    )


@fault(
    "batch_norm/2/f32:4x6:S1/f32:6:B/f32:6:B",
    "the shape of scale must equal",
    "float32[2, 2] -1 -1 1 1",
)
def batch_norm_channels():
    return whole(
        normalised(put(grid(2, 2), S1), put(paddle.ones([2]), B), put(paddle.zeros([2]), B))
    )


@fault("batch_norm/2/f32:4x6:S1/grad=S0", SEGFAULT, "float32[2, 2] 0 0 0 0")
def batch_norm_backward():
    return whole(gradient(normalised, put(grid(2, 2), S1), put(paddle.zeros([2, 2]), S1)))


@fault("cumsum/2/f32:4x6:B/axis=-1", ABORT, "float32[2, 2] 0 1 2 5")
def cumsum_negative_axis():
    return whole(paddle.cumsum(put(grid(2, 2), B), -1))


@fault(
    "conv2d/2/f32:4x6x4x6:S0/f32:6x6x3x3:S0/f32:6:P/padding=1/grad=P",
    "The end row index is out of bound",
    "float32[2, 1, 1, 1] 1 1",
)
def conv_backward():
    x, cotangent = put(grid(2, 1, 1, 1), S0), put(paddle.ones([2, 2, 1, 1]), B)
    weight = put(grid(2, 1, 1, 1), S0)
    return whole(gradient(lambda weight: functional.conv2d(x, weight), weight, cotangent))


@fault("div/1x2/f32:0x3:P,P/f32:3:P,P/grad=B,S1", "Unable to fill empty grad inputs", "[3]")
def empty_backward():
    x, cotangent = put(grid(0, 3), P), put(grid(0, 3), S1)
    x.stop_gradient = False
    return list(gradient(lambda y: x / y, put(paddle.ones([3]), P), cotangent).shape)


if __name__ == "__main__":
    FAULTS.main(join)
