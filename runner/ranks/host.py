"""The host process. It imports the framework once, so that starting a rank costs only a fork."""

import contextlib
import gc
import os
import select
import shutil
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

import msgspec

from sbpcheck.backends import Backend, Conventions, World
from sbpcheck.backends.registry import CannotRunError, load
from sbpcheck.oracle import InputError
from sbpcheck.oracle.dtypes import parse_dtype
from sbpcheck.ranks import worker
from sbpcheck.ranks.barrier import Barrier
from sbpcheck.ranks.channel import Channel
from sbpcheck.ranks.messages import Fork, Loaded, NotLoaded, Stopped


def main(name: str, descriptor: str, folder: str) -> None:
    """Serve the runner. When it goes, however it goes, so do the workers and the folder."""
    runner = Channel(socket.socket(fileno=int(descriptor)))
    runner.socket.set_inheritable(False)
    workers: list[int] = []
    try:
        with contextlib.suppress(ConnectionError):
            _serve(name, runner, folder, workers)
    except BaseException:
        traceback.print_exc()
    finally:
        _stop(workers)
        _vanish(folder)


def _vanish(folder: str) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)  # This process, and any that the workers started.


@contextlib.contextmanager
def _watching(runner: Channel, folder: str) -> Iterator[None]:
    """Vanish if the runner goes meanwhile. The thread that watches ends before any fork."""

    def watch() -> None:
        if runner.socket in select.select([runner.socket, over], [], [])[0]:
            _vanish(folder)

    over, signal_over = socket.socketpair()
    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        signal_over.send(b".")
        watcher.join()
        over.close()
        signal_over.close()


def _serve(name: str, runner: Channel, folder: str, workers: list[int]) -> None:
    try:
        with _watching(runner, folder):  # An import can take minutes, or hang.
            backend = load(name)
            declared = _declarations(backend)
    except (InputError, CannotRunError) as error:
        runner.send(NotLoaded(str(error), bad_input=isinstance(error, InputError)))
        return
    except (Exception, SystemExit) as error:
        cause = f"{worker.summary(error)} ({worker.location(error)})"
        runner.send(NotLoaded(f"backend {name} fails to load: {cause}; mend that first", False))
        return
    runner.send(declared)
    gc.freeze()  # Or each worker's collector would walk, and so copy, all of the framework.

    while True:  # one world after another
        barrier = None
        while isinstance(request := runner.receive(), Fork):
            if request.bfloat16:
                parse_dtype("bf16")
            barrier = barrier or Barrier(request.size // len(request.ranks))
            with runner.receive_socket() as connection:
                if (pid := os.fork()) == 0:
                    runner.socket.close()
                    _become_worker(backend, request, connection, barrier)
            workers.append(pid)
        runner.send(Stopped(_stop(workers)))
        if barrier:
            barrier.close()


def _declarations(backend: Backend[Any]) -> Loaded:
    modes = list(map(str, backend.modes))
    return Loaded(
        name=str(backend.name),
        version=str(backend.version()),
        split_rule=backend.split_rule,
        process_per_rank=bool(backend.process_per_rank),
        devices=list(map(str, backend.devices)),
        modes=modes,
        default_modes=list(map(str, backend.default_modes)) or [modes[0]],
        # Through its encoding, so that a value which is no convention is found out here.
        conventions=msgspec.convert(msgspec.to_builtins(backend.conventions), Conventions),
    )


def _become_worker(
    backend: Backend[Any], fork: Fork, connection: socket.socket, barrier: Barrier
) -> NoReturn:
    code = 1
    try:
        with open(fork.log, "ab") as log:
            os.dup2(log.fileno(), sys.stdout.fileno())
            os.dup2(log.fileno(), sys.stderr.fileno())
        _share_cores(fork.size // len(fork.ranks))
        backend.world = World(fork.size, fork.ranks, fork.device, fork.mode, Path(fork.folder))
        worker.serve(backend, Channel(connection), barrier)
    except SystemExit as request:
        code = request.code if isinstance(request.code, int) else 1
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(code)  # Never return into the host's own loop and clean-up.


def _share_cores(processes: int) -> None:
    """With more processes than cores, keep one that wakes from evicting one that is at work."""
    if sys.platform == "linux" and processes > len(os.sched_getaffinity(0)):
        with contextlib.suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def _stop(workers: list[int]) -> list[int]:
    for pid in workers:
        os.kill(pid, signal.SIGKILL)
    codes = [os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in workers]
    workers.clear()
    return codes
