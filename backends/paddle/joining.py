"""Joining a world, without the waits that would add seconds to every restart of the ranks."""

import contextlib
import ctypes
import os
import resource
import socket

import paddle
from paddle import distributed

from sbpcheck.backends.meeting import LOOPBACK, agreed_port, await_listener
from sbpcheck.backends.protocol import World

_M_PERTURB, _FILLER = -6, 0xAA  # glibc's malloc.h


def join(world: World) -> None:
    (rank,), port = world.ranks, agreed_port(world)
    # Many cases kill a rank, and neither a stack trace nor a core is worth its time.
    paddle.disable_signal_handler()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # Some kernels return memory that nobody wrote. It must not be right by luck now and then.
    ctypes.CDLL(None).mallopt(_M_PERTURB, _FILLER)
    for outer in ("MASTER_ADDR", "MASTER_PORT"):  # A launcher's, which would outrank ours.
        os.environ.pop(outer, None)
    os.environ.update(
        PADDLE_TRAINER_ID=str(rank),
        PADDLE_TRAINERS_NUM=str(world.size),
        PADDLE_MASTER=f"{LOOPBACK}:{port}",
        PADDLE_CURRENT_ENDPOINT=f"{LOOPBACK}:0",  # It must be set, and gloo does not use it.
        PADDLE_DISTRI_BACKEND="gloo",
        GLOO_SOCKET_IFNAME="lo",
    )
    if rank:
        await_listener(port)
    paddle.base.core.create_or_get_global_tcp_store()
    _send_at_once(port)
    if world.size > 1:
        distributed.init_parallel_env()


def _send_at_once(port: int) -> None:
    """The store writes each request in pieces, which Nagle's algorithm holds back for 40 ms."""
    for descriptor in map(int, os.listdir("/dev/fd")):
        with (
            contextlib.suppress(OSError),
            socket.fromfd(descriptor, socket.AF_INET, socket.SOCK_STREAM) as found,
        ):
            if port in (*found.getsockname()[1:2], *found.getpeername()[1:2]):
                found.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
