"""The regression gate: whether one run of benchmarks is slower than another, beyond their noise.

Whatever else a machine does can only add to a time. So a benchmark is judged by its fastest
sample, relative to the machine's best speed at the time. What is left is the chance that all of
its rounds were disturbed. The run's own rounds show how often that happens, and by how much.
"""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from sbpcheck.oracle import InputError
from sbpcheck.oracle.judge.verdict import Status
from sbpcheck.reports.bench_text import benchmark_name, series_name, size_name, time_name
from sbpcheck.reports.benchmarks import Benchmarks, Measurement, Round
from sbpcheck.reports.text import backend_line, first_few

# However quiet the runs are, less than this is no regression: of a benchmark or of a series, and
# of the median of a run.
_LEAST_SLOWDOWN, _LEAST_OF_A_RUN = 1.5, 1.35
_FEWEST_IN_A_SERIES, _FEWEST_IN_A_RUN = 3, 10
_FALSE_ALARMS = 0.01  # in comparisons of the same code, were rounds independent
_LUCK = 1.1  # by which the base's fastest sample may beat an undisturbed one
# Counted among the delays of every run, so that one with few rounds is not taken for quiet.
_USUAL_DELAYS = (1.0, 1.1, 1.25, 1.5, 2.0)
_MORE_BYTES, _HEADER_BYTES = 1.25, 4096
_SHOWN = 20

Pair = tuple[Measurement, Measurement]  # a benchmark in the base, and now


@dataclass(frozen=True)
class Change:
    """How many times as long a benchmark takes now, or the median one of a group."""

    name: str
    ratio: float
    limit: float  # the most that noise explains
    members: Sequence[Pair]

    @property
    def slower(self) -> bool:
        return self.ratio > self.limit

    @property
    def suspect(self) -> bool:
        return self.slower or self.ratio > _LEAST_SLOWDOWN


@dataclass
class Comparison:
    base: Benchmarks
    new: Benchmarks
    slowdown: float = 1.0  # how many times as long the machine takes now, for the same work
    benchmarks: list[Change] = field(default_factory=list)
    series: list[Change] = field(default_factory=list)
    whole: list[Change] = field(default_factory=list)  # one, if there are enough benchmarks
    broken: list[Measurement] = field(default_factory=list)
    wasteful: list[Pair] = field(default_factory=list)
    missing: list[Measurement] = field(default_factory=list)

    @property
    def changes(self) -> list[Change]:
        return [*self.whole, *self.series, *self.benchmarks]

    def suspects(self) -> set[tuple[str, str]]:
        """The keys of the benchmarks that more rounds may clear, or convict."""
        # One that only a slow machine explains is included, as the machine may yet calm down.
        return {
            pair[1].key
            for change in self.changes
            for pair in change.members
            if change.suspect or _time_ratio(pair) > _LEAST_SLOWDOWN
        }

    def exit_code(self) -> int:
        """1 for a regression; 3 if the runs cannot rule one out."""
        if self.broken or self.wasteful or any(change.slower for change in self.changes):
            return 1
        whole = self.new.complete and all(m.status != Status.NOT_RUN for m in self.new.measurements)
        return 0 if whole and self.benchmarks else 3


def check_comparable(base: Benchmarks, new: Benchmarks) -> None:
    """Versions and even backends may differ, as they may be what is compared."""
    was, now = (
        run.backend.device.strip().lower() + " with --share-gpus" * run.hardware.shared_gpus
        for run in (base, new)
    )
    if was != now:
        raise InputError(f"the base ran on {was}, and this run on {now}; give a base like it")


def compare(base: Benchmarks, new: Benchmarks) -> Comparison:
    """By id and mode. Only what passed in the base can regress."""
    check_comparable(base, new)
    found, now, pairs = Comparison(base, new), {m.key: m for m in new.measurements}, []
    for was in (m for m in base.measurements if m.status == Status.PASS):
        if was.key not in now or now[was.key].status == Status.NOT_RUN:
            found.missing.append(was)
        elif now[was.key].status != Status.PASS:
            found.broken.append(now[was.key])
        elif _rounds(was) and _rounds(now[was.key]):
            pairs.append((was, now[was.key]))
    found.wasteful = [pair for pair in pairs if _sends_more(*pair)]
    if pairs:
        _compare_times(found, pairs)
    return found


