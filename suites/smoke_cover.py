"""The smoke level's cover: the standard cases that exercise the most for the time that they take.

The choice knows how long each kind of case takes, and nothing of which cases fail.
"""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from statistics import fmean

from sbpcheck.oracle.cases.case import Case
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.oracle.cases.program import ProgramCase
from sbpcheck.suites.exercised import exercised

# A backend may refuse the case that met a condition, so meeting it again is worth something.
_WORTH_AGAIN = 0.05
_SECONDS_TO_JUDGE = 0.002


def choose(
    candidates: Iterable[str], met: Iterable[str], cost: Callable[[Case], float], budget: float
) -> list[str]:
    """Greedily, the most useful first, until their costs add up to the budget."""
    times_met = Counter(condition for name in met for condition in exercised(parse_id(name)))
    costs, weights = {}, {}
    for name in candidates:
        costs[name], weights[name] = cost(case := parse_id(name)), exercised(case)

    def worth(name: str) -> float:
        gains = (weight * _WORTH_AGAIN ** times_met[x] for x, weight in weights[name].items())
        return math.fsum(gains) / costs[name]

    # A case's worth only falls, so it is worked out anew only when it seems to be the best.
    queue, chosen = [(-worth(name), name) for name in costs], []
    heapq.heapify(queue)
    while queue and budget > 0:
        before, name = heapq.heappop(queue)
        if (now := -worth(name)) > before:
            heapq.heappush(queue, (now, name))
            continue
        chosen.append(name)
        times_met.update(weights[name].keys())
        budget -= costs[name]
    return chosen


class Costs:
    """The seconds that a case should take: for each op, the mean of the timed cases like it."""

    def __init__(self, timed: Iterable[tuple[Case, float]]) -> None:
        seconds = defaultdict(list)
        for case, taken in timed:
            if len(ops := _ops(case)) == 1:
                seconds[(ops[0], *_kind(case))].append(taken)
                seconds[("", *_kind(case))].append(taken)
        self._means = {kind: fmean(each) for kind, each in seconds.items()}

    def __call__(self, case: Case) -> float:
        any_op = self._means.get(("", *_kind(case)), max(self._means.values()))
        own = (self._means.get((op, *_kind(case)), any_op) for op in _ops(case))
        return _SECONDS_TO_JUDGE + sum(own)


def _ops(case: Case) -> list[str]:
    """A scenario counts as one."""
    if not isinstance(case, ProgramCase):
        return ["/".join(case.name.split("/")[:2])]
    return [op for op in case.ops if op != "cast"] or ["cast"]


def _kind(case: Case) -> tuple[int, int, bool]:
    return case.world_size, case.mesh.ndim, "grad" in case.tags()
