"""One benchmark: a case in a mode, timed in rounds, and what its rounds come to."""

import contextlib
import os
import re
import statistics
import time
from collections.abc import Callable

import msgspec

from sbpcheck.backends.registry import CannotRunError
from sbpcheck.bench.collectives import collective_of
from sbpcheck.bench.data import feed_for
from sbpcheck.gate.expectations import Gate
from sbpcheck.oracle import InputError
from sbpcheck.oracle.cases.case import Case
from sbpcheck.oracle.judge.verdict import Status, is_failure
from sbpcheck.oracle.plans.traffic import least_bytes
from sbpcheck.oracle.tensors.splits import IndivisibleError
from sbpcheck.ranks.messages import Timed, Timing
from sbpcheck.ranks.session import Session
from sbpcheck.reports.bench_text import size_name
from sbpcheck.reports.benchmarks import Measurement, Round
from sbpcheck.reports.results import CaseResult

ROUNDS = 5
# Each round ships and judges all the data again, so by default large benchmarks get fewer.
_SECONDS_A_BENCHMARK = 2.5
# Copies of the largest tensor on the host at the peak, for each rank: shards in and out, in the
# ranks, in messages and in the runner. The judge of a loss takes as much as 4 ranks do.
_COPIES_A_RANK = 10


class Benchmark:
    def __init__(self, session: Session, gate: Gate, case: Case, mode: str) -> None:
        self._session, self._gate, self._case, self.mode = session, gate, case, mode
        self._first, (step, *later) = case.fed_types[0], case.timed_graph().steps
        self._cast = (self._first, step.type) if step.op == "cast" and not later else None
        self._collective = collective_of(*self._cast) if self._cast else None
        self._rounds: list[tuple[Timed, float | None]] = []
        self._spent = 0.0
        name = case.id
        self.measurement = Measurement(
            id=name,
            mode=mode,
            op=step.op,
            series=re.sub(r"(?<=:)\w+(?=:)|(?<=shape=)[^/]+", "*", name),
            mesh=str(case.mesh),
            source=str(self._first.layout),
            target=str(step.type.layout) if self._cast else "",
            size=self._first.size * self._first.dtype.itemsize,
            status=Status.NOT_RUN.value,
            reason="interrupted",
            collective=self._collective.kind if self._collective else "",
        )
        # An uneven split that the backend refuses, or too many summands to regroup.
        with contextlib.suppress(InputError):
            if self._cast:
                self.measurement.least_bytes = least_bytes(*self._cast, session.backend.split_rule)
        self._untimed = self.measurement

    def is_due(self, number: int, thrifty: bool = True) -> bool:
        """Whether it takes part in that round, counting from 0."""
        costly = thrifty and self._spent > _SECONDS_A_BENCHMARK
        return number == 0 or (self.measurement.status == Status.PASS and not costly)

    def run_round(self, time_fixed_work: Callable[[int], float | None] = lambda _: None) -> None:
        """Time and judge it once more. One round that does not pass takes all its times away.

        `time_fixed_work` measures the machine's speed, for a number of processes.
        """
        if lack := self._lack_of_memory():
            self.measurement = msgspec.structs.replace(self._untimed, reason=lack)
            return
        with contextlib.suppress(CannotRunError):  # Starting ranks is not this benchmark's cost.
            self._session.ranks.pool_for(self._case.world_size, self.mode)
        began = time.perf_counter()
        result, timed = self._measure()
        self._spent += time.perf_counter() - began
        if timed:
            apart = self._session.ranks.backend.process_per_rank
            self._rounds.append((timed, time_fixed_work(self._case.world_size if apart else 1)))
            self.measurement = self._timed()
            return
        self._gate.mark(result)
        self.measurement = msgspec.structs.replace(
            self._untimed,
            status=result.status,
            reason=result.reason,
            expected=result.expected if is_failure(result.status) else "",
        )
        if result.status == Status.PASS:  # It had to be refused, and so there is no call to time.
            self.measurement.status = Status.NOT_RUN.value

    def _measure(self) -> tuple[CaseResult, Timed | None]:
        session, feed = self._session, None
        with contextlib.suppress(IndivisibleError):  # The session calls that unsupported.
            conventions = session.ranks.backend.conventions
            feed = feed_for(self._case, session.backend.split_rule, conventions)
        return session.measure(self._case, self.mode, self._timing(), feed)

    def _timing(self) -> Timing:
        """By size and device alone, so that every run times a benchmark in the same way."""
        size, collective = self.measurement.size, self._collective
        # A raw collective adds, which not every transport does in the narrow dtypes.
        adds = self._first.dtype.itemsize >= 4
        raw = (collective.kind, collective.axis) if collective and adds else None
        if self._session.backend.device == "cuda":
            # Ranks leave a barrier further apart than a small kernel lasts.
            return Timing(warmups=3, samples=7, calls=10 if size <= 2**22 else 1, raw=raw)
        if size <= 2**22:
            return Timing(warmups=2, samples=7, raw=raw)
        return Timing(warmups=1, samples=3, raw=raw)

    def _lack_of_memory(self) -> str:
        case = self._case
        largest = max(tensor.size * tensor.dtype.itemsize for tensor in case.types)
        needs = largest * max(case.world_size, 4) * _COPIES_A_RANK
        has = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        if needs <= has:
            return ""
        return (
            f"judging it takes up to {size_name(needs)} of host memory, and there are "
            f"{size_name(has)}; give smaller --sizes"
        )

    def _timed(self) -> Measurement:
        every = [timed for timed, _ in self._rounds]
        samples = [_short(seconds) for timed in every for seconds in timed.seconds]
        raw = [seconds for timed in every for seconds in timed.raw_seconds]
        sent = [timed.bytes_sent for timed in every if timed.bytes_sent is not None]
        low, median, high = map(_short, statistics.quantiles(samples, n=4, method="inclusive"))
        made = msgspec.structs.replace(
            self._untimed,
            status=Status.PASS.value,
            reason="",
            samples=samples,
            median=median,
            quartiles=(low, high),
            rounds=[
                Round(_short(min(timed.seconds)), fixed_work and _short(fixed_work))
                for timed, fixed_work in self._rounds
            ],
            raw_median=_short(statistics.median(raw)) if raw else None,
            sent_bytes=statistics.median_low(sent) if sent else None,
            counted_by=every[0].counted_by,
        )
        if self._collective:
            made.algorithm_bandwidth = _short(self._collective.size / median)
            made.bus_bandwidth = _short(made.algorithm_bandwidth * self._collective.bus_factor)
        return made


def _short(figure: float) -> float:
    """Digits past these are noise, and would double the file."""
    return float(f"{figure:.5g}")
