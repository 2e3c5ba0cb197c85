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
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from sbpcheck.backends import Backend, Conventions, UnsupportedError
from sbpcheck.backends.checking import Checking
from sbpcheck.backends.registry import CannotRunError, confine, load, prepare
from sbpcheck.backends.scripts.protocol import Scripted
from sbpcheck.backends.user_calls import library_of
from sbpcheck.oracle import InputError
from sbpcheck.oracle.calls.signature import DATABASE, LIBRARY
from sbpcheck.ranks.answering import lacks_package
from sbpcheck.ranks.barrier import Barrier
from sbpcheck.ranks.channel import Channel
from sbpcheck.ranks.code_digest import code_digest
from sbpcheck.ranks.exceptions import location, summary
from sbpcheck.ranks.forking import Forked
from sbpcheck.ranks.late_imports import import_noted
from sbpcheck.ranks.launched import Launched
from sbpcheck.ranks.messages import (
    AnyMessage,
    Define,
    Ending,
    Fork,
    Loaded,
    NotLoaded,
    Started,
    Stop,
    Stopped,
    Tried,
    Try,
    Write,
    Written,
)
from sbpcheck.ranks.scripts import try_script, write_scripts
from sbpcheck.ranks.user_code import DEFINED, import_modules, wanted_modules, wanted_suites


def main(name: str, device: str, descriptor: str, folder: str) -> None:
    """Serve the runner. When it goes, however it goes, so do the workers and the folder."""
    runner = Channel(socket.socket(fileno=int(descriptor)))
    runner.socket.set_inheritable(False)
    try:
        with contextlib.suppress(ConnectionError):
            _serve(name, device, runner, folder)
    except BaseException:
        traceback.print_exc()
    finally:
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


def _serve(name: str, device: str, runner: Channel, folder: str) -> None:
    try:
        prepare(name)
        before = set(sys.modules)
        early = wanted_modules() and _in_child(partial(_try_imports, name), runner)
        with _watching(runner, folder):  # An import can take minutes, or hang.
            if isinstance(early, NotLoaded):
                raise InputError(early.reason)
            if isinstance(early, Started):
                # Before the adapter, which keeps the framework's functions as it finds them.
                import_modules(wanted_modules())
            backend = load(name)
            declared = _declarations(backend)
            if isinstance(backend, Checking):
                _prepare_calls(backend, declared)
            declared.code_digest = code_digest(type(backend), sys.modules.keys() - before)
        confine(name, backend)
        declared = _with_gpus(declared, backend, device, runner)
    except (InputError, CannotRunError) as error:
        runner.send(NotLoaded(str(error), bad_input=isinstance(error, InputError)))
        return
    except (Exception, SystemExit) as error:
        cause = f"{summary(error)} ({location(error)})"
        runner.send(NotLoaded(f"backend {name} fails to load: {cause}; mend that first", False))
        return
    runner.send(declared)
    gc.freeze()  # Or each worker's collector would walk, and so copy, all of the framework.
    gc.enable()

    while True:
        if isinstance(first := runner.receive(), Fork):
            runner.send(Stopped(_keep_world(name, backend, first, runner, Path(folder))))
        elif isinstance(first, Define):
            DEFINED[:] = [first]
        elif isinstance(first, Write):
            written = _in_child(partial(write_scripts, backend, first), runner)
            runner.send(written or Written([], "the process that was to write it has died"))
        elif isinstance(first, Try):
            tried = _in_child(partial(try_script, backend, first, Path(folder)), runner)
            runner.send(tried or Tried(-1, ""))
        else:
            runner.send(Stopped([]))


def _try_imports(name: str) -> AnyMessage:
    """In a child. `Started` if the host can import them once for all; or else each worker does."""
    try:
        import_modules(wanted_modules())
    except InputError as error:
        return NotLoaded(str(error), bad_input=True)
    backend = load(name)
    return Started() if not isinstance(backend, Checking) or backend.survives_fork() else Stop()


def _prepare_calls(backend: Checking, declared: Loaded) -> None:
    backend.after_fork()
    declared.call_modes = list(backend.call_modes)
    try:
        declared.ops_with_rules = backend.load_database() if DATABASE in wanted_suites() else []
    except ModuleNotFoundError as error:
        raise CannotRunError(lacks_package(error)) from None
    try:
        if LIBRARY in wanted_suites():
            library_of(backend).library_types()
    except ModuleNotFoundError as error:
        raise CannotRunError(lacks_package(error, f"the suite {LIBRARY}")) from None


def _keep_world(
    name: str, backend: Backend[Any], first: Fork, runner: Channel, folder: Path
) -> list[Ending]:
    """Start each worker that the runner asks for, until it says stop."""
    import_noted(folder)
    gc.freeze()
    meeting, barrier = Path(tempfile.mkdtemp(dir=folder)), Barrier(first.parties)
    command = () if first.meeting else backend.launcher(first.size)
    workers = (
        Launched(name, command, folder, meeting, runner.socket)
        if command
        else Forked(backend, folder, meeting, [runner.socket])
    )
    try:
        request: object = first
        while isinstance(request, Fork):
            workers.start(request, runner.receive_socket(), barrier)
            request = runner.receive()
    finally:
        endings = workers.stop()
    shutil.rmtree(meeting, ignore_errors=True)
    barrier.close()
    return endings


def _with_gpus(declared: Loaded, backend: Backend[Any], device: str, runner: Channel) -> Loaded:
    """Asked in a child: a process that has started CUDA cannot fork ranks that use it."""
    if device not in declared.devices:
        raise CannotRunError(
            f"backend {declared.name} does not run on {device}; use {' or '.join(declared.devices)}"
        )
    if device == "cpu":
        return declared
    reply = _in_child(partial(_look_for_gpus, declared, backend), runner) or NotLoaded(
        "it dies while it looks for GPUs; check the driver", False
    )
    if isinstance(reply, NotLoaded):
        raise CannotRunError(f"backend {declared.name} can use no GPU: {reply.reason}")
    assert isinstance(reply, Loaded)
    return reply


def _look_for_gpus(declared: Loaded, backend: Backend[Any]) -> Loaded | NotLoaded:
    try:
        gpus = backend.gpus()
        versions = {str(name): str(version) for name, version in gpus.versions.items()}
        return msgspec.structs.replace(
            declared, gpus=list(map(str, gpus.models)), versions=versions
        )
    except Exception as error:
        said = str(error) if isinstance(error, UnsupportedError) else summary(error)
        return NotLoaded(said, bad_input=False)


def _in_child(work: Callable[[], AnyMessage], runner: Channel) -> AnyMessage | None:
    """For work that may leave the framework unfit to fork. None, if the child dies."""
    ours, theirs = socket.socketpair()
    if (pid := os.fork()) == 0:
        try:
            runner.socket.close()
            Channel(theirs).send(work())
        finally:
            os._exit(0)
    theirs.close()
    reply = None
    with ours, contextlib.suppress(OSError):
        reply = Channel(ours).receive()
    os.waitpid(pid, 0)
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
        writes_scripts=isinstance(backend, Scripted),
        runs_side_by_side=bool(backend.runs_side_by_side),
        survives_errors=bool(backend.survives_errors),
        sampled_modes=dict(backend.sampled_modes),
    )
