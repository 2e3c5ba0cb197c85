"""The order of a run, its pieces, and the number of its jobs."""

from collections import Counter
from functools import cache
from itertools import groupby

import pytest

from sbpcheck.oracle import InputError
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.run.job_count import automatic_jobs, parse_jobs, usable_cores, usable_memory
from sbpcheck.run.order import breadth_first
from sbpcheck.run.parallel_jobs import pieces_of
from sbpcheck.suites.axes import Level
from sbpcheck.suites.catalog import SUITES, listed

GB = 2**30


@cache
def ordered(level, suites=tuple(SUITES)):
    cases = sorted(map(parse_id, listed(level, suites)), key=lambda case: case.world_size)
    return [case for case, _ in breadth_first([(case, "eager") for case in cases])]


def first_op(case):
    return case.id.partition("/")[0]


@pytest.mark.parametrize("selection", [[Level.SMOKE], [Level.STANDARD, ("reduce", "loss")]])
def test_the_first_tenth_has_every_op_and_every_common_number_of_ranks(selection):
    cases = ordered(*selection)
    assert sorted(case.id for case in cases) == sorted(listed(*selection))
    tenth = cases[: len(cases) // 10]
    assert set(map(first_op, tenth)) == set(map(first_op, cases))
    sizes = Counter(case.world_size for case in cases)
    common = {size for size, count in sizes.items() if count > len(cases) / 20}
    assert common <= {case.world_size for case in tenth}
    assert len(list(groupby(case.world_size for case in cases))) <= 6 * len(sizes)


def test_the_smoke_cases_come_first():
    smoke = set(listed(Level.SMOKE, ("reduce", "loss")))
    assert {case.id for case in ordered(Level.STANDARD, ("reduce", "loss"))[: len(smoke)]} == smoke


def test_a_short_run_keeps_the_order_that_was_asked_for():
    work = [(parse_id(f"cast/2/f32:{n}:S0/to=B"), "eager") for n in range(150, 0, -1)]
    assert breadth_first(work) == work


@pytest.mark.parametrize("jobs", [1, 2, 8])
def test_pieces_keep_the_order_and_each_needs_one_set_of_ranks(jobs):
    cases = ordered(Level.SMOKE)
    pieces = [piece for piece, _ in pieces_of([(case, "eager") for case in cases], jobs)]
    assert [case for piece in pieces for case in piece] == cases
    assert all(len({case.world_size for case in piece}) == 1 for piece in pieces)
    assert jobs == 1 or max(map(len, pieces)) <= len(cases) / jobs / 2


@pytest.mark.parametrize(
    ("count", "process_per_rank", "cores", "memory", "jobs"),
    [
        (9000, True, 1, 64 * GB, 1),
        (9000, True, 2, 64 * GB, 2),
        (9000, True, 8, 64 * GB, 4),
        (9000, False, 4, 64 * GB, 4),
        (9000, True, 128, 64 * GB, 8),
        (9000, True, 16, 5 * GB, 2),
        (9000, True, 16, GB, 1),
        (100, False, 16, 64 * GB, 1),
    ],
)
def test_jobs_follow_cores_memory_and_cases(count, process_per_rank, cores, memory, jobs):
    cases = [parse_id("cast/4/f32:4:S0/to=B")] * count
    assert automatic_jobs(cases, process_per_rank, cores, memory) == jobs


def test_a_containers_quotas_count(tmp_path):
    unlimited = usable_cores(tmp_path), usable_memory(tmp_path)
    for cpu, memory, want in [("max 100000", "max", unlimited), ("50000 100000", "9", (1, 9))]:
        (tmp_path / "cpu.max").write_text(f"{cpu}\n")
        (tmp_path / "memory.max").write_text(f"{memory}\n")
        assert (usable_cores(tmp_path), usable_memory(tmp_path)) == want


def test_jobs_are_a_number_or_auto():
    assert [parse_jobs(text) for text in (" Auto", "3 ")] == [None, 3]
    for text in ("0", "65", "1.5", "", "all"):
        with pytest.raises(InputError, match="use auto, or 1 to 64"):
            parse_jobs(text)
