"""The workers of one world, as children of this process."""

import contextlib
import gc
import os
import signal
import socket
import sys
import traceback
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from sbpcheck.backends import Backend, World
from sbpcheck.ranks import worker
from sbpcheck.ranks.barrier import Barrier
from sbpcheck.ranks.channel import Channel
from sbpcheck.ranks.logs import last_lines
from sbpcheck.ranks.messages import Ending, Fork

# Planning an op makes thousands of short-lived objects, and Python's default collects at 700.
_OBJECTS_BETWEEN_COLLECTIONS = 20_000


class Forked:
    """`folder` has the logs, and `meeting` is the world's own. Workers close `private`."""

    def __init__(
        self, backend: Backend[Any], folder: Path, meeting: Path, private: Sequence[socket.socket]
    ) -> None:
        self._backend, self._folder, self._meeting = backend, folder, meeting
        self._private = private
        self._logs: dict[int, Path] = {}  # by process id

    def start(self, request: Fork, connection: socket.socket, barrier: Barrier) -> None:
        log = self._folder / f"{request.ranks[0]}.log"
        log.write_bytes(b"")
        with connection:
            if (pid := os.fork()) == 0:
                self._become_worker(request, connection, barrier, log)
        self._logs[pid] = log

    def stop(self) -> list[Ending]:
        """How each worker ended, in the order of starting."""
        logs, self._logs = self._logs, {}
        return [
            Ending(code, last_lines(log, 3))
            for code, log in zip(_kill(logs), logs.values(), strict=True)
        ]

    def _become_worker(
        self, fork: Fork, connection: socket.socket, barrier: Barrier, log: Path
    ) -> NoReturn:
        code = 1
        try:
            for each in self._private:
                each.close()
            with log.open("ab") as output:
                os.dup2(output.fileno(), sys.stdout.fileno())
                os.dup2(output.fileno(), sys.stderr.fileno())
            gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
            _share_cores(fork.size // len(fork.ranks))
            self._backend.world = World(
                fork.size,
                fork.ranks,
                fork.device,
                fork.mode,
                self._meeting,
                fork.gpus,
                fork.shares_gpus,
                fork.meeting,
            )
            connection.setblocking(True)
            worker.serve(self._backend, Channel(connection), barrier, log)
        except SystemExit as request:
            code = request.code if isinstance(request.code, int) else 1
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(code)  # Never return into the parent's own loop and clean-up.


def _share_cores(processes: int) -> None:
    """With more processes than cores, keep one that wakes from evicting one that is at work."""
    if sys.platform == "linux" and processes > len(os.sched_getaffinity(0)):
        with contextlib.suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def _kill(workers: Iterable[int]) -> list[int]:
    for pid in workers:
        os.kill(pid, signal.SIGKILL)
    return [os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in workers]
