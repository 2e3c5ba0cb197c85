"""The workers of one world, under a launcher such as mpiexec.

    host --- launcher --- a keeper for each rank --- fork ---> its worker

A launcher ends every process when one dies. So the worker is its keeper's child: only the rank
that died is blamed, and with its own signal.

Stopping takes two rounds: every keeper pauses its worker, and then every keeper kills it. Otherwise
a worker could notice that another is gone, abort, and be blamed for a crash.
"""

import contextlib
import os
import select
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from sbpcheck.backends.registry import load
from sbpcheck.ranks.barrier import Barrier
from sbpcheck.ranks.channel import Channel
from sbpcheck.ranks.forking import Forked
from sbpcheck.ranks.logs import last_lines
from sbpcheck.ranks.messages import Ending, Fork, Stop, Stopped

_BOOT = (
    "import sys; sys.path[:] = sys.argv[4:];"
    "from sbpcheck.ranks.launched import keep; keep(*sys.argv[1:4])"
)
_DOOR = "keepers"
_POLL_SECONDS = 0.05
_LEAVE_SECONDS = 5


class Launched:
    """Used as `Forked` is. It gives up on a launcher once the runner, on `runner`, has."""

    def __init__(
        self, name: str, command: Sequence[str], folder: Path, meeting: Path, runner: socket.socket
    ) -> None:
        self._runner, self._log = runner, folder / "launcher.log"
        self._waiting: list[tuple[Fork, socket.socket]] = []
        self._keepers: list[Channel | None] = []
        self._door = socket.socket(socket.AF_UNIX)
        with _within(folder):
            Path(_DOOR).unlink(missing_ok=True)
            self._door.bind(_DOOR)
        self._door.listen(socket.SOMAXCONN)
        keeper = [sys.executable, "-u", "-c", _BOOT, name, str(folder), str(meeting), *sys.path]
        self._process: subprocess.Popen[bytes] | None = None
        with self._log.open("wb") as log:
            try:
                self._process = subprocess.Popen([*command, *keeper], stdout=log, stderr=log)
            except OSError as error:
                log.write(f"{command[0]}: {error.strerror}".encode())

    def start(self, request: Fork, connection: socket.socket, barrier: Barrier) -> None:
        self._waiting.append((request, connection))
        if len(self._waiting) * len(request.ranks) < request.size:
            return
        while self._waiting:
            request, connection = self._waiting.pop(0)
            self._keepers.append(keeper := self._next_keeper())
            # Without a keeper, the connection reads as that of a worker that died.
            with connection, contextlib.suppress(OSError):
                if keeper:
                    keeper.send(request)
                    keeper.send_socket(connection)
                    barrier.send(keeper.socket)

    def stop(self) -> list[Ending]:
        keepers, self._keepers = self._keepers, []
        paused = [keeper if keeper and _stop(keeper) else None for keeper in keepers]
        replies = [keeper and _stop(keeper) for keeper in paused]
        for each in (self._door, *(keeper.socket for keeper in keepers if keeper)):
            each.close()
        code = self._end_launcher()
        return [r.endings[0] if r else Ending(code, last_lines(self._log, 3)) for r in replies]

    def _next_keeper(self) -> Channel | None:
        while self._process and self._process.poll() is None:
            ready = select.select([self._door, self._runner], [], [], _POLL_SECONDS)[0]
            if self._runner in ready:
                break
            if ready:
                return Channel(self._door.accept()[0])
        return None

    def _end_launcher(self) -> int:
        if not self._process:
            return 127  # as a shell says it
        self._process.terminate()
        try:
            return self._process.wait(_LEAVE_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            return self._process.wait()


def _stop(keeper: Channel) -> Stopped | None:
    """One round of stopping. None, if the keeper does not answer."""
    keeper.socket.settimeout(_LEAVE_SECONDS)
    with contextlib.suppress(OSError):
        keeper.send(Stop())
        if isinstance(reply := keeper.receive(), Stopped):
            return reply
    return None


class _Kept(Forked):
    """A keeper's worker."""

    def pause(self) -> None:
        """Freeze it with its connections open. If it has died, `stop` still learns how."""
        for pid in self._logs:
            os.kill(pid, signal.SIGSTOP)
            if sys.platform == "linux":
                os.waitid(os.P_PID, pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)


def keep(name: str, folder: str, meeting: str) -> None:
    """A keeper's life. When the host goes, however it goes, so does the worker."""
    backend, host = load(name), Channel(socket.socket(socket.AF_UNIX))
    with _within(Path(folder)):
        host.socket.connect(_DOOR)
    child = _Kept(backend, Path(folder), Path(meeting), [host.socket])
    try:
        with contextlib.suppress(OSError):
            if isinstance(request := host.receive(), Fork):
                connection = host.receive_socket()
                child.start(request, connection, Barrier.receive(host.socket, request.parties))
                host.receive()
                child.pause()
                host.send(Stopped([]))
                host.receive()
                host.send(Stopped(child.stop()))
                host.receive()  # Leaving now would have the launcher end the other keepers.
    finally:
        child.stop()


@contextlib.contextmanager
def _within(folder: Path) -> Iterator[None]:
    """A socket's path may have about 100 bytes, and a temporary folder's can have more."""
    before = os.getcwd()
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(before)
