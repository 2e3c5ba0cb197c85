"""A worker process: it runs cases through the adapter and sends back raw shards."""

import os
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from sbpcheck.backends import Backend, UnsupportedError
from sbpcheck.backends.checking import Checking
from sbpcheck.oracle.calls.signature import DATABASE
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.oracle.limits import MAX_TIMED_ELEMENTS
from sbpcheck.ranks.answering import answer, perform
from sbpcheck.ranks.barrier import Barrier
from sbpcheck.ranks.channel import Channel
from sbpcheck.ranks.checked_rank import CheckedRank
from sbpcheck.ranks.exceptions import first_line, further_lines, location, raised_by, summary
from sbpcheck.ranks.late_imports import LateImports
from sbpcheck.ranks.messages import (
    Batch,
    Describe,
    Enumerate,
    Evaluate,
    Finished,
    Job,
    PackedTensor,
    Perform,
    Raised,
    Started,
)
from sbpcheck.ranks.readings import AdapterError
from sbpcheck.ranks.timing import Timer, time_program
from sbpcheck.ranks.user_code import load_in_worker


def serve(backend: Backend[Any], runner: Channel, barrier: Barrier, log: Path) -> None:
    late_imports = LateImports(log.parent, backend.safe_imports)
    try:
        backend.start()
        load_in_worker(backend)
        ops = backend.ops()
    except Exception as error:
        ops = {}
        runner.send(Raised("error", summary(error), location(error)))
    else:
        runner.send(Started())
    while isinstance(asked := runner.receive(), Batch | Describe | Enumerate | Evaluate | Perform):
        os.truncate(log, 0)  # so that its last words are of this batch
        if isinstance(asked, Perform):
            performed = perform(backend, asked)
            late_imports.note()
            runner.send(performed)
            continue
        if not isinstance(asked, Batch):
            runner.send(answer(backend, asked))
            continue
        timer = partial(time_program, asked.timing, barrier.wait) if asked.timing else None
        executions = [Execution(backend, ops, job, timer) for job in asked.jobs]
        for execution in executions:
            barrier.wait()
            began = time.perf_counter()
            reply = execution.reply()
            reply.seconds, reply.reached = time.perf_counter() - began, execution.reached()
            late_imports.note()
            runner.send(reply)
            if isinstance(reply, Raised) and reply.kind != "refusal" and not reply.harmless:
                break  # The runner will stop these ranks.


class Execution:
    """One run of one case. All that takes time beforehand is done when it is made."""

    def __init__(
        self,
        backend: Backend[Any],
        ops: Mapping[str, Callable[..., Any]],
        job: Job,
        timer: Timer | None = None,
    ) -> None:
        # The runner has held the case to its own limit, which may be lower.
        self._backend, self._case = backend, parse_id(job.case, MAX_TIMED_ELEMENTS)
        fed_types = self._case.fed_types
        self._rank = CheckedRank(backend, ops, job, fed_types, timer)
        self._lacks_layout = not backend.strided_splits and any(
            x.known_layout.is_strided() for x in fed_types + self._case.requested_types
        )
        self._records: list[dict[str, PackedTensor]] = []

    def reached(self) -> list[str]:
        is_call = self._case.runs_unknown_code
        if is_call and self._case.suite == DATABASE and isinstance(self._backend, Checking):
            return self._backend.database().reached()
        return []

    def reply(self) -> Finished | Raised:
        try:
            if self._lacks_layout:
                raise UnsupportedError("the adapter has no strided splits")
            with self._rank.until_the_end:
                for record in self._case.execute(self._rank):
                    self._records.append({name: self._rank.read(x) for name, x in record.items()})
        except AdapterError as error:
            return Raised("adapter", str(error))
        except Exception as error:
            return self._raised(error)
        return Finished(self._records, timed=self._rank.timed)

    def _raised(self, error: Exception) -> Raised:
        if isinstance(error, NameError) and raised_by(self._backend, error):
            return Raised("adapter", summary(error), location(error))
        declared, steps_done = isinstance(error, UnsupportedError), self._rank.steps_done
        try:
            reason = error if declared else self._backend.refusal(error)
        except Exception as second:
            return Raised("adapter", f"refusal raised {summary(second)}", location(second))
        if reason:
            return Raised("refusal", first_line(reason), steps_done=steps_done, declared=declared)
        more = [*further_lines(error), self._case.progress_note(len(self._records))]
        may_go_on = self._case.runs_unknown_code or self._backend.survives_errors
        try:
            harmless = bool(may_go_on) and not self._backend.spoils_ranks(error)
        except Exception as second:
            return Raised("adapter", f"spoils_ranks raised {summary(second)}", location(second))
        return Raised(
            "error",
            summary(error),
            location(error),
            steps_done,
            more=[*filter(None, more)],
            harmless=harmless,
        )
