"""The host process. It imports the framework once, so that starting a rank costs only a fork."""

import contextlib
import gc
import os
import select
import shutil
import signal
import socket
import sys
import tempfile
import threading
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

import msgspec

from sbpcheck.backends import Backend, Conventions, UnsupportedError, World
from sbpcheck.backends.registry import CannotRunError, load, prepare
from sbpcheck.oracle import InputError
from sbpcheck.oracle.dtypes import parse_dtype
from sbpcheck.ranks import worker
from sbpcheck.ranks.barrier import Barrier
from sbpcheck.ranks.channel import Channel
from sbpcheck.ranks.logs import last_lines
from sbpcheck.ranks.messages import Ending, Fork, Loaded, NotLoaded, Stopped


def main(name: str, device: str, descriptor: str, folder: str) -> None:
    """Serve the runner. When it goes, however it goes, so do the workers and the folder."""
    runner = Channel(socket.socket(fileno=int(descriptor)))
    runner.socket.set_inheritable(False)
    workers: list[int] = []
    try:
        with contextlib.suppress(ConnectionError):
            _serve(name, device, runner, folder, workers)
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


def _serve(name: str, device: str, runner: Channel, folder: str, workers: list[int]) -> None:
    try:
        prepare(name)
        with _watching(runner, folder):  # An import can take minutes, or hang.
            backend = load(name)
            declared = _declarations(backend)
        declared = _with_gpus(declared, backend, device, runner)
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
        barrier, logs, meeting = None, list[Path](), Path(tempfile.mkdtemp(dir=folder))
        while isinstance(request := runner.receive(), Fork):
            if request.bfloat16:
                parse_dtype("bf16")
            # Workers on several hosts are held in step by the runner.
            barrier = barrier or Barrier(
                1 if request.meeting else request.size // len(request.ranks)
            )
            logs.append(Path(folder, f"{request.ranks[0]}.log"))
            logs[-1].write_bytes(b"")
            with runner.receive_socket() as connection:
                if (pid := os.fork()) == 0:
                    runner.socket.close()
                    _become_worker(backend, request, connection, barrier, meeting, logs[-1])
            workers.append(pid)
        endings = zip(_stop(workers), logs, strict=True)
        runner.send(Stopped([Ending(code, last_lines(log, 3)) for code, log in endings]))
        shutil.rmtree(meeting, ignore_errors=True)
        if barrier:
            barrier.close()


def _with_gpus(declared: Loaded, backend: Backend[Any], device: str, runner: Channel) -> Loaded:
    """Asked in a child: a process that has started CUDA cannot fork ranks that use it."""
    if device not in declared.devices:
        raise CannotRunError(
            f"backend {declared.name} does not run on {device}; use {' or '.join(declared.devices)}"
        )
    if device == "cpu":
        return declared
    ours, theirs = socket.socketpair()
    if (pid := os.fork()) == 0:
        try:
            runner.socket.close()
            gpus = backend.gpus()
            versions = {str(name): str(version) for name, version in gpus.versions.items()}
            found = msgspec.structs.replace(
                declared, gpus=list(map(str, gpus.models)), versions=versions
            )
            Channel(theirs).send(found)
        except Exception as error:
            said = str(error) if isinstance(error, UnsupportedError) else worker.summary(error)
            Channel(theirs).send(NotLoaded(said, bad_input=False))
        finally:
            os._exit(0)
    theirs.close()
    reply: object = NotLoaded("it dies while it looks for GPUs; check the driver", False)
    with ours, contextlib.suppress(OSError):
        reply = Channel(ours).receive()
    os.waitpid(pid, 0)
    if isinstance(reply, NotLoaded):
        raise CannotRunError(f"backend {declared.name} can use no GPU: {reply.reason}")
    assert isinstance(reply, Loaded)
    return reply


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
        sampled_modes=dict(backend.sampled_modes),
    )


def _become_worker(
    backend: Backend[Any],
    fork: Fork,
    connection: socket.socket,
    barrier: Barrier,
    folder: Path,
    log: Path,
) -> NoReturn:
    code = 1
    try:
        with log.open("ab") as output:
            os.dup2(output.fileno(), sys.stdout.fileno())
            os.dup2(output.fileno(), sys.stderr.fileno())
        _share_cores(fork.size // len(fork.ranks))
        backend.world = World(
            fork.size,
            fork.ranks,
            fork.device,
            fork.mode,
            folder,
            fork.gpus,
            fork.shares_gpus,
            fork.meeting,
        )
        connection.setblocking(True)
        worker.serve(backend, Channel(connection), barrier, log)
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
