"""Importing OneFlow in two halves: its code before the fork, and its world in each rank.

`import oneflow` starts threads and joins a world, and takes a second. Ranks restart after every
crash, so the few statements of its `__init__.py` that join are held back, and run in each rank.
"""

import ast
import ctypes
import importlib.util
import os
import resource
import struct
import sys
from types import CodeType
from typing import Any

from sbpcheck.backends.meeting import LOOPBACK, agreed_port, await_listener
from sbpcheck.backends.protocol import World

_JOINING = (
    "env_util.GetEnv(",
    "NewDefaultSession(",
    "RegisterGILForeignLockHelper(",
    "register_saved_tensors_hook_manager(",
    "RegisterStackGetter(",
    "InitDefaultGlobalTransportTokenScope(",
)
_SETTINGS = {
    "OMP_NUM_THREADS": "1",
    "ONEFLOW_VM_COMPUTE_ON_WORKER_THREAD": "0",  # Or the scheduler spins while a worker waits.
    "GLOG_symbolize_stacktrace": "0",  # An abort would search a library of 1.7 GB for names.
    "GLOG_minloglevel": "3",  # Only why it aborts, which is then among a rank's last words.
}
_IS_FORKED = "_ZN7oneflow12pthread_fork18IsForkedSubProcessEv"


def _import_without_joining() -> tuple[Any, CodeType]:
    """The module, and the code that it has yet to run."""
    spec = importlib.util.find_spec("oneflow")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("No module named 'oneflow'", name="oneflow")
    if "oneflow" in sys.modules:
        raise ImportError("oneflow is already imported, and so has joined a world of its own")
    for name, value in _SETTINGS.items():
        os.environ.setdefault(name, value)
    with open(spec.origin, "rb") as source:
        statements = ast.parse(source.read()).body
    joining = [s for s in statements if any(call in ast.unparse(s) for call in _JOINING)]
    if len(joining) != len(_JOINING):
        raise ImportError("this OneFlow does not start as 0.9.0 does; install oneflow==0.9.0")
    first, second = (
        compile(ast.Module(body, []), spec.origin, "exec")
        for body in ([s for s in statements if s not in joining], joining)
    )
    module = sys.modules["oneflow"] = importlib.util.module_from_spec(spec)
    exec(first, vars(module))
    return module, second


flow, _JOIN = _import_without_joining()


def join(world: World) -> None:
    """Finish the import, as this rank of a world on one host."""
    (rank,), port = world.ranks, agreed_port(world)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.environ.update(
        MASTER_ADDR=LOOPBACK,
        MASTER_PORT=str(port),
        WORLD_SIZE=str(world.size),
        RANK=str(rank),
        LOCAL_RANK=str(rank),
    )
    for scheme in ("http", "https", "grpc"):  # Its gRPC would go to a proxy even for loopback.
        os.environ.pop(f"{scheme}_proxy", None)
    _forget_fork()
    if rank:
        await_listener(port)
    exec(_JOIN, vars(flow))


def _forget_fork() -> None:
    """Clear the flag with which OneFlow notes that it was forked, as a data loader's worker is.

    Such a process has lost its threads, so it runs each op at once, and graphs corrupt it. Here
    the threads are yet to start, and ops must run as they do for users. Nothing exports the flag,
    so it is found in its getter, which is `movzbl offset(%rip), %eax; ret`.
    """
    getter = ctypes.CDLL(flow._oneflow_internal.__file__)[_IS_FORKED]
    address = ctypes.cast(getter, ctypes.c_void_p).value or 0
    load, offset, end = struct.unpack("<3sic", ctypes.string_at(address, 8))
    if (load, end) != (b"\x0f\xb6\x05", b"\xc3"):
        raise RuntimeError(
            "this build of OneFlow cannot be forked; install oneflow==0.9.0 from PyPI"
        )
    ctypes.c_bool.from_address(address + 7 + offset).value = False
