"""One small program of OneFlow alone for each cause of a failure in its expectations.

OneFlow listens on every interface, so run this in a network of its own:

    cd tests/framework_faults
    unshare -rn sh -c 'ip link set lo up; python oneflow_faults.py nested-reshape'
"""

import os
import resource
import socket
import struct
import tempfile
import time
from pathlib import Path

import numpy as np
from alone import Faults

FAULTS = Faults()
ONE, TWO, SQUARE = [0], [0, 1], [[0, 1], [2, 3]]
PORT = 29500
GRAPHS = []  # One that is freed while it runs may deadlock.
flow = functional = B = P = S0 = S1 = None  # until `join`: importing OneFlow joins a world


def join(rank, size, folder):
    global flow, functional, B, P, S0, S1
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.dup2(2, 1)  # A graph that fails says so on stdout, where the answers go.
    place = {"MASTER_PORT": PORT, "WORLD_SIZE": size, "RANK": rank, "LOCAL_RANK": rank}
    os.environ.update({name: str(value) for name, value in place.items()})
    os.environ.update(MASTER_ADDR="127.0.0.1", GLOG_minloglevel="3", GLOG_symbolize_stacktrace="0")
    while rank and not listens():  # OneFlow would sleep for 10 s if it came too early.
        time.sleep(0.05)
    import oneflow as flow

    functional, B, P = flow.nn.functional, flow.sbp.broadcast, flow.sbp.partial_sum
    S0, S1 = flow.sbp.split(0), flow.sbp.split(1)


def listens():
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", PORT)) == 0


def grid(*shape):
    return np.arange(np.prod(shape), dtype="f").reshape(shape)


def put(value, ranks, *sbp, dtype="f"):
    """The global tensor of this value."""
    whole = flow.tensor(np.array(value, dtype)).to_global(
        flow.placement("cpu", ranks), [B] * len(sbp)
    )
    return whole.to_global(sbp=sbp)


def summands(*values, dtype="f"):
    """The partial sum of one value on each rank."""
    own = flow.tensor(np.array(values[flow.env.get_rank()], dtype))
    return own.to_global(flow.placement.all("cpu"), P)


def in_graph(function, *arguments, parameter=None):
    """`function(*arguments)` as a graph. With a parameter, a step of SGD on the loss it returns."""

    class Graph(flow.nn.Graph):
        def __init__(self):
            super().__init__()
            if parameter is not None:
                self.held = flow.nn.ParameterList([parameter])
                self.add_optimizer(flow.optim.SGD([parameter], lr=1))

        def build(self, *lazy):
            if parameter is None:
                return function(*lazy)
            loss = function(self.held[0], *lazy)
            loss.backward()
            return loss

    GRAPHS.append(Graph())
    return GRAPHS[-1](*arguments).numpy()


def trained(loss, start):
    """A parameter after one step of SGD in a graph."""
    parameter = flow.nn.Parameter(start)
    in_graph(loss, parameter=parameter)
    return parameter.numpy()


def first_batch(ranks, sbp, samples, batch):
    """This rank's shard, from one sequence of the tokens 0 to 8, in samples of two tokens."""
    with tempfile.TemporaryDirectory() as folder:
        index = struct.pack("<9sQBQQi3q", b"MMIDIDX", 1, 4, 1, 2, 9, 0, 0, 1)
        Path(folder, "tokens.idx").write_bytes(index)
        np.arange(9, dtype="<i4").tofile(Path(folder, "tokens.bin"))
        where = {"placement": flow.placement("cpu", ranks), "sbp": sbp}
        reader = flow.nn.GPTIndexedBinDataReader(
            f"{folder}/tokens", 1, samples, batch, shuffle=False, **where
        )
        return reader().to_local().numpy()


# Wrong results.


@FAULTS.add("cast/2/i32:5x7:P/to=S0", got="[0, 0, 0]", right="[1, 1, 1]", processes=2)
def integer_add():
    x = summands([2**30 + 1] * 3, [-(2**30)] * 3, dtype="i")
    return x.to_global(sbp=S0).numpy().tolist()


