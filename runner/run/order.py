"""The order of a run: breadth first, so that its first tenth is a good sample of it.

Starting ranks takes time, so the cases go in a few rounds of growing length. Within a round, those
that need the same ranks stand together, in the order in which they were selected.
"""

import math
import zlib
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import pairwise

from sbpcheck.oracle.calls.signature import split_head
from sbpcheck.oracle.cases.case import Case
from sbpcheck.ranks.session import Session
from sbpcheck.selection.sampling import in_sample, without_seed
from sbpcheck.suites.axes import Level
from sbpcheck.suites.catalog import VERSION, is_listed

Work = Sequence[tuple[Case, str]]  # cases, each with its mode

_GROWTH = 4  # from the end of one round to that of the next
_SHORTEST_ROUND = 20
_FEWEST_FOR_A_START = 8  # cases of a round, on average for each set of ranks


def schedule(cases: Sequence[Case], session: Session) -> list[tuple[Case, str]]:
    rule = session.backend.split_rule
    by_mode: dict[str, list[Case]] = {mode: [] for mode in session.modes}
    for case in sorted(cases, key=lambda case: case.world_size):
        for mode in session.modes_of(case):
            sample = None if case.runs_unknown_code else session.samples.get(mode)
            if not sample or in_sample(sample, case.id, partial(case.tags, rule)):
                by_mode.setdefault(mode, []).append(case)
    return breadth_first([(case, mode) for mode, own in by_mode.items() for case in own])


def breadth_first(work: Work) -> list[tuple[Case, str]]:
    """Of work in which the cases that need the same ranks stand together."""
    pools = len({(mode, case.world_size) for case, mode in work})
    if len(work) // 10 < max(_SHORTEST_ROUND, 2 * pools):
        return list(work)
    names = [without_seed(case.id) for case, _ in work]
    is_smoke = [is_listed(name, Level.SMOKE, VERSION) for name in names]
    turns = _turns(work, names, is_smoke)
    ranked = sorted(range(len(work)), key=lambda n: (not is_smoke[n], turns[n]))
    rounds = pairwise([0, *_ends_of_rounds(len(work), sum(is_smoke), pools), len(work)])
    return [work[n] for start, end in rounds for n in sorted(ranked[start:end])]


def _ends_of_rounds(cases: int, smoke: int, pools: int) -> list[int]:
    """One round ends at a tenth, and one with the smoke cases.

    Others end at 4 tenths and at quarters of a tenth, if they are worth their starts of ranks.
    """
    tenth, worthwhile = cases // 10, _GROWTH * max(_SHORTEST_ROUND, _FEWEST_FOR_A_START * pools)
    ends = [tenth, tenth * _GROWTH] if tenth >= 2 * worthwhile else [tenth]
    while ends[0] // _GROWTH >= worthwhile:
        ends.insert(0, ends[0] // _GROWTH)
    if not 0 < smoke < cases:
        return ends
    return sorted([smoke, *(end for end in ends if not smoke <= end < smoke * 1.5)])


def _turns(work: Work, names: Sequence[str], is_smoke: Sequence[bool]) -> list[float]:
    """Each op's cases are shuffled. Ops take turns, and one with 4 times the cases gets twice as
    many turns. Every op has the first turn.
    """
    families = defaultdict(list)
    for n, (case, mode) in enumerate(work):
        families[is_smoke[n], mode, case.suite, split_head(names[n])[0]].append(n)
    turns = [0.0] * len(work)
    for family in families.values():
        family.sort(key=lambda n: zlib.crc32(f"{names[n]} {work[n][1]}".encode()))
        for turn, n in enumerate(family):
            turns[n] = turn / math.sqrt(len(family))
    return turns
