"""A host that is a fork of the caller, and so has its closures, custom ops and sharding rules."""

import contextlib
import faulthandler
import os
import signal
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from typing import BinaryIO


class CallerFork:
    """As much of `subprocess.Popen` as `HostHandle` needs."""

    def __init__(self, main: Callable[[], None], output: BinaryIO) -> None:
        self._code: int | None = None
        with warnings.catch_warnings():  # The child needs none of this process's other threads.
            warnings.simplefilter("ignore")
            self.pid = os.fork()
        if self.pid == 0:
            try:
                _leave_caller(output)
                main()
            finally:
                os._exit(1)  # Never return into the caller's own code.

    def poll(self) -> int | None:
        if self._code is None:
            try:
                ended, status = os.waitpid(self.pid, os.WNOHANG)
                self._code = os.waitstatus_to_exitcode(status) if ended else None
            except ChildProcessError:  # The caller ignores SIGCHLD.
                self._code = 0
        return self._code

    def wait(self, timeout: float = 60) -> int:
        deadline = time.monotonic() + timeout
        while (code := self.poll()) is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired("host", timeout)
            time.sleep(0.005)
        return code


def _leave_caller(output: BinaryIO) -> None:
    """Drop the terminal, and what pytest or a notebook has put between Python and it."""
    os.setsid()
    faulthandler.disable()
    signal.set_wakeup_fd(-1)
    for number in signal.valid_signals():
        with contextlib.suppress(OSError, ValueError):
            if callable(signal.getsignal(number)) or number == signal.SIGCHLD:
                signal.signal(number, signal.SIG_DFL)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(output.fileno(), 1)
    os.dup2(output.fileno(), 2)
    _KEPT.extend([sys.stdout, sys.stderr])  # Freeing them would write what they hold once more.
    sys.stdout, sys.stderr = (os.fdopen(n, "w", buffering=1, closefd=False) for n in (1, 2))
    sys.settrace(None)
    warnings.resetwarnings()


_KEPT: list[object] = []