@FAULTS.add("matmul/2/i64:4x4:S0/i64:4x5:B", got="16777216", right="16777217")
def integer_matmul():
    return flow.matmul(flow.tensor([[2**24 + 1]]), flow.tensor([[1]])).item()


@FAULTS.add(
    "gather_along/2/f32:4x2:S0/i64:2x2:S0/axis=1",
    got="1 0 4 5",
    right="float32[2, 2] 1 0 2 3",
    processes=2,
)
def short_index():
    return flow.gather(
        put(grid(4, 2), TWO, S0), 1, put([[1, 0], [0, 1]], TWO, S0, dtype="l")
    ).numpy()


@FAULTS.add("norm/2/f32:4x6:S0", got="float32[] 7", right="float32[] 5", processes=2)
def norm_of_shards():
    return flow.linalg.vector_norm(put([3, 4], TWO, S0)).numpy()


@FAULTS.add("astype/2/f32:4x6:P/dtype=i32", got="int32[2] 0 0", right="int32[2] 1 1", processes=2)
def astype_of_summands():
    return summands([0.5, 0.5], [0.5, 0.5]).to(flow.int32).numpy()


@FAULTS.add(
    "mul/4/f32:5x4:B/f32:5x4:P/inplace=1",
    got="float32[1] 2 | float32[1] 4",
    right="float32[1] 6",
    processes=2,
)
def mul_in_place_by_summand():
    return put([2], TWO, B).mul_(summands([1], [2])).to_local().numpy()


@FAULTS.add(
    "batch_norm/2/f32:4x6:S0/f32:6:P/f32:6:B",
    got="-1 1 -1 1",
    right="float32[4, 1] -1.342 -0.4472 0.4472 1.342",
    processes=2,
)
def batch_norm_local_statistics():
    x, weight, bias = put(grid(4, 1), TWO, S0), put([1], TWO, B), put([0], TWO, B)
    return functional.batch_norm(x, None, None, weight, bias, training=True).numpy()


@FAULTS.add("layer_norm/2/f32:4x6:B/f32:6:B", got="-1 1", right="float32[1, 2] -3 3")
def layer_norm_weight_alone():
    return functional.layer_norm(flow.tensor([[0.0, 9.0]]), (2,), flow.tensor([3.0, 3.0])).numpy()


@FAULTS.add("log_softmax/2/f32:4x6:B/axis=0", got="off by 3e-06", right="off by 0e+00")
def inexact_log_softmax():
    x = np.random.RandomState(0).randn(100, 6).astype("f")
    exact = x - np.log(np.exp(x.astype("d")).sum(1, keepdims=True))
    error = abs(functional.log_softmax(flow.tensor(x), 1).numpy() - exact).max()
    return f"off by {np.floor(error * 1e6) / 1e6:.0e}"  # numpy's own f32 is off by less than 1e-6


@FAULTS.add(
    "gelu/2x2/f64:4x8:P,B/approximate=tanh/grad=S1,S1/data=transposed",
    got="0.84119199",
    right="0.8411919906083",
)
def inexact_gelu():
    return f"{functional.gelu(flow.ones(1, dtype=flow.float64), approximate='tanh').item():.13f}"


@FAULTS.add("max/3/f32:5x7:S0/axis=0/data=nan", got="float32[] 2", right="float32[] nan")
def nan_dropped():
    return flow.amax(flow.tensor([np.nan, 1, 2]), 0).numpy()


@FAULTS.add(
    "mean/1/f64:0x3:S1/axis=0,-1/+cast/to=B/data=transposed",
    got="float32[] 0",
    right="float32[] nan",
)
def mean_of_nothing():
    return flow.mean(flow.ones(0, 3)).numpy()


@FAULTS.add("sum/2/f32:12x6:S0/+all/keepdims=1", got="float32[] 3", right="bool[] 1")
def all_of_scalar():
    return flow.all(flow.tensor(3.0), [], True).numpy()


