"""A whole run of benchmarks: round after round over all of them, saved as it goes."""

import math
import time
from collections.abc import Sequence
from functools import partial

from sbpcheck.bench.benchmark import ROUNDS, Benchmark
from sbpcheck.bench.machine_speed import ring_session, time_fixed_work
from sbpcheck.gate.expectations import Gate
from sbpcheck.oracle.cases.case import Case
from sbpcheck.oracle.judge.verdict import Status
from sbpcheck.ranks.multihost.agents import LostHostError
from sbpcheck.ranks.session import Session
from sbpcheck.reports.bench_gate import check_comparable, compare
from sbpcheck.reports.benchmarks import FORMAT, Benchmarks
from sbpcheck.reports.folder import Folder
from sbpcheck.reports.provenance import provenance
from sbpcheck.reports.terminal import say
from sbpcheck.reports.text import backend_line

_SAVE_SECONDS, _LINE_SECONDS = 1.0, 15.0
_RECHECKS, _LEAST_RECHECK_SECONDS, _PAUSE_SECONDS = 10, 60.0, 0.1


def default_timeout(cases: Sequence[Case]) -> float:
    """A minute, and a second for each 2 MB of the largest input."""
    return 60.0 + max(x.size * x.dtype.itemsize for case in cases for x in case.fed_types) // 2**21


def plan(session: Session, gate: Gate, cases: Sequence[Case]) -> list[Benchmark]:
    """A mode that is too slow for every case of `run` is timed only if it is asked for."""
    modes = [mode for mode in session.modes if mode not in session.samples] or session.modes
    return [Benchmark(session, gate, case, mode) for mode in modes for case in cases]


def run_rounds(
    session: Session,
    benchmarks: Sequence[Benchmark],
    rounds: int | None,
    folder: Folder,
    base: Benchmarks | None = None,
) -> Benchmarks:
    """After a `KeyboardInterrupt` or a lost host, what was timed so far, marked as incomplete.

    With no `rounds`, the usual number or as many as are cheap. What looks slower than in `base`
    gets more.
    """
    run, count = _Run(session, benchmarks, folder), rounds or ROUNDS
    if base:
        check_comparable(base, run.stored)
    folder.begin_benchmarks(run.stored)
    say([f"{backend_line(session.backend)}: {len(benchmarks)} to time"])
    try:
        with ring_session() as ring:
            for number in range(count):
                due = [each for each in benchmarks if each.is_due(number, thrifty=not rounds)]
                run.round(f"round {number + 1} of {count}", due, ring)
            if base:
                run.clear_suspects(base, ring)
        run.stored.complete = True
    except KeyboardInterrupt:
        pass
    except LostHostError as error:
        for each in benchmarks:
            if each.measurement.status == Status.NOT_RUN:
                each.measurement.reason = str(error)
    return run.save()


class _Run:
    def __init__(self, session: Session, benchmarks: Sequence[Benchmark], folder: Folder) -> None:
        self._session, self._benchmarks, self._folder = session, benchmarks, folder
        self._began, self._saved = time.monotonic(), -math.inf
        self.stored = Benchmarks(
            format=FORMAT,
            complete=False,
            backend=session.backend,
            hardware=session.ranks.hardware,
            **provenance(),
            measurements=[each.measurement for each in benchmarks],
        )

    def round(self, name: str, due: Sequence[Benchmark], ring: Session) -> None:
        # Fresh ranks: where a process's memory and threads come to lie is noise between runs.
        self._session.ranks.stop()
        said = time.monotonic()
        for done, benchmark in enumerate(due, 1):
            benchmark.run_round(partial(time_fixed_work, ring))
            if time.monotonic() - self._saved > _SAVE_SECONDS:
                self.save()
            if done == len(due) or time.monotonic() - said > _LINE_SECONDS:
                said = time.monotonic()
                say([f"{name} [{done}/{len(due)}]"])

    def clear_suspects(self, base: Benchmarks, ring: Session) -> None:
        """A slow spell passes and a regression stays. This may take as long again as the run."""
        now = time.monotonic()
        deadline = now + max(now - self._began, _LEAST_RECHECK_SECONDS)
        for number in range(_RECHECKS):
            suspects = compare(base, self.save()).suspects()
            if not suspects or time.monotonic() > deadline:
                return
            time.sleep(_PAUSE_SECONDS)
            due = [each for each in self._benchmarks if each.measurement.key in suspects]
            self.round(f"again, as they look slower: round {number + 1}", due, ring)

    def save(self) -> Benchmarks:
        self._saved = time.monotonic()
        self.stored.seconds = round(self._saved - self._began, 2)
        self.stored.measurements = [each.measurement for each in self._benchmarks]
        self._folder.save_benchmarks(self.stored)
        return self.stored
