"""Joining a world as `msrun` has its workers do: through a scheduler, which rank 0 forks."""

import ctypes
import os
import signal
import traceback

import mindspore
from mindspore.communication import init

from sbpcheck.backends.meeting import LOOPBACK, agreed_port
from sbpcheck.backends.protocol import World

_ON_PARENT_DEATH = 1  # Linux's PR_SET_PDEATHSIG


def join(world: World) -> None:
    (rank,), port = world.ranks, agreed_port(world)
    os.environ.update(
        MS_WORKER_NUM=str(world.size), MS_SCHED_HOST=LOOPBACK, MS_SCHED_PORT=str(port)
    )
    # Workers poll the scheduler, by default every 3 to 5 s.
    os.environ.update(MS_RETRY_INTERVAL_LOWER="1", MS_RETRY_INTERVAL_UPPER="1")
    mindspore.set_device("CPU")
    if rank == 0 and os.fork() == 0:
        _schedule()
    os.environ.update(MS_ROLE="MS_WORKER", MS_NODE_ID=str(rank))
    init()


def _schedule() -> None:
    try:
        ctypes.CDLL(None).prctl(_ON_PARENT_DEATH, signal.SIGKILL)
        os.environ["MS_ROLE"] = "MS_SCHED"
        init()
        signal.pause()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)
