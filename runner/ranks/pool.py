"""A pool: the workers of one world, kept between cases and driven in lock step.

A worker gets its next case only when all have answered the last. Otherwise a collective that
one rank skipped would pair with the next case's, and the wrong case would take the blame.
"""

import contextlib
import selectors
import signal
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from sbpcheck.oracle.evaluation import Feed
from sbpcheck.ranks.channel import Channel
from sbpcheck.ranks.launcher import Launcher, last_lines
from sbpcheck.ranks.messages import AnyMessage, Fork, Job, PackedArray, Raised

# How long the others may take once one worker has raised or died, beyond three times what that
# one took. To give up early on a refusal would be a false alarm, so that gets longer.
_GRACE_SECONDS = 1.0
_REFUSAL_GRACE_SECONDS = 5.0


@dataclass(frozen=True)
class Died:
    how: str
    last_words: list[str]


@dataclass(frozen=True)
class Silent:
    """No answer in time."""


# By the ranks that a worker serves.
Replies = dict[tuple[int, ...], AnyMessage | Died | Silent]


@dataclass(eq=False)
class _Worker:
    ranks: tuple[int, ...]
    channel: Channel
    log: Path
    logged: int = 0  # the size of the log before the current case


class Pool:
    """Started workers answer once by themselves, and then once for each `submit`."""

    def __init__(self, launcher: Launcher, size: int, device: str, mode: str) -> None:
        self.size, self.mode = size, mode
        self._launcher = launcher
        self._folder = tempfile.TemporaryDirectory(dir=launcher.folder, ignore_cleanup_errors=True)
        self._selector = selectors.DefaultSelector()
        self._workers: list[_Worker] = []
        meeting = Path(self._folder.name, "world")
        meeting.mkdir()
        everyone = tuple(range(size))
        for ranks in zip(everyone) if launcher.backend.process_per_rank else [everyone]:
            log = Path(self._folder.name, f"{ranks[0]}.log")
            log.touch()
            channel = launcher.fork(Fork(size, ranks, device, mode, str(meeting), str(log)))
            self._workers.append(_Worker(ranks, channel, log))
            self._selector.register(channel.socket, selectors.EVENT_READ, self._workers[-1])

    @property
    def ready(self) -> bool:
        """Whether all are idle. A worker that died between cases is no fault of the next one."""
        return bool(self._workers) and not self._selector.select(0)

    def submit(self, case: str, feed: Feed, timeout: float) -> None:
        strides = [tensor.strides for tensor in feed.tensors]
        for worker in self._workers:
            shards = [
                {r: PackedArray.of(tensor.shards[r]) for r in worker.ranks if r in tensor.shards}
                for tensor in feed.tensors
            ]
            worker.channel.socket.settimeout(timeout)
            with contextlib.suppress(OSError):  # `collect` will find it dead or silent.
                worker.logged = worker.log.stat().st_size
                worker.channel.send(Job(case, shards, strides))

    def collect(self, timeout: float) -> Replies:
        """Every worker's answer. If one gives none, the pool is stopped."""
        began = time.monotonic()
        deadline = began + timeout
        answers: dict[_Worker, AnyMessage | Died | Silent] = {}
        while len(answers) < len(self._workers):
            events = self._selector.select(max(deadline - time.monotonic(), 0))
            if not events:
                break
            for key, _ in events:
                answer = answers[key.data] = self._receive(key.data, timeout)
                if isinstance(answer, Raised | Died):
                    refused = isinstance(answer, Raised) and answer.kind == "refusal"
                    grace = _REFUSAL_GRACE_SECONDS if refused else _GRACE_SECONDS
                    now = time.monotonic()
                    deadline = min(deadline, now + grace + 3 * (now - began))
        replies = {worker.ranks: answers.get(worker, Silent()) for worker in self._workers}
        if any(isinstance(reply, Died | Silent) for reply in replies.values()):
            self._explain_deaths(replies)
        return replies

    def stop(self) -> list[int]:
        """End the workers, and return their exit codes."""
        if not self._workers:
            return []
        codes = self._launcher.stop_workers()
        self._selector.close()
        for worker in self._workers:
            worker.channel.socket.close()
        self._workers = []
        self._folder.cleanup()
        return codes

    def _receive(self, worker: _Worker, timeout: float) -> AnyMessage | Died | Silent:
        worker.channel.socket.settimeout(timeout)
        try:
            return worker.channel.receive()
        except OSError as error:
            self._selector.unregister(worker.channel.socket)
            return Silent() if isinstance(error, TimeoutError) else Died("died", [])

    def _explain_deaths(self, replies: Replies) -> None:
        words = {w.ranks: last_lines(w.log, 3, since=w.logged) for w in self._workers}
        for (ranks, reply), code in zip(list(replies.items()), self.stop(), strict=False):
            # A child of a dead worker can hold its socket open, so that only its code tells.
            if isinstance(reply, Died) or (isinstance(reply, Silent) and code != -signal.SIGKILL):
                replies[ranks] = Died(_how(code), words[ranks])


def _how(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    with contextlib.suppress(ValueError):
        return f"died of {signal.Signals(-code).name}"
    return f"died of signal {-code}"
