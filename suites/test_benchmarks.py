"""The benchmarks under pytest-benchmark: `pytest --pyargs sbpcheck.suites.test_benchmarks`.

sbpcheck's pytest plugin makes one item for each chosen benchmark, and times it inside the ranks.
It collects this module only where it is named.
"""

from collections.abc import Callable, Sequence
from itertools import cycle
from typing import Any

import pytest

# The seconds of each sample, the name of the benchmark's series, and its other figures.
Timer = Callable[[], tuple[Sequence[float], str, dict[str, Any]]]

_clock = [0.0]


def slowest_rank() -> float:
    """A clock that moves by the ranks' own samples. The wall's would time shipping and judging."""
    return _clock[0]


@pytest.mark.benchmark(timer=slowest_rank)
def test_benchmark(sbp_timer: Timer, benchmark: Any) -> None:
    samples, benchmark.group, benchmark.extra_info = sbp_timer()
    upcoming, _clock[0] = cycle(samples), 0.0

    def replay() -> None:
        _clock[0] += next(upcoming)

    benchmark.pedantic(replay, rounds=len(samples))
