"""The one way to run a case, for the command line and for pytest alike."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from types import TracebackType

from sbpcheck import outcome
from sbpcheck.backends.registry import CannotRunError
from sbpcheck.fixtures.feeds import make_feed
from sbpcheck.oracle import InputError
from sbpcheck.oracle.case import Case
from sbpcheck.oracle.evaluation import Feed
from sbpcheck.oracle.ids import case_id
from sbpcheck.oracle.judge import judge
from sbpcheck.oracle.splits import IndivisibleError, regions
from sbpcheck.oracle.tags import tags_of
from sbpcheck.oracle.verdict import Status, Verdict, is_failure
from sbpcheck.ranks.launcher import Launcher
from sbpcheck.ranks.pool import Pool
from sbpcheck.reports.results import CaseResult

DEFAULT_TIMEOUT = 60.0
_START_SECONDS = 120.0
_MAX_PROCESSES = 256
_DEVICES = ("cpu", "cuda")


class Session:
    """A loaded backend and its ranks. They restart when a case needs other ones, or harms them."""

    def __init__(
        self,
        backend: str,
        device: str = "cpu",
        modes: Sequence[str] = (),
        timeout: float = DEFAULT_TIMEOUT,
    ) -> None:
        self.name, self.device, self._timeout = backend, device.strip().lower(), timeout
        if not (math.isfinite(timeout) and 0 < timeout <= 1e6):
            raise InputError(f"the timeout is {timeout:g}; give seconds above 0, up to 1000000")
        if self.device not in _DEVICES:
            raise InputError(f"unknown device {device!r}; use {' or '.join(_DEVICES)}")
        self._launcher = Launcher(backend)
        self._pool: Pool | None = None
        self._unstartable: dict[tuple[int, str], str] = {}
        self.backend = self._launcher.backend
        self.modes = list(dict.fromkeys(modes or self.backend.default_modes))
        try:
            self._check_declarations()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> "Session":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        self.close()

    def close(self) -> None:
        self._stop_pool()
        self._launcher.close()

    def run(self, case: Case, mode: str) -> CaseResult:
        began = time.perf_counter()
        verdict = self.check(case, mode)
        return self.record(case, mode, verdict, time.perf_counter() - began)

    def record(self, case: Case, mode: str, verdict: Verdict, seconds: float) -> CaseResult:
        return CaseResult(
            id=case_id(case),
            mode=mode,
            suite=case.suite,
            status=verdict.status.value,
            seconds=round(seconds, 5),
            tags=tags_of(case, self.backend.split_rule),
            reason=verdict.reason,
            details=list(verdict.details),
            symptom=verdict.symptom,
            indirect=verdict.indirect,
        )

    def check(self, case: Case, mode: str, feed: Feed | None = None) -> Verdict:
        """Run a case, on its own data unless a feed is given, and judge it."""
        rule = self.backend.split_rule
        try:
            for tensor in case.fed_types + case.requested_types:
                regions(tensor, rule)
        except IndivisibleError as error:
            reason = str(error).partition(";")[0]
            return Verdict(Status.UNSUPPORTED, reason, symptom="uneven split")
        try:
            pool = self._pool_for(case.world_size, mode)
        except CannotRunError as error:
            return Verdict(Status.NOT_RUN, str(error), symptom="no ranks")

        feed = feed or make_feed(case, rule)
        try:
            pool.submit(case_id(case), feed, self._timeout)
            replies = pool.collect(self._timeout)
        except BaseException:  # Interrupted: the answers still to come belong to no later case.
            self._stop_pool()
            raise
        verdict = outcome.trouble(replies, case.ranks, self._timeout)
        if verdict is None:
            return judge(case, feed, outcome.observation(replies))
        if verdict.status != Status.UNSUPPORTED:
            self._stop_pool()  # An error can leave state behind, or a collective half done.
            return verdict
        return self._before_refusal(case, mode, feed, outcome.steps_done(replies)) or verdict

    def check_prefix(self, case: Case, mode: str, feed: Feed, steps: int) -> Verdict:
        """Run the first steps of a case on the same data, forward only."""
        prefix = case.prefix(steps)
        count = len(prefix.inputs)
        return self.check(prefix, mode, Feed(feed.values[:count], feed.tensors[:count], feed.rule))

    def _before_refusal(self, case: Case, mode: str, feed: Feed, done: int) -> Verdict | None:
        """A failure in the steps before a refusal, which outranks it."""
        steps = min(done, len(case.steps) - (case.grad is None))
        if steps == 0:
            return None
        verdict = self.check_prefix(case, mode, feed, steps)
        if not is_failure(verdict.status):
            return None
        note = f"that is after step {steps}; the backend refuses what follows"
        return replace(verdict, details=(*verdict.details, note))

    def _check_declarations(self) -> None:
        name, modes, devices = self.backend.name, self.backend.modes, self.backend.devices
        for mode in self.modes:
            if mode not in modes:
                raise InputError(f"backend {name} has no mode {mode!r}; use {', '.join(modes)}")
        if self.device not in devices:
            raise CannotRunError(
                f"backend {name} does not run on {self.device}; use {' or '.join(devices)}"
            )

    def _pool_for(self, size: int, mode: str) -> Pool:
        pool = self._pool
        if pool and (pool.size, pool.mode) == (size, mode) and pool.ready:
            return pool
        self._stop_pool()
        if self.backend.process_per_rank and size > _MAX_PROCESSES:
            raise CannotRunError(f"it needs {size} processes, and the limit is {_MAX_PROCESSES}")
        if (size, mode) not in self._unstartable:
            # Twice, so that one unlucky start does not cost every case of this world size.
            problem = self._start_pool(size, mode) and self._start_pool(size, mode)
            if self._pool:
                return self._pool
            self._unstartable[size, mode] = f"a world of {size} does not start: {problem}"
        raise CannotRunError(self._unstartable[size, mode])

    def _start_pool(self, size: int, mode: str) -> str | None:
        """Start the ranks, or say why they do not."""
        if not self._launcher.alive:
            self._launcher.close()
            self._launcher = Launcher(self.name)
        self._pool = Pool(self._launcher, size, self.device, mode)
        seconds = max(_START_SECONDS, self._timeout)
        verdict = outcome.trouble(self._pool.collect(seconds), set(range(size)), seconds)
        if verdict is None:
            return None
        self._stop_pool()
        return verdict.reason

    def _stop_pool(self) -> None:
        if self._pool:
            self._pool.stop()
        self._pool = None