@FAULTS.add("flatten/2/i8:0d:P/data=transposed", got="float32[] 3", right="float32[1] 3")
def flatten_scalar():
    return flow.flatten(flow.tensor(3.0)).numpy()


@FAULTS.add(
    "cast/2/f32:5x7:P/to=B/grad=B",
    got="float32[2] 3 3",
    right="float32[2] 2 2",
    processes=2,
    mode="graph",
)
def graph_partial_parameter():
    return trained(lambda w: w.to_global(sbp=B).sum(), summands([1, 1], [2, 2]))


@FAULTS.add(
    "data/gpt-loader/layout=B",
    got="int64[1, 2] 0 1 | int64[1, 2] 1 2",
    right="int64[1, 2] 0 1",
    processes=2,
)
def reader_ignores_sbp():
    return first_batch(TWO, B, samples=2, batch=1)


@FAULTS.add(
    "data/gpt-loader/mesh=3",
    got="int64[2, 2] 0 1 1 2 | int64[1, 2] 1 2",
    right="int64[2, 2] 0 1 1 2 | int64[1, 2] 2 3",
    processes=2,
)
def reader_uneven_batch():
    return first_batch(TWO, S0, samples=6, batch=3)


# Errors, hangs and crashes.


@FAULTS.add(
    "reshape/2x2/f32:4x6:S0,S1/shape=6x4",
    got="died of signal 6",
    right="float32[6, 4] 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15",
    processes=4,
)
def nested_reshape():
    return put(grid(4, 6), SQUARE, S0, S1).reshape(6, 4).numpy()


@FAULTS.add(
    "reshape/2x2/f32:8x8:S0,S0/shape=2x32",
    got="Expected size at split axis (0)",
    right="float32[2, 2] 0 1 2 3",
    processes=4,
)
def result_split_too_finely():
    return put(grid(4), SQUARE, S0, S0).reshape(2, 2).numpy()


@FAULTS.add("cast/2/f16:5x7:S0/to=B", got="died of signal 6", right="float16[3] 0 1 2", processes=2)
def half_transfer():
    return put(grid(3), TWO, S0).to(flow.float16).to_global(sbp=B).to_local().numpy()


@FAULTS.add("relu/2/f16:4x4:P", got="died of signal 6", right="float16[1] 3", processes=2)
def half_reduction():
    return summands([1], [2], dtype="e").to_global(sbp=B).to_local().numpy()


@FAULTS.add("randint/2/low=5/high=5/out=i64:4:S0", got="died of signal 6", right="refused")
def randint_bad_range():
    return flow.randint(5, 5, (4,)).numpy()


@FAULTS.add(
    "randint/1@2/low=0/high=10/out=bf16:25x31:B", got="no answer", right="refused", processes=2
)
def refusal_on_some_ranks():
    second = flow.placement("cpu", [1])
    return flow.randint(0, 10, (4,), dtype=flow.bfloat16, placement=second, sbp=B).numpy()


@FAULTS.add("batch_norm/2/f32:4x6:B", got="Only local tensors have", right="float32[2, 1] -1 1")
def batch_norm_without_weight():
    return functional.batch_norm(put(grid(2, 1), ONE, B), None, None, training=True).numpy()


@FAULTS.add("slice/2/f32:4x6:B/axis=0/start=-1/size=1", got="(-1 vs 0)", right="float32[1] 3")
def narrow_from_the_end():
    return put(grid(4), ONE, B).narrow(0, -1, 1).numpy()


@FAULTS.add("matmul/2/f64:7:S0/f64:7:B/+cast/to=B", got="(1 vs 2)", right="float32[] 3")
def matmul_of_vectors():
    return flow.matmul(flow.ones(3), flow.ones(3)).numpy()


@FAULTS.add("sum/2/f32:12x6:S0/+argmax", got="bad_alloc", right="int64[] 0")
def argmax_of_scalar():
    return flow.argmax(flow.tensor(3.0)).numpy()


@FAULTS.add("sum/2/f32:12x6:S0/+transpose", got="died of signal 6", right="float32[] 3")
def permute_scalar():
    return flow.permute(put(3, ONE, B), ()).numpy()


