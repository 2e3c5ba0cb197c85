"""Which of a backend's runs follow one another, which of them are whole, and which one leads."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from sbpcheck.oracle.judge.verdict import Status
from sbpcheck.reports.site.entries import BenchEntry, Entry, RunEntry
from sbpcheck.reports.site.history import History
from sbpcheck.reports.site.runs import changes_between

# Of the last whole run's cases. Some come and go with the seed, the machine or the framework.
_SHARE_OF_A_WHOLE_RUN = 0.9
# On this many days with no whole run between, a smaller selection has become the routine.
_DAYS_TO_TAKE_OVER = 7

E = TypeVar("E", bound=Entry)


class Track(Generic[E]):
    """Runs of the same thing, oldest first. Runs on different tracks never hide each other."""

    def __init__(self, entries: list[E]) -> None:
        self.entries = entries
        self.partial: dict[str, str] = {}  # by key, why a run is not whole
        self._leader: E | None = None
        of_level: dict[str, E] = {}
        days: dict[str, set[float]] = defaultdict(set)
        for entry in entries:
            last = of_level.get(_level(entry), self._leader) if _level(entry) else self._leader
            flaw = _flaw(entry)
            if not flaw and last and (flaw := _shortfall(entry, last)) and entry.size > 1:
                days[entry.selection].add(_day(entry) // 1)
                flaw = "" if len(days[entry.selection]) >= _DAYS_TO_TAKE_OVER else flaw
            if flaw:
                self.partial[entry.key] = flaw
                continue
            days.clear()
            of_level[_level(entry)] = entry
            if not (self._leader and _yields_to(entry, self._leader)):
                self._leader = entry

    @property
    def headline(self) -> E:
        """The last whole run; or if none is whole, the last of those that got furthest."""
        usable = [entry for entry in self.entries if entry.table] or self.entries
        if self._leader and self._leader.table:
            return self._leader
        return max(reversed(usable), key=lambda entry: entry.ran)

    def before(self, number: int) -> E | None:
        """What a run is compared with: the last whole one, of the same selection if possible."""
        selection = self.entries[number].selection
        return max(
            (entry for entry in reversed(self.entries[:number]) if entry.table),
            key=lambda entry: (entry.key not in self.partial, entry.selection == selection),
            default=None,
        )


@dataclass
class Backend:
    """What one backend did on one device. Its version may change on the way."""

    label: str
    tracks: list[Track[RunEntry]]  # those of sbpcheck's own suites first
    benches: Track[BenchEntry]


def backends_of(history: History) -> list[Backend]:
    """In the order in which the history first met each."""
    return [
        Backend(label, _tracks(_of(label, history.runs)), Track(_of(label, history.benches)))
        for label in dict.fromkeys(entry.label for entry in history.entries)
    ]


def update_changes(track: Track[RunEntry], history: History) -> None:
    """Compare each run with the one before it, unless the history already has that comparison."""
    keys = {run.key for run in track.entries}
    for number, run in enumerate(track.entries):
        since, before = run.changes and run.changes.since, track.before(number)
        if run.table and before and since != before.key:
            run.changes = changes_between(before, run, history.pieces)
        elif since not in keys:
            run.changes = None


def _of(label: str, entries: Sequence[E]) -> list[E]:
    own = (entry for entry in entries if entry.label == label)
    return sorted(own, key=lambda entry: entry.started or 0.0)


def _tracks(runs: Sequence[RunEntry]) -> list[Track[RunEntry]]:
    """Runs of sbpcheck's own suites are on one track if shared suites connect them."""
    connected: list[set[str]] = []
    for suites in (set(dict(run.suites)) for run in runs if not run.subject):
        joined = suites.union(*(each for each in connected if each & suites))
        connected = [each for each in connected if not each & suites] + [joined] * bool(joined)
    by_track: dict[object, list[RunEntry]] = defaultdict(list)
    for run in runs:
        shared = (n for n, suites in enumerate(connected) if suites & set(dict(run.suites)))
        by_track[(run.subject, run.examples) if run.subject else next(shared, 0)].append(run)
    tracks = [Track(own) for own in by_track.values()]
    return sorted(tracks, key=lambda track: (track.headline.subject, -track.headline.size))


def _flaw(entry: Entry) -> str:
    """Why a run is not whole, whatever the other runs are."""
    if not entry.complete:
        return "stopped early"
    if not isinstance(entry, RunEntry):
        return "" if entry.ran else "timed nothing"
    if entry.parts > 1:
        return f"part {entry.part} of {entry.parts}"
    if entry.retry:
        return "a rerun of failures"
    return "" if entry.ran else "ran no case"


def _shortfall(entry: Entry, last: Entry) -> str:
    """How it falls short of the last whole run."""
    is_run = isinstance(entry, RunEntry)
    share = 1.0 if _level(last) and not _level(entry) else _SHARE_OF_A_WHOLE_RUN
    if entry.size < share * last.size and _level(entry) in ("", _level(last)):
        return f"only {entry.size:,} of {last.size:,} {'cases' if is_run else 'benchmarks'}"
    if not is_run and entry.gate == 1 and entry.ran < last.ran:
        return "benchmarks failed"
    if entry.ran + 1 < _SHARE_OF_A_WHOLE_RUN * min(last.ran, entry.size):
        return f"only {entry.ran:,} of {entry.size:,} {'ran' if is_run else 'were timed'}"
    if _has_numbers(last) and not _has_numbers(entry) and entry.size > 1:
        return "no case gave a result"
    return ""


def _yields_to(entry: Entry, leader: Entry) -> bool:
    """The smoke level is whole, and has a trend, but says less than a recent run of more cases."""
    is_smaller = _level(entry) == "smoke" != _level(leader) and entry.size < leader.size
    return is_smaller and _day(entry) - _day(leader) < _DAYS_TO_TAKE_OVER


def _day(entry: Entry) -> float:
    return (entry.started or 0.0) / 86_400


def _level(entry: Entry) -> str:
    return entry.level if isinstance(entry, RunEntry) else ""


def _has_numbers(entry: Entry) -> bool:
    """A broken machine makes every case fail. So may a check, and that is its result."""
    if not isinstance(entry, RunEntry) or entry.examples:
        return True
    return any(status in (Status.PASS, Status.WRONG) for status, _ in entry.counts)
