"""A pool: the workers of one world, kept between cases.

They get their cases in batches, and answer each case before any of them starts the next.
"""

import contextlib
import selectors
import signal
import tempfile
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sbpcheck.oracle.evaluation import Feed
from sbpcheck.ranks.channel import Channel
from sbpcheck.ranks.launcher import Launcher, last_lines
from sbpcheck.ranks.messages import AnyMessage, Batch, Fork, Job, PackedArray, Raised

# How long the others may take once one worker has raised or died, beyond three times what that
# one took. To give up early on a refusal would be a false alarm, so that gets longer.
_GRACE_SECONDS = 1.0
_REFUSAL_GRACE_SECONDS = 5.0
# Waking for each answer would take a core from the ranks, so answers are left to pile up for
# this long for each case that is still to come.
_NAP_SECONDS = 0.0003


@dataclass(frozen=True)
class Died:
    how: str
    last_words: list[str]


@dataclass(frozen=True)
class Silent:
    """No answer in time."""


Reply = AnyMessage | Died | Silent
# By the ranks that a worker serves.
Replies = dict[tuple[int, ...], Reply]


@dataclass(eq=False)
class _Worker:
    ranks: tuple[int, ...]
    channel: Channel
    log: Path
    logged: int = 0  # the size of the log before the current batch
    inbox: deque[Reply] = field(default_factory=deque)


class Pool:
    """Started workers answer once by themselves, and then once for each submitted case."""

    def __init__(self, launcher: Launcher, size: int, device: str, mode: str) -> None:
        self.size, self.mode = size, mode
        self._launcher = launcher
        self._folder = tempfile.TemporaryDirectory(dir=launcher.folder, ignore_cleanup_errors=True)
        self._selector = selectors.DefaultSelector()
        self._workers: list[_Worker] = []
        self._awaited = 1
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
        """Whether all are idle. A worker that died while idle is no fault of the next case."""
        idle = not self._awaited and not any(worker.inbox for worker in self._workers)
        return bool(self._workers) and idle and not self._selector.select(0)

    def submit(self, cases: Sequence[tuple[str, Feed]], timeout: float) -> None:
        self._awaited = len(cases)
        for worker in self._workers:
            batch = Batch([job_for(name, feed, worker.ranks) for name, feed in cases])
            worker.channel.socket.settimeout(timeout)
            with contextlib.suppress(OSError):  # `collect` will find it dead or silent.
                worker.logged = worker.log.stat().st_size
                worker.channel.send(batch)

    def collect(self, timeout: float) -> Replies:
        """Every worker's answer to the next case. If one gives none, the pool is stopped."""
        self._awaited -= 1
        if not all(worker.inbox for worker in self._workers):
            self._wait(timeout)
        replies = {w.ranks: w.inbox.popleft() if w.inbox else Silent() for w in self._workers}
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

    def _wait(self, timeout: float) -> None:
        began = time.monotonic()
        deadline = began + timeout
        if self._awaited and not self._selector.select(0):
            time.sleep(self._awaited * _NAP_SECONDS)
        while not all(worker.inbox for worker in self._workers):
            now = time.monotonic()
            for answer in (worker.inbox[0] for worker in self._workers if worker.inbox):
                if isinstance(answer, Raised | Died):
                    refused = isinstance(answer, Raised) and answer.kind == "refusal"
                    took = answer.seconds if isinstance(answer, Raised) else 0
                    grace = _REFUSAL_GRACE_SECONDS if refused else _GRACE_SECONDS
                    deadline = min(deadline, now + grace + 3 * took)
            events = self._selector.select(max(deadline - now, 0))
            if not events:
                return
            for key, _ in events:
                self._receive(key.data, timeout)

    def _receive(self, worker: _Worker, timeout: float) -> None:
        worker.channel.socket.settimeout(timeout)
        try:
            worker.inbox.extend(worker.channel.receive_waiting())
        except OSError as error:
            self._selector.unregister(worker.channel.socket)
            worker.inbox.append(Silent() if isinstance(error, TimeoutError) else Died("died", []))

    def _explain_deaths(self, replies: Replies) -> None:
        words = {w.ranks: last_lines(w.log, 3, since=w.logged) for w in self._workers}
        for (ranks, reply), code in zip(list(replies.items()), self.stop(), strict=False):
            # A child of a dead worker can hold its socket open, so that only its code tells.
            if isinstance(reply, Died) or (isinstance(reply, Silent) and code != -signal.SIGKILL):
                replies[ranks] = Died(_how(code), words[ranks])


def job_for(name: str, feed: Feed, ranks: Sequence[int]) -> Job:
    shards = [
        {rank: PackedArray.of(tensor.shards[rank]) for rank in ranks if rank in tensor.shards}
        for tensor in feed.tensors
    ]
    return Job(name, shards, [tensor.strides for tensor in feed.tensors])


def _how(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    with contextlib.suppress(ValueError):
        return f"died of {signal.Signals(-code).name}"
    return f"died of signal {-code}"
