"""What the built-in adapters do for benchmarks, and the bytes that seven casts move."""

import importlib.util

import pytest
from test_bench import benchmark_of

from sbpcheck.ranks.session import Session

SIZE = 4 * 256 * 256
# In tensor sizes: the least, and what was measured of DTensor on gloo without sbpcheck.
SEVEN = {
    "4/f32:256x256:S0/to=B": (3, 3.02),
    "4/f32:256x256:P/to=B": (6, 6.03),
    "4/f32:256x256:S0/to=S1": (0.75, 3.02),
    "4/f32:256x256:P/to=S0": (3, 6.03),
    "2x2/f32:256x256:S0,S1/to=S1,S0": (0.5, 3.01),
    "2x2/f32:256x256:S0,B/to=B,S0": (1, 2.01),
    "2x2/f32:256x256:P,P/to=B,B": (6, 8.02),
}
KINDS = ["all_gather", "all_reduce", "all_to_all", "reduce_scatter"]


def needs(module):
    return pytest.mark.skipif(not importlib.util.find_spec(module), reason=f"it needs {module}")


def measured(backend, mode, names=SEVEN):
    """The first four are each one collective, which every one of these adapters has raw."""
    with Session(backend) as session:
        each = [benchmark_of(session, f"cast/{name}", mode) for name in names]
        for benchmark in each:
            benchmark.run_round()
    made = [benchmark.measurement for benchmark in each]
    assert [m.status for m in made] == ["pass"] * len(names)
    assert [m.collective for m in made if m.raw_median] == KINDS
    return made


def test_sim_sends_the_least_but_for_two_reductions_in_a_row():
    made = measured("sim", "eager")
    assert [m.least_bytes / SIZE for m in made] == [least for least, _ in SEVEN.values()]
    assert [m.sent_bytes / SIZE for m in made] == [3, 6, 0.75, 3, 0.5, 1, 8]
    all_to_all = made[2]
    assert all_to_all.algorithm_bandwidth == pytest.approx(SIZE / 4 / all_to_all.median, rel=1e-3)
    assert all_to_all.bus_bandwidth == pytest.approx(all_to_all.algorithm_bandwidth * 0.75, 1e-3)


@needs("torch")
def test_dtensor_sends_what_was_measured_without_sbpcheck():
    made = measured("dtensor", "eager")
    wanted = [sent for _, sent in SEVEN.values()]
    assert [m.sent_bytes / SIZE for m in made] == pytest.approx(wanted, abs=0.02)
    assert all("wchar" in m.counted_by for m in made)


@needs("torch")
def test_the_barriers_own_bytes_are_not_counted():
    free = [f"4/f32:8x8:B/to={to}" for to in ("S0", "S1", "B")]
    made = measured("dtensor", "eager", [*list(SEVEN)[:4], *free])
    assert [m.sent_bytes for m in made[4:]] == [0, 0, 0]


@pytest.mark.parametrize(
    ("backend", "mode"),
    [
        pytest.param("jax", "explicit-jit", marks=needs("jax")),
        pytest.param("mpi", "eager", marks=needs("mpi4py")),
    ],
)
def test_bytes_that_cannot_be_measured_are_not_given(backend, mode):
    names = [f"2/f32:4x4:{cast}" for cast in ("S0/to=B", "P/to=B", "S0/to=S1", "P/to=S0")]
    assert {m.sent_bytes for m in measured(backend, mode, names)} == {None}
