"""The runner's handle on the host process."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar
from weakref import WeakSet

from sbpcheck.backends.registry import CannotRunError, locate
from sbpcheck.oracle import InputError
from sbpcheck.ranks.caller_fork import CallerFork
from sbpcheck.ranks.channel import Channel
from sbpcheck.ranks.logs import last_lines
from sbpcheck.ranks.messages import (
    Define,
    Ending,
    Fork,
    Loaded,
    NotLoaded,
    Stop,
    Stopped,
    Try,
    Write,
)
from sbpcheck.ranks.user_code import NO_EXTRAS, Extras

M = TypeVar("M")

_IMPORT_SECONDS = 600
_STOP_SECONDS = 60
# The runner's own import path comes first, then the folder that `module:Class` may be in. The
# collector would only slow the imports, so it waits until the framework is loaded.
_BOOT = (
    "import gc, os, sys; gc.disable(); sys.path[:] = [*sys.argv[5:], os.getcwd()];"
    "from sbpcheck.ranks.host import main; main(*sys.argv[1:5])"
)
# Ranks outnumber cores, and a thread pool does not survive a fork.
_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
_RUNNERS_ENDS: WeakSet[socket.socket] = WeakSet()


class HostHandle:
    """Loads a backend in a host process, and has that start and stop workers."""

    def __init__(self, backend: str, device: str = "cpu", extras: Extras = NO_EXTRAS) -> None:
        locate(backend)
        self._option, self._device, self._extras = backend, device, extras
        self.defined: Define | None = None  # for the next workers
        self._busy = False  # whether it has workers
        self._boot()

    def _boot(self) -> None:
        vars(self).pop("backend", None)
        self.folder = Path(tempfile.mkdtemp(prefix="sbpcheck-"))
        ours, theirs = socket.socketpair()
        self._host = Channel(ours)
        _RUNNERS_ENDS.add(ours)
        self._log = self.folder / "host.log"
        with theirs, self._log.open("wb") as output:
            arguments = [self._option, self._device, str(theirs.fileno()), str(self.folder)]
            self._process: subprocess.Popen[bytes] | CallerFork
            if self._extras.forked:
                self._process = CallerFork(partial(self._become_host, arguments), output)
                return
            self._process = subprocess.Popen(
                [sys.executable, "-u", "-c", _BOOT, *arguments, *sys.path],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno()],
                env={**_ONE_THREAD, **os.environ, **self._extras.environment()},
                start_new_session=True,  # Ctrl-C is for the runner, and must not look like a crash.
            )

    def _become_host(self, arguments: list[str]) -> None:
        from sbpcheck.ranks import host  # No other runner needs what it imports.

        for end in _RUNNERS_ENDS:  # or no host would notice that the runner has gone
            end.close()
        os.environ.update(self._extras.environment())
        host.main(*arguments)

    def fork(self, request: Fork) -> Channel:
        """Start a worker, and return the channel to it."""
        ours, theirs = socket.socketpair()
        with theirs:
            self.fork_on(request, theirs)
        return Channel(ours)

    def fork_on(self, request: Fork, connection: socket.socket) -> None:
        """Start a worker that talks over `connection`. A host that has died is replaced first."""
        self._revive()
        first, self._busy = not self._busy, True
        # If the host is gone, the connection reads as that of a worker that died.
        with contextlib.suppress(OSError):
            _ = self.backend
            if first and self.defined:
                self._host.send(self.defined)
            self._host.send(request)
            self._host.send_socket(connection)

    def stop_workers(self) -> list[Ending]:
        """End all workers, and say how each did; nothing, if the host has died too."""
        self._busy = False
        with contextlib.suppress(OSError):
            self._host.send(Stop())
            if isinstance(reply := self._host.receive(), Stopped):
                return reply.endings
        self.close()
        return []

    def ask(self, request: Write | Try, kind: type[M], seconds: float) -> M:
        """While there are no workers. Raises `CannotRunError` if the host does not answer."""
        self._revive()
        with contextlib.suppress(OSError):
            _ = self.backend
            self._host.socket.settimeout(seconds + _STOP_SECONDS)
            self._host.send(request)
            reply = self._host.receive()
            self._host.socket.settimeout(_STOP_SECONDS)
            if isinstance(reply, kind):
                return reply
        self.close()
        raise CannotRunError("the process that holds the framework has stopped answering")

    def _revive(self) -> None:
        if self._process.poll() is not None and not self._busy:
            self.close()
            self._boot()

    def kill(self) -> None:
        """Have the host end its workers and itself. Any thread may call this."""
        with contextlib.suppress(OSError):
            self._host.socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        if self._host.socket.fileno() < 0:
            return
        self._host.socket.close()
        if "backend" in vars(self):  # Give it time to reap its workers, as nobody else may.
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(1)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)

    @cached_property
    def backend(self) -> Loaded:
        """What the backend declares, once the host has imported it."""
        self._host.socket.settimeout(_IMPORT_SECONDS)
        try:
            reply = self._host.receive()
        except OSError as error:
            how = "hangs" if isinstance(error, TimeoutError) else "dies"
            said = "".join(f" ({line})" for line in last_lines(self._log, 1))
            raise CannotRunError(
                f"backend {self._option} {how} while it is imported{said}; check its installation"
            ) from None
        if isinstance(reply, NotLoaded):
            raise (InputError if reply.bad_input else CannotRunError)(reply.reason)
        assert isinstance(reply, Loaded)
        self._host.socket.settimeout(_STOP_SECONDS)
        return reply
