"""The smoke level's cover: the standard cases that exercise the most for the time that they take.

The choice knows nothing of any backend, or of which cases fail.
"""

import heapq
import math
from collections import Counter
from collections.abc import Iterable

from sbpcheck.oracle.cases.case import Case
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.oracle.cases.program import ProgramCase
from sbpcheck.oracle.programs.graph import Step
from sbpcheck.suites.exercised import exercised

# A backend may refuse the case that met a condition, so meeting it again is worth something.
_WORTH_AGAIN = 0.15
_COST_OF_A_TENSOR = 2  # in a scenario, which runs several steps forward and backward


def choose(candidates: Iterable[str], met: Iterable[str], budget: float) -> list[str]:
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


def cost(case: Case) -> float:
    """About 1 for an op on one matrix on two ranks. Each rank does all of the planning."""
    ranks = max(case.world_size, 2) / 2
    if not isinstance(case, ProgramCase):
        return _COST_OF_A_TENSOR * len(case.types) * ranks * case.mesh.ndim
    planning = sum(_layouts_to_try(case, step) ** case.mesh.ndim for step in case.steps)
    return ranks * planning * (2 if case.grad else 1) + case.elements / 2**16


def _layouts_to_try(case: ProgramCase, step: Step) -> float:
    """On one mesh axis, as a multiple of those of one matrix."""
    if step.op == "cast":
        return 0.7
    return max(1.0, sum(x.ndim + 1 for x in case.operand_types(step)) / 3)
