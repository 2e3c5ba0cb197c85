"""A pool: the workers of one world, kept between cases.

They get their cases in batches, and answer each case before any of them starts the next.
"""

import contextlib
import selectors
import signal
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Protocol

from sbpcheck.oracle.judge.feed import Feed
from sbpcheck.ranks.channel import Channel
from sbpcheck.ranks.messages import (
    AnyMessage,
    Batch,
    Ending,
    Finished,
    Fork,
    Job,
    PackedArray,
    Raised,
    Timing,
)

# How long the others may take once one worker has raised or died, beyond three times what that
# one took. To give up early on a refusal would be a false alarm, so that gets longer, and
# so do GPUs, which load their kernels on first use.
_GRACE_SECONDS = 1.0
_LONG_GRACE_SECONDS = 5.0
# Waking for each answer would take a core from the ranks. So answers are left to pile up, for half
# the time that the cases to come should take at the pace of the latest ones.
_LATEST_CASES, _LONGEST_NAP_SECONDS = 32, 0.08
# No more than the answers to inputs of this size pile up, or a full socket would stop its worker.
_PILED_BYTES = 2**15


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


class Starter(Protocol):
    """What starts workers: the handle on this machine's host process, or an agent on another."""

    def fork(self, request: Fork) -> Channel: ...

    def stop_workers(self) -> list[Ending]: ...


@dataclass(eq=False)
class _Worker:
    ranks: tuple[int, ...]
    starter: Starter
    channel: Channel
    inbox: deque[Reply] = field(default_factory=deque)


class Pool:
    """Started workers answer once by themselves, and then once for each submitted case."""

    def __init__(self, forks: Sequence[tuple[Starter, Fork]]) -> None:
        _, first = forks[0]
        self.size, self.mode, self._on_gpus = first.size, first.mode, bool(first.gpus)
        # Workers on several hosts share no barrier, so they get one case at a time.
        self._in_step = first.meeting is not None
        self._unsent: deque[tuple[str, Feed]] = deque()
        self._selector = selectors.DefaultSelector()
        self._workers: list[_Worker] = []
        self._awaited, self._most_piled = 1, 0
        self._latest = deque([0.0], maxlen=_LATEST_CASES)  # their seconds on the first worker
        self._timing: Timing | None = None
        for starter, fork in forks:
            self._workers.append(worker := _Worker(fork.ranks, starter, starter.fork(fork)))
            self._selector.register(worker.channel.socket, selectors.EVENT_READ, worker)

    @property
    def ready(self) -> bool:
        """Whether all are idle. A worker that died while idle is no fault of the next case."""
        idle = not self._awaited and not any(worker.inbox for worker in self._workers)
        return bool(self._workers) and idle and not self._selector.select(0)

    def submit(
        self, cases: Sequence[tuple[str, Feed]], timeout: float, timing: Timing | None = None
    ) -> None:
        self._awaited, self._timing = len(cases), timing
        fed_bytes = sum(value.nbytes for _, feed in cases for value in feed.values)
        self._most_piled = len(cases) * _PILED_BYTES // max(fed_bytes, 1)
        if self._in_step:
            self._unsent = deque(cases)
        else:
            self._send(cases, timeout)

    def ask(self, question: AnyMessage) -> None:
        """Of every worker, in the place of a case."""
        self._awaited = 1
        for worker in self._workers:
            with contextlib.suppress(OSError):
                worker.channel.send(question)

    def collect(self, timeout: float) -> Replies:
        """Every worker's answer to the next case. If one gives none, the pool is stopped."""
        self._awaited -= 1
        if self._unsent:
            self._send([self._unsent.popleft()], timeout)
        if not all(worker.inbox for worker in self._workers):
            self._wait(timeout)
        replies = {w.ranks: w.inbox.popleft() if w.inbox else Silent() for w in self._workers}
        if isinstance(first := next(iter(replies.values()), None), Finished | Raised):
            self._latest.append(first.seconds)
        if any(isinstance(reply, Died | Silent) for reply in replies.values()):
            self._explain_deaths(replies)
        return replies

    def stop(self) -> dict[tuple[int, ...], Ending]:
        """End the workers. By their ranks, how each did, unless its host has died too."""
        workers, self._workers = self._workers, []
        endings: dict[tuple[int, ...], Ending] = {}
        try:
            for starter in dict.fromkeys(worker.starter for worker in workers):
                own = (worker.ranks for worker in workers if worker.starter is starter)
                endings.update(zip(own, starter.stop_workers(), strict=False))
        finally:
            self._selector.close()
            for worker in workers:
                worker.channel.socket.close()
        return endings

    def _send(self, cases: Sequence[tuple[str, Feed]], timeout: float) -> None:
        for worker in self._workers:
            batch = Batch([job_for(name, feed, worker.ranks) for name, feed in cases], self._timing)
            worker.channel.socket.settimeout(timeout)
            with contextlib.suppress(OSError):  # `collect` will find it dead or silent.
                worker.channel.send(batch)

    def _wait(self, timeout: float) -> None:
        began = time.monotonic()
        deadline = began + timeout
        if self._awaited and not self._in_step and not self._selector.select(0):
            piled = min(self._awaited / 2, self._most_piled)
            time.sleep(min(piled * median(self._latest), _LONGEST_NAP_SECONDS))
        while not all(worker.inbox for worker in self._workers):
            now = time.monotonic()
            for answer in (worker.inbox[0] for worker in self._workers if worker.inbox):
                if isinstance(answer, Raised | Died):
                    refused = isinstance(answer, Raised) and answer.kind == "refusal"
                    took = answer.seconds if isinstance(answer, Raised) else 0
                    grace = _LONG_GRACE_SECONDS if refused or self._on_gpus else _GRACE_SECONDS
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
        for ranks, ending in self.stop().items():
            # A child of a dead worker can hold its socket open, so that only its code tells.
            ended_itself = isinstance(replies[ranks], Silent) and ending.code != -signal.SIGKILL
            if isinstance(replies[ranks], Died) or ended_itself:
                replies[ranks] = Died(_how(ending.code), ending.last_words)


def job_for(name: str, feed: Feed, ranks: Sequence[int]) -> Job:
    shards = [
        {rank: PackedArray.of(tensor.shards[rank]) for rank in ranks if rank in tensor.shards}
        for tensor in feed.tensors
    ]
    return Job(
        name,
        shards,
        [tensor.strides for tensor in feed.tensors],
        [*map(PackedArray.of, feed.shared)],
    )


def _how(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    with contextlib.suppress(ValueError):
        return f"died of {signal.Signals(-code).name}"
    return f"died of signal {-code}"
