"""The search for faults among generated programs."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count, cycle

import hypothesis

from sbpcheck.gate.expectations import Entry, Expectations
from sbpcheck.oracle.cases.case import Case
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.oracle.judge.verdict import is_failure
from sbpcheck.ranks.session import Session
from sbpcheck.reports.results import CaseResult
from sbpcheck.suites.axes import Draw, Level
from sbpcheck.suites.catalog import listed
from sbpcheck.suites.fuzzer import programs
from sbpcheck.triage.shrinking import Shrunk, shrink

_BATCH = 150
# hypothesis starts each search with its simplest programs, which are the same for every seed.
_SKIPPED = 15
_SHRINK_SECONDS = 30.0  # for one failure; and for all that are left when the time is up


@dataclass
class Find:
    shrunk: Shrunk
    origin: str  # the generated program
    known: str  # the reason of an entry that expects such a failure
    undecided: bool  # whether it might have proved known, had it been shrunk to the end
    repeats: bool  # alone on fresh ranks
    count: int = 1

    @property
    def label(self) -> str:
        return "known" if self.known else "undecided" if self.undecided else "new"


@dataclass
class Search:
    session: Session
    expectations: Expectations | None
    counts: Counter[str] = field(default_factory=Counter)
    finds: list[Find] = field(default_factory=list)

    def run(
        self, seed: int, seconds: float, max_ranks: int, report: Callable[[Find], None]
    ) -> None:
        """Each new find is reported as soon as it is shrunk."""
        deadline, seen = time.monotonic() + seconds, set[tuple[str, str]]()
        even = self.session.backend.split_rule == "even"
        for mode, batch in zip(cycle(self.session.modes), batches(seed, max_ranks, even)):
            fresh = [case for case in batch if (case.id, mode) not in seen]
            failures: list[CaseResult] = []
            try:
                for result in self.session.run_all(sorted(fresh, key=lambda c: c.world_size), mode):
                    seen.add(result.key)
                    self.counts[result.status] += 1
                    failures += [result] * is_failure(result.status)
                    if time.monotonic() > deadline:
                        break
                failures.sort(key=lambda failure: len(failure.id))
                while failures:
                    self._look_into(failures[0], deadline + _SHRINK_SECONDS, report)
                    del failures[0]
            finally:  # After an interrupt, what was seen is kept as it is.
                for failure in failures:
                    self._look_into(failure, 0, report)
            if time.monotonic() > deadline:
                return

    def _look_into(
        self, failure: CaseResult, deadline: float, report: Callable[[Find], None]
    ) -> None:
        if self._counted(failure):
            return
        left, as_it_is = deadline - time.monotonic(), Shrunk(failure, failure, [], finished=False)
        shrunk = shrink(self.session, failure, min(left, _SHRINK_SECONDS)) if left > 0 else as_it_is
        if shrunk and self._counted(shrunk.smallest):
            return
        found = shrunk or as_it_is
        entries = self._expecting(found.smallest.status)
        known = self._known(found, entries)
        # Until it is shrunk, it may hold a known fault among steps that have no part in it.
        undecided = bool(entries and not known and shrunk and not shrunk.finished)
        self.finds.append(Find(found, failure.id, known, undecided, repeats=shrunk is not None))
        report(self.finds[-1])

    def _counted(self, failure: CaseResult) -> bool:
        find = next(
            (
                each
                for each in self.finds
                if each.shrunk.explains(failure, self.session.backend.split_rule)
            ),
            None,
        )
        if find:
            find.count += 1
        return find is not None

    def _expecting(self, status: str) -> list[Entry]:
        entries = self.expectations.entries if self.expectations else ()
        return [e for e in entries if e.holds_for(self.session.backend) and status in e.status]

    def _known(self, shrunk: Shrunk, entries: Sequence[Entry]) -> str:
        """The reason of an entry for it, or for a listed case that has all that it has."""
        found, backend = shrunk.smallest, self.session.backend
        case = parse_id(found.id)
        level = (self.expectations and self.expectations.level) or Level.STANDARD
        relatives = listed(level, [case.suite]) if entries else []
        for name in [found.id, *(n for n in relatives if case.ops[-1] in n)]:
            for entry in (e for e in entries if not e.ids.texts or e.ids.match([name])):
                tags = parse_id(name).tags(backend.split_rule)
                other = CaseResult(name, found.mode, "", found.status, 0, tags)
                if entry.matches(other) and shrunk.is_part_of(other):
                    return entry.reason
        return ""


def batches(seed: int, max_ranks: int, even: bool) -> Iterator[list[Case]]:
    """Programs without end. The seed and hypothesis's version decide them."""
    for number in count():
        drawn: list[Case] = []

        @hypothesis.seed(Draw(f"fuzz/{seed}/{number}").pick(range(2**62)))
        @hypothesis.settings(
            max_examples=_BATCH + _SKIPPED,
            phases=[hypothesis.Phase.generate],
            database=None,
            deadline=None,
            derandomize=False,
            suppress_health_check=list(hypothesis.HealthCheck),
        )
        @hypothesis.given(programs(max_ranks=max_ranks, even=even))
        def collect(case: Case) -> None:
            drawn.append(case)  # noqa: B023 - it is called before the next turn

        collect()
        yield list(dict.fromkeys(drawn[_SKIPPED:]))
