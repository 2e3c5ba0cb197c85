"""The one way to run cases, for the command line and for pytest alike."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import Protocol

from sbpcheck.backends.registry import CannotRunError
from sbpcheck.fixtures.feeds import make_feed
from sbpcheck.oracle import InputError
from sbpcheck.oracle.calls.one_device import NoBaselineError
from sbpcheck.oracle.cases.case import Case
from sbpcheck.oracle.cases.sample import Sample
from sbpcheck.oracle.judge.feed import Feed
from sbpcheck.oracle.judge.verdict import Status, Verdict, is_failure
from sbpcheck.oracle.models.tasks import StoppedError
from sbpcheck.oracle.tensors.dtypes import Array
from sbpcheck.oracle.tensors.splits import IndivisibleError, regions
from sbpcheck.ranks import outcome
from sbpcheck.ranks.devices import DeviceRequest
from sbpcheck.ranks.late_imports import note_dtypes
from sbpcheck.ranks.messages import Loaded, Timed, Timing
from sbpcheck.ranks.multihost.rendezvous import Rendezvous
from sbpcheck.ranks.one_device import Baselines
from sbpcheck.ranks.supervisor import Supervisor
from sbpcheck.ranks.time_limits import TimeLimits
from sbpcheck.ranks.user_code import NO_EXTRAS, Extras
from sbpcheck.ranks.worlds import ModelWorlds
from sbpcheck.reports.results import BackendInfo, CaseResult, case_result

_BATCH_CASES = 128
_BATCH_ELEMENTS = 2**20


@dataclass(frozen=True, eq=False)
class _Trial:
    """A case with its data; or with the verdict that it gets without running."""

    case: Case
    name: str
    feed: Feed | Verdict
    timing: Timing | None = None
    timed: list[Timed] = field(default_factory=list)  # once it has finished
    reached: list[str] = field(default_factory=list)


_Checked = tuple[_Trial, Verdict, float]


class KnownFailures(Protocol):
    """What the gate knows of a case before it runs, from its id, mode and tags."""

    def expects_hang(self, name: str, mode: str, tags: Callable[[], list[str]]) -> bool: ...

    def may_crash(self, name: str, mode: str, tags: Callable[[], list[str]]) -> bool: ...


class Session:
    """A backend and its ranks. The framework loads in the background until it is first needed."""

    known_failures: KnownFailures | None

    def __init__(
        self,
        backend: str,
        device: str = "cpu",
        modes: Sequence[str] = (),
        timeout: float | None = None,
        share_gpus: bool = False,
        world: Rendezvous | None = None,
        extras: Extras = NO_EXTRAS,
    ) -> None:
        self._option, self._device = backend.strip(), DeviceRequest.parse(device, share_gpus)
        self.extras, self.known_failures = extras, None
        self.always_restarts = False  # after every failure, also a wrong result
        self.restarts = 0
        self.waiting_for = ""  # the id of the case that the ranks have yet to answer
        self._baselines: Baselines | None = None
        self.configure(modes, timeout)
        self.ranks = Supervisor(self._option, self._device, self._limits.timeout, world, extras)
        if extras.suites:
            _ = self.baselines  # so that both hosts load side by side

    def configure(self, modes: Sequence[str], timeout: float | None) -> None:
        """For the next run."""
        self._modes, self._limits = modes, TimeLimits(timeout)
        vars(self).pop("modes", None)
        if self._baselines:
            self._baselines.timeout = self._limits.timeout

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def cancel(self) -> None:
        """As `Supervisor.cancel`, also for a call that is running on one device."""
        self.ranks.cancel()
        if self._baselines:
            self._baselines.alone.cancel()

    def close(self) -> None:
        with ExitStack() as closing:
            closing.callback(self.ranks.close)
            if self._baselines:
                closing.callback(self._baselines.alone.close)

    @property
    def baselines(self) -> Baselines:
        """Its first use starts a second host, so that the ranks can stay up meanwhile."""
        if not self._baselines:
            alone = Supervisor(self._option, self._device, self._limits.timeout, extras=self.extras)
            self._baselines = Baselines(alone, self._limits.timeout)
        return self._baselines

    @cached_property
    def backend(self) -> BackendInfo:
        loaded = self._loaded
        return BackendInfo(
            loaded.name,
            loaded.version,
            self._device.kind,
            self._option,
            loaded.split_rule,
            loaded.modes,
            loaded.writes_scripts,
            list(self.extras.imports),
            shares_gpus=self._device.shared,
        )

    @cached_property
    def modes(self) -> list[str]:
        """The modes to run."""
        asked = [find_mode(mode, self._loaded.name, self._loaded.modes) for mode in self._modes]
        return list(dict.fromkeys(asked or self._loaded.default_modes))

    def modes_of(self, case: Case) -> Sequence[str]:
        if self._modes:
            return self.modes
        chosen = case.default_modes(self.modes, self._loaded.call_modes or self.modes)
        return [find_mode(mode, self._loaded.name, self._loaded.modes) for mode in chosen]

    @property
    def ops_with_rules(self) -> list[str]:
        return self._loaded.ops_with_rules

    @property
    def samples(self) -> dict[str, Sample]:
        """By mode, the cases that it runs if not all. A mode that is asked for runs all."""
        return {} if self._modes else self._loaded.sampled_modes

    @property
    def code_digest(self) -> str:
        return self._loaded.code_digest

    def wait_until_loaded(self) -> None:
        """Raises if the backend is not there, or lacks the device or a mode."""
        _ = self.modes

    def run(self, case: Case, mode: str) -> CaseResult:
        (result,) = self.run_all([case], mode)
        return result

    def run_all(self, cases: Iterable[Case], mode: str) -> Iterator[CaseResult]:
        """Each case's result, as it comes. Cases of one world size should stand side by side."""
        prepared = ([self._prepare(case) for case in batch] for batch in _batches(cases))
        batch: list[_Trial] = next(prepared, [])
        while batch:
            # The next batch's data is made once, and while the ranks work on this one.
            upcoming = cache(lambda: next(prepared, []))
            for trial, verdict, seconds in self._check_all(batch, mode, upcoming):
                yield self._record(trial, mode, verdict, seconds)
            batch = upcoming()

    def check(self, case: Case, mode: str, feed: Feed | None = None) -> Verdict:
        """Run a case, on its own data unless a feed is given, and judge it."""
        ((_, verdict, _),) = self._check_all([self._prepare(case, feed)], mode, lambda: None)
        return verdict

    def measure(
        self, case: Case, mode: str, timing: Timing, feed: Feed | None = None
    ) -> tuple[CaseResult, Timed | None]:
        """Time a case in its ranks, and judge the last call. Only a pass gets a time."""
        case.timed_graph()  # Raises unless it can be repeated.
        trial = replace(self._prepare(case, feed), timing=timing)
        ((_, verdict, seconds),) = self._check_all([trial], mode, lambda: None)
        timed = trial.timed[0] if trial.timed and verdict.status == Status.PASS else None
        return self._record(trial, mode, verdict, seconds), timed

    def check_prefix(self, prefix: Case, mode: str, feed: Feed) -> Verdict:
        """Run one of a case's prefixes on that case's data."""
        return self.check(prefix, mode, feed.first(len(prefix.fed_types)))

    def check_on_one_rank(self, case: Case, mode: str, feed: Feed) -> Verdict | None:
        """Run a case on the same values with nothing distributed, if it has such a form."""
        alone = case.on_one_rank()
        return self.check(alone, mode, self.feed(alone, feed.values)) if alone else None

    def feed(self, case: Case, values: Sequence[Array] | None = None) -> Feed:
        """A case's data for this backend. Given `values` take the place of the recipe's.

        Raises `NoBaselineError` for a call that has no right result.
        """
        rule = self.backend.split_rule
        own = case.own_feed(rule, lambda called, seed: self.baselines.of(called, seed))
        made = own or make_feed(case, rule, values)
        return replace(made, conventions=self._loaded.conventions)

    @property
    def _loaded(self) -> Loaded:
        return self.ranks.backend

    def _prepare(self, case: Case, feed: Feed | None = None) -> _Trial:
        rule, name = self.backend.split_rule, case.id
        try:
            for tensor in case.fed_types + case.requested_types:
                regions(tensor, rule)
            return _Trial(case, name, feed or self.feed(case))
        except NoBaselineError as error:
            return _Trial(case, name, error.verdict)
        except IndivisibleError as error:
            reason = error.cause
            return _Trial(case, name, Verdict(Status.UNSUPPORTED, reason, symptom="uneven split"))

    def _check_all(
        self, batch: list[_Trial], mode: str, meanwhile: Callable[[], object]
    ) -> Iterator[_Checked]:
        """Judge trials of one world size. `meanwhile` is called whenever the ranks get work."""
        yield from ((t, t.feed, 0.0) for t in batch if isinstance(t.feed, Verdict))
        yield from (self._conduct(trial, mode) for trial in batch if trial.case.conducts_itself)
        fed = (trial for trial in batch if not trial.case.conducts_itself)
        waiting = deque((trial, trial.feed) for trial in fed if isinstance(trial.feed, Feed))
        refused: list[tuple[_Checked, Feed, Case]] = []
        if not self.ranks.starts:  # Later ranks get what the first have imported.
            dtypes = (tensor.dtype for trial, _ in waiting for tensor in trial.case.types)
            note_dtypes(self.ranks.folder, dtypes)
        while waiting:
            try:
                pool = self.ranks.pool_for(batch[0].case.world_size, mode)
            except CannotRunError as error:
                verdict = Verdict(Status.NOT_RUN, str(error), symptom="no ranks")
                yield from ((trial, verdict, 0.0) for trial, _ in waiting)
                break
            jobs = [(trial.name, feed) for trial, feed in waiting]
            pool.submit(jobs, self._limits.timeout, batch[0].timing)
            meanwhile()
            while waiting:
                (trial, feed), began = waiting.popleft(), time.perf_counter()
                limit = self._limit(trial, mode)
                self.waiting_for = trial.name
                replies = pool.collect(limit)
                self.waiting_for = trial.name if self.ranks.cancelled else ""
                seconds = outcome.seconds(replies) or time.perf_counter() - began
                failure = outcome.failure(replies, trial.case.involved, limit)
                trial.reached.extend(outcome.reached(replies))
                if failure is None:
                    self._limits.note_finished(seconds)
                    if trial.timing:
                        trial.timed.append(outcome.timed(replies))
                    verdict = trial.case.judge(feed, outcome.records(replies))
                    yield trial, verdict, seconds
                    if self._must_restart(trial, mode, verdict):
                        self._restart()
                        break
                    continue
                if failure.status == Status.HANG:
                    self._limits.note_hang(trial.case)
                # An error can leave state behind, or a collective half done.
                harmless = outcome.is_harmless(replies) and not self._must_restart(
                    trial, mode, failure
                )
                refuses = failure.status == Status.UNSUPPORTED
                if spoilt := not (refuses or harmless):
                    self._restart()
                due = outcome.due_refusal(trial.case, feed, failure, replies)
                # A refusal, also one that was due, says nothing of the steps that ran before it.
                said_no = due.status == Status.PASS if due else refuses
                if (said_no or trial.case.runs_unknown_code) and (
                    ran := trial.case.prefixes()[: max(outcome.steps_done(replies), 0)]
                ):
                    refused.append(((trial, due or failure, seconds), feed, ran[-1]))
                else:
                    yield trial, due or failure, seconds
                if spoilt:
                    break

        for (trial, refusal, seconds), feed, prefix in refused:  # now that the ranks are idle
            yield trial, self._failure_before(prefix, mode, feed, refusal) or refusal, seconds

    def _conduct(self, trial: _Trial, mode: str) -> _Checked:
        began, alone = time.perf_counter(), self.baselines.alone
        try:
            verdict = trial.case.conduct(
                lambda called: ModelWorlds(called, mode, alone, self.ranks, self._limits)
            )
        except StoppedError as error:
            verdict = error.verdict
        return trial, verdict, time.perf_counter() - began

    def _restart(self) -> None:
        self.restarts += 1
        self.ranks.stop()

    def _must_restart(self, trial: _Trial, mode: str, verdict: Verdict) -> bool:
        if self.always_restarts and is_failure(verdict.status):
            return True
        if self._loaded.survives_errors:
            return False
        # A case that may crash, and has not, may still have written where it should not.
        tags = partial(trial.case.tags, self.backend.split_rule)
        return bool(self.known_failures and self.known_failures.may_crash(trial.name, mode, tags))

    def _limit(self, trial: _Trial, mode: str) -> float:
        tags = partial(trial.case.tags, self.backend.split_rule)
        known = self.known_failures
        return self._limits.of(
            trial.case, lambda: bool(known and known.expects_hang(trial.name, mode, tags))
        )

    def _failure_before(
        self, prefix: Case, mode: str, feed: Feed, later: Verdict
    ) -> Verdict | None:
        """A failure in the steps before a refusal outranks it, and a wrong result outranks all."""
        verdict, steps = self.check_prefix(prefix, mode, feed), prefix.step_count
        failed = is_failure(later.status)
        if not is_failure(verdict.status) or (failed and verdict.status != Status.WRONG):
            return None
        rest = f"what follows is {later.status}" if failed else "the backend refuses what follows"
        note = f"that is after step {steps}; {rest}"
        return replace(verdict, details=(*verdict.details, note), steps=verdict.steps or steps)

    def _record(self, trial: _Trial, mode: str, verdict: Verdict, seconds: float) -> CaseResult:
        result = case_result(trial.case, mode, self.backend.split_rule, verdict, seconds)
        result.reached = trial.reached
        return result


def find_mode(asked: str, backend: str, modes: Sequence[str]) -> str:
    """A mode as the backend spells it."""
    known = {mode.lower(): mode for mode in modes}
    if asked.strip().lower() not in known:
        raise InputError(f"backend {backend} has no mode {asked!r}; use {', '.join(known)}")
    return known[asked.strip().lower()]


def _batches(cases: Iterable[Case]) -> Iterator[list[Case]]:
    """Runs of cases with one world size, of bounded length and bounded data."""
    batch: list[Case] = []
    elements = world = 0
    for case in cases:
        size = case.elements
        full = len(batch) == _BATCH_CASES or elements + size > _BATCH_ELEMENTS
        if batch and (full or case.world_size != world):
            yield batch
            batch, elements = [], 0
        batch.append(case)
        elements, world = elements + size, case.world_size
    if batch:
        yield batch
