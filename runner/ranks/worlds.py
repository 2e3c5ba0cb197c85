"""The oracle's `Worlds`: the one device and the ranks on which a model's tasks run."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TypeVar

from sbpcheck.backends.registry import CannotRunError
from sbpcheck.oracle import InputError
from sbpcheck.oracle.calls.signature import USER, CallName
from sbpcheck.oracle.judge.verdict import Status, Verdict, is_failure
from sbpcheck.oracle.models.tasks import Hold, StoppedError, Task, Train, unsupported
from sbpcheck.ranks import outcome
from sbpcheck.ranks.messages import NotLoaded, Perform, Performed
from sbpcheck.ranks.supervisor import Supervisor
from sbpcheck.ranks.time_limits import TimeLimits

A = TypeVar("A")


@dataclass(frozen=True)
class ModelWorlds:
    called: CallName
    mode: str
    one_device: Supervisor
    ranks: Supervisor
    limits: TimeLimits

    def alone(self, task: Task, kind: type[A], fresh: bool = False) -> A:
        if fresh:
            self.one_device.stop()
        try:
            (answer,) = self._ask(self.one_device, 1, task, kind)
        except StoppedError as error:
            self.one_device.stop()  # The error may have been its device's.
            raise self._on_one_device(error.verdict) from None
        finally:
            if fresh:
                self.one_device.stop()
        return answer

    def on_ranks(self, size: int, task: Task, kind: type[A]) -> list[A]:
        self.ranks.stop()
        try:
            return self._ask(self.ranks, size, task, kind)
        finally:
            self.ranks.stop()

    @contextmanager
    def folder(self) -> Iterator[str]:
        """In the host's own, which goes however the runner ends."""
        if self.ranks.hardware.hosts > 1:
            raise unsupported("a checkpoint needs one folder for all ranks, and so one host")
        with tempfile.TemporaryDirectory(dir=self.ranks.folder, ignore_cleanup_errors=True) as path:
            yield path

    def _ask(self, supervisor: Supervisor, size: int, task: Task, kind: type[A]) -> list[A]:
        try:
            pool = supervisor.pool_for(size, self.mode)
        except CannotRunError as error:
            raise StoppedError(Verdict(Status.NOT_RUN, str(error), symptom="no ranks")) from None
        values = task.start.values() if isinstance(task, Train | Hold) else ()
        seconds = self.limits.of_model(size * sum(x.size for x in values))
        pool.ask(Perform(self.called, task))
        replies = pool.collect(seconds)
        for reply in (reply for reply in replies.values() if isinstance(reply, NotLoaded)):
            raise (InputError if reply.bad_input else CannotRunError)(reply.reason)
        if failure := outcome.failure(replies, set(range(size)), seconds):
            raise StoppedError(failure)
        answers = (reply.answer for reply in replies.values() if isinstance(reply, Performed))
        return [answer for answer in answers if isinstance(answer, kind)]

    def _on_one_device(self, verdict: Verdict) -> StoppedError:
        if not is_failure(verdict.status):
            return StoppedError(verdict)
        cause = verdict.reason.replace("rank 0", "it", 1)
        if self.called.suite != USER:  # A library's model that does not run says nothing of ranks.
            return unsupported(f"it does not run on one device: {cause}", verdict.symptom)
        reason = f"the model fails on one device too: {cause}"
        return StoppedError(replace(verdict, reason=reason, symptom="fails on one device"))
