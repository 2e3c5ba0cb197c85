"""What only a GPU or a second host needs. docs/hardware.md gives the reason for each setting."""

import fcntl
import os
import re
import socket
import struct
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from sbpcheck.backends.dtensor.shared_gpus import keep_gloo_off_the_gpu
from sbpcheck.backends.nvidia import checked_driver
from sbpcheck.backends.protocol import Gpus, Meeting, UnsupportedError, World

# Longer than any `--timeout`, so that the runner, and not the framework, ends a hang.
_NEVER = timedelta(days=30)
_NO_WATCHDOG = {
    "TORCH_NCCL_ASYNC_ERROR_HANDLING": "0",  # torchrun sets it to 1
    "TORCH_NCCL_BLOCKING_WAIT": "0",
    "TORCH_NCCL_ENABLE_MONITORING": "0",
    "TORCH_NCCL_RETHROW_CUDA_ERRORS": "0",
    "TORCH_NCCL_DUMP_ON_TIMEOUT": "0",
}
_DEVICE_ERROR = re.compile(
    "AcceleratorError|DistBackendError|OutOfMemoryError|CUDA error|CUBLAS_STATUS|cuDNN error"
)
_DRAIN_SECONDS = 1.0
LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
_GET_ADDRESS = 0x8915  # Linux's SIOCGIFADDR


def find_gpus() -> Gpus:
    if not torch.backends.cuda.is_built():  # type: ignore[no-untyped-call]
        raise UnsupportedError(
            f"torch {torch.__version__} is built without CUDA; install a build with it"
        )
    driver = checked_driver(f"torch {torch.__version__}", str(torch.version.cuda))
    if not torch.cuda.device_count():
        return Gpus([], {})
    models = [torch.cuda.get_device_name(gpu) for gpu in range(torch.cuda.device_count())]
    nccl: Any = torch.cuda.nccl.version() if dist.is_nccl_available() else ["none"]  # type: ignore[no-untyped-call]
    versions = {"cuda": str(torch.version.cuda), "nccl": ".".join(map(str, nccl)), "driver": driver}
    return Gpus(models, versions)


@contextmanager
def without_cuda() -> Iterator[None]:
    """For torch's op database, which would start CUDA on import, and add samples for it."""
    available, torch.cuda.is_available = torch.cuda.is_available, lambda: False
    try:
        yield
    finally:
        torch.cuda.is_available = available


def gpu_is_spoiled(error: Exception) -> bool:
    """Kernels run late, so one that was launched before a Python error may still fail."""
    if _DEVICE_ERROR.search(f"{type(error).__name__}: {error}"):
        return True
    deadline = time.monotonic() + _DRAIN_SECONDS
    with suppress(RuntimeError):
        while time.monotonic() < deadline:  # `synchronize` would wait for ever on a collective.
            if torch.cuda.current_stream().query():  # type: ignore[no-untyped-call, unused-ignore]
                return False
            time.sleep(0.001)
    return True


def join(world: World) -> list[object]:
    """Make this process a rank of the world. What it returns must be kept alive."""
    nccl = world.device == "cuda" and not world.shares_gpus
    _choose_interface(world.meeting)
    if world.device == "cuda":
        os.environ.update(_NO_WATCHDOG)
        torch.cuda.set_device(world.gpus[0])
        torch.cuda.init()  # type: ignore[no-untyped-call]
        _full_precision()
    else:  # Or torch's own test helpers would start CUDA, to save its random state.
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    # A subgroup does not take the world's timeout, but one of these.
    c10d: Any = dist.distributed_c10d
    c10d.default_pg_timeout = c10d.default_pg_nccl_timeout = _NEVER
    dist.init_process_group(
        "nccl" if nccl else "gloo",
        store=_store(world),
        rank=world.ranks[0],
        world_size=world.size,
        timeout=_NEVER,
    )
    if nccl:  # Its communicator is made on first use: now, and not on the clock of a case.
        dist.all_reduce(torch.zeros(1, device="cuda"))
        torch.cuda.synchronize()
    return keep_gloo_off_the_gpu() if world.shares_gpus else []


@contextmanager
def repeatable_kernels(world: World) -> Iterator[None]:
    """For runs on one device, which must repeat bit for bit. CUDA's atomic sums do not."""
    changes = bool(world.gpus) and not torch.are_deterministic_algorithms_enabled()
    if changes:
        torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        if changes:
            torch.use_deterministic_algorithms(False)


def _full_precision() -> None:
    matmul = torch.backends.cuda.matmul
    matmul.allow_tf32 = False
    torch._C._set_cudnn_allow_tf32(False)  # The op database's import freezes the public switch.
    matmul.allow_fp16_reduced_precision_reduction = False
    matmul.allow_bf16_reduced_precision_reduction = False


def _store(world: World) -> Any:
    if not (meeting := world.meeting):
        return dist.FileStore(str(world.folder / "store"), world.size)  # type: ignore[attr-defined]
    listener = None
    if world.ranks[0] == 0:  # Left to itself, the store would listen on every interface.
        family = socket.AF_INET6 if ":" in meeting.address else socket.AF_INET
        listener = socket.create_server((meeting.address, meeting.port), family=family).detach()
    return dist.TCPStore(  # type: ignore[attr-defined]
        meeting.address,
        meeting.port,
        is_master=listener is not None,
        wait_for_workers=False,
        master_listen_fd=listener,
    )


def _choose_interface(meeting: Meeting | None) -> None:
    """On one host, nothing listens where another can reach. On several, the user may choose."""
    if meeting is None:
        os.environ.update(GLOO_SOCKET_IFNAME=LOOPBACK, NCCL_SOCKET_IFNAME=f"={LOOPBACK}")
    elif name := _interface_of(meeting.own_address):
        os.environ.setdefault("GLOO_SOCKET_IFNAME", name)
        os.environ.setdefault("NCCL_SOCKET_IFNAME", f"={name}")


def _interface_of(address: str) -> str | None:
    """Gloo's own choice is the host's name, which often stands for loopback."""
    with socket.socket() as probe:
        for _, name in socket.if_nameindex():
            with suppress(OSError):  # It has no IPv4 address.
                answer = fcntl.ioctl(probe, _GET_ADDRESS, struct.pack("256s", name.encode()))
                if socket.inet_ntoa(answer[20:24]) == address:
                    return name
    return None
