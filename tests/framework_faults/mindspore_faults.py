"""One program of MindSpore alone for each cause of a failure: `python mindspore_faults.py [NAME]`.

MindSpore listens on every interface, so run it in a network namespace of its own.
"""

import ctypes
import os
import zlib

os.environ.setdefault("GLOG_v", "3")

import mindspore
import numpy as np
from alone import Faults
from mindspore import Tensor, ops
from mindspore.communication import get_rank, init
from mindspore.mint import distributed

FAULTS = Faults()


def join(rank, size, folder):
    """With the variables that msrun sets, and a scheduler that ends with rank 0."""
    port = str(10000 + zlib.crc32(folder.encode()) % 20000)
    os.environ.update(MS_WORKER_NUM=str(size), MS_SCHED_HOST="127.0.0.1", MS_SCHED_PORT=port)
    mindspore.set_device("CPU")
    scheduler = rank == 0 and os.fork() == 0
    os.environ.update(MS_ROLE="MS_SCHED" if scheduler else "MS_WORKER")
    if scheduler:
        ctypes.CDLL(None).prctl(1, 9)
        init()
        ctypes.CDLL(None).pause()
    os.environ.update(MS_NODE_ID=str(rank))
    init()


@FAULTS.add(
    "all_gather/3/i64:3x3x2x3:S0/groups=0,1,2",
    got="int64[2] 0 1",
    right="int64[2] 4.295e+09 4.295e+09",
    processes=2,
    mode="ops",
)
def cut_to_32_bits():
    return ops.AllGather()(Tensor(np.array([2**32 + get_rank()]))).asnumpy()


@FAULTS.add(
    "broadcast/3/i16:3x2x3:S0/groups=0,1,2/root=0",
    got="int32[1] 7",
    right="int16[1] 7",
    processes=2,
    mode="ops",
)
def broadcast_changes_dtype():
    return ops.Broadcast(0)((Tensor(np.array([7 + get_rank()], np.int16)),))[0].asnumpy()


@FAULTS.add(
    "send/2/f32:2x3:S0/groups=0,1/root=0/peer=1",
    got="The group hccl_world_group",
    right="float32[1] 7",
    processes=2,
)
def send_asks_for_hccl():
    x = Tensor(np.array([7 + get_rank()], np.float32))
    distributed.recv(x, 0) if get_rank() else distributed.send(x, 1)
    return x.asnumpy()


@FAULTS.add(
    "all_reduce/3/f32:3x0:S0/groups=0,1,2/by=sum",
    got="AllReduce failed",
    right="float32[0]",
    processes=2,
)
def empty_buffer():
    distributed.all_reduce(x := Tensor(np.zeros(0, np.float32)))
    return x.asnumpy()


@FAULTS.add(
    "all_reduce/3/f64:3x2x3:S0/groups=0,1,2/by=sum",
    got="AllReduce failed",
    right="float64[1] 2",
    processes=2,
)
def dtype_fails():
    distributed.all_reduce(x := Tensor(np.ones(1)))
    return x.asnumpy()


if __name__ == "__main__":
    FAULTS.main(join)