def _compare_times(found: Comparison, pairs: Sequence[Pair]) -> None:
    delays = _delays(found.new)
    found.slowdown = statistics.median(map(_machine_slowdown, pairs))
    # If the machine has become slower, the benchmarks may be slower by as much. If it has become
    # faster, we expect each to be faster too, but only by the speed-up that three quarters of them
    # show, and their median by half of the machine's: a busy machine slows only some benchmarks.
    gained = float(np.quantile(list(map(_time_ratio, pairs)), 0.75))
    asked_of_each, asked_of_all = (
        min(max(found.slowdown, gained), 1.0),
        min(found.slowdown, 1.0) ** 0.5,
    )

    def change(name: str, members: Sequence[Pair], asked: float, limit: float) -> Change:
        ratios = (_time_ratio(pair) / max(_machine_slowdown(pair), asked) for pair in members)
        return Change(name, statistics.median(ratios), limit, members)

    by_series = defaultdict(list)
    for pair in pairs:
        noise = _LUCK * _delay(delays, [pair], _FALSE_ALARMS / len(pairs))
        name = benchmark_name(pair[1], found.new)
        found.benchmarks.append(change(name, [pair], asked_of_each, max(noise, _least([pair]))))
        by_series[series_name(pair[1], found.new)].append(pair)
    # The members of a group may share a slow spell, so it is taken to be as noisy as one of them.
    for name, members in by_series.items():
        if len(members) >= _FEWEST_IN_A_SERIES:
            limit = max(_delay(delays, members, _FALSE_ALARMS), _least(members))
            found.series.append(change(name, members, asked_of_each, limit))
    if len(pairs) >= _FEWEST_IN_A_RUN:
        limit = max(_delay(delays, pairs, _FALSE_ALARMS), _LEAST_OF_A_RUN)
        found.whole.append(change("the whole run", pairs, asked_of_all, limit))


def _least(members: Sequence[Pair]) -> float:
    """Where the base's rounds lie far apart, its fastest was luck, so the usual one counts."""
    usual = (
        statistics.median(each.fastest for each in _rounds(was)) / _fastest(was)
        for was, _ in members
    )
    return max(_LUCK * statistics.median(usual), _LEAST_SLOWDOWN)


def _rounds(m: Measurement) -> list[Round]:
    return m.rounds or ([Round(min(m.samples))] if m.samples else [])


def _fastest(m: Measurement) -> float:
    return min(each.fastest for each in _rounds(m))


def _time_ratio(pair: Pair) -> float:
    return _fastest(pair[1]) / _fastest(pair[0])


def _machine_slowdown(pair: Pair) -> float:
    before, after = ([each.fixed_work for each in m.rounds if each.fixed_work] for m in pair)
    return min(after) / min(before) if before and after else 1.0


def _delays(run: Benchmarks) -> list[float]:
    """For each round of each benchmark, its fastest sample over the benchmark's fastest."""
    repeated = (m for m in run.measurements if len(m.rounds) > 2)
    return [*_USUAL_DELAYS, *(each.fastest / _fastest(m) for m in repeated for each in m.rounds)]


def _delay(delays: Sequence[float], members: Sequence[Pair], chance: float) -> float:
    """The delay that all rounds of a typical member exceed, with that chance."""
    rounds = statistics.median_low(len(_rounds(now)) for _, now in members)
    return float(np.quantile(delays, 1 - chance ** (1 / rounds)))


def _sends_more(was: Measurement, now: Measurement) -> bool:
    if was.sent_bytes is None or now.sent_bytes is None or was.counted_by != now.counted_by:
        return False
    return now.sent_bytes > _MORE_BYTES * was.sent_bytes + _HEADER_BYTES


def comparison_lines(found: Comparison) -> Iterator[str]:
    new = found.new
    yield ""
    for label, run in (("base", found.base), ("new", new)):
        state = "" if run.complete else ", incomplete"
        yield f"{label}: {backend_line(run.backend)}, started {run.started}{state}"
    yield ""
    changes = sorted(found.changes, key=lambda change: (-len(change.members), -change.ratio))
    sections = {
        "slower": [_change_line(change) for change in changes if change.slower],
        "passed, and now do not": [
            f"{m.status}  {benchmark_name(m, new)}  {m.reason}" for m in found.broken
        ],
        "send more": [
            f"{size_name(was.sent_bytes or 0)} -> {size_name(now.sent_bytes or 0)}  "
            f"{benchmark_name(now, new)}"
            for was, now in found.wasteful
        ],
        "too noisy to tell; time them again with --compare": [
            _change_line(change) for change in changes if change.suspect and not change.slower
        ],
        "passed, and are now missing": [benchmark_name(m, found.base) for m in found.missing],
    }
    for title, lines in sections.items():
        if lines:
            yield f"{title} ({len(lines)}):"
            yield from first_few(lines, _SHOWN)
    if found.benchmarks:
        ratio = statistics.median(_time_ratio(change.members[0]) for change in found.benchmarks)
        limit = statistics.median(change.limit for change in found.benchmarks)
        yield (
            f"{len(found.benchmarks)} compared: the median one takes {ratio:.2f} times as long, "
            f"and a fixed workload takes {found.slowdown:.2f} times as long; "
            f"the median limit is {limit:.2f}"
        )
    unsure = "is undecided, as benchmarks did not run or the runs have none in common"
    yield f"the regression gate {({0: 'passes', 1: 'fails', 3: unsure})[found.exit_code()]}"


def _change_line(change: Change) -> str:
    (was, now), *others = change.members
    detail = (
        f"the median of {len(change.members)}"
        if others
        else f"at best {time_name(_fastest(was))} -> {time_name(_fastest(now))}"
    )
    return f"{change.ratio:5.2f} times (limit {change.limit:.2f})  {change.name}  {detail}"
