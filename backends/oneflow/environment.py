"""The environment variables from which `import oneflow` learns its world and its rank."""

import os
import resource

from sbpcheck.backends.meeting import LOOPBACK, agreed_port, await_listener
from sbpcheck.backends.protocol import World

_DEFAULTS = {
    "OMP_NUM_THREADS": "1",
    "ONEFLOW_VM_COMPUTE_ON_WORKER_THREAD": "0",  # Or the scheduler spins while a worker waits.
    "GLOG_symbolize_stacktrace": "0",  # An abort would search a library of 1.7 GB for names.
    "GLOG_minloglevel": "3",  # Only why it aborts, which is then among a rank's last words.
}


def prepare_import(world: World) -> None:
    """After this, `import oneflow` joins `world`, which must be on one host."""
    (rank,), port = world.ranks, agreed_port(world)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for name, value in _DEFAULTS.items():
        os.environ.setdefault(name, value)
    os.environ.update(
        MASTER_ADDR=LOOPBACK,
        MASTER_PORT=str(port),
        WORLD_SIZE=str(world.size),
        RANK=str(rank),
        LOCAL_RANK=str(rank),
    )
    for scheme in ("http", "https", "grpc"):  # Its gRPC would go to a proxy even for loopback.
        os.environ.pop(f"{scheme}_proxy", None)
    if rank:
        await_listener(port)