@FAULTS.add(
    "cross_entropy/1x2/f16:7:S0,S0/i64:0d:B,P/reduction=mean/ignore=1/data=first-shard",
    got="died of signal 6",
    right="float32[] 0.6931",
)
def cross_entropy_of_one_sample():
    return functional.cross_entropy(flow.zeros(2), flow.tensor(1)).numpy()


@FAULTS.add(
    "div/1x2/f32:0x3:P,P/f32:3:P,P/grad=B,S1", got="died of signal 6", right="float32[3] 0 0 0"
)
def div_gradient_of_nothing():
    divisor = flow.ones(3, requires_grad=True)
    (flow.ones(0, 3) / divisor).backward(flow.ones(0, 3))
    return divisor.grad.numpy()


@FAULTS.add(
    "cast/2/f32:5x7:S0/to=B/grad=B",
    got="died of signal 6",
    right="float32[4] -1 0 1 2",
    processes=2,
    mode="graph",
)
def graph_split_parameter():
    return trained(lambda w: w.to_global(sbp=B).sum(), put(grid(4), TWO, S0))


@FAULTS.add(
    "cast/1x2/f32:5x7:B,P/to=B,B/grad=B,B",
    got="can't find available sbp",
    right="float32[2] -1 0",
    processes=2,
    mode="graph",
)
def graph_partial_parameter_on_two_axes():
    return trained(lambda w: w.to_global(sbp=[B, B]).sum(), put(grid(2), [TWO], B, P))


@FAULTS.add(
    "cast/2x2/f32:5x7:S0,P/to=B,B",
    got="died of signal 6",
    right="float32[3] 0 1 2",
    processes=4,
    mode="graph",
)
def graph_uneven_cast():
    return in_graph(lambda x: x.to_global(sbp=[B, B]), put(grid(3), SQUARE, S0, P))


@FAULTS.add(
    "cast/2x2/f32:5x7:S0,B/to=B,P",
    got="((1,) vs (2,))",
    right="float32[3] 0 1 2",
    processes=4,
    mode="graph",
)
def graph_uneven_plan():
    return in_graph(lambda x: x.to_global(sbp=[B, P]), put(grid(3), SQUARE, S0, B))


@FAULTS.add(
    "cast/1x2/f32:5x7:S0,S0/to=S1,P/grad=S1,P",
    got="<No error message>",
    right="float32[2, 2] 0 1 2 3",
    processes=2,
    mode="graph",
)
def graph_unit_axis():
    return in_graph(lambda x: x.to_global(sbp=[S1, P]), put(grid(2, 2), [TWO], S0, S0))


@FAULTS.add(
    "cast/1/f64:0x3:B/to=B/data=extremes",
    got="died of signal 6",
    right="float32[0, 3]",
    mode="graph",
)
def graph_of_no_rows():
    return in_graph(lambda x: x + 1, put(grid(0, 3), ONE, B))


@FAULTS.add(
    "train/zero/ranks=3/half=0/steps=2/accumulate=2/optimizer=adam/via=native",
    got="(1,1,2,2)",
    right="float32[1] -1",
)
def graph_scaled_accumulation():
    weight = flow.nn.Parameter(put([0], ONE, B))

    class Graph(flow.nn.Graph):
        def __init__(self):
            super().__init__()
            self.held = flow.nn.ParameterList([weight])
            self.add_optimizer(flow.optim.SGD([weight], lr=1))
            self.config.set_gradient_accumulation_steps(2)
            self.set_grad_scaler(flow.amp.StaticGradScaler(200))

        def build(self, x):
            loss = (self.held[0] * x).sum()
            loss.backward()
            return loss

    GRAPHS.append(Graph())
    GRAPHS[-1](put([1, 1], ONE, B))
    return weight.numpy()


@FAULTS.add("data/gpt-loader/samples=50/batch=2", got="died of signal 6", right="int64[1, 2] 0 1")
def reader_last_epoch():
    return first_batch(ONE, S0, samples=16, batch=1)


if __name__ == "__main__":
    FAULTS.main(join)
