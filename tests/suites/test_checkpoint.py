"""The suite `checkpoint` catches planted faults, and has grids of its own."""

import faulty
import pytest
from in_process import verdict

from sbpcheck.reports.grid import cast_grids
from sbpcheck.reports.results import CaseResult
from sbpcheck.suites.axes import Level
from sbpcheck.suites.catalog import listed


@pytest.mark.parametrize(
    ("backend", "name"),
    [
        (faulty.CheckpointWithoutOffsets, "checkpoint/2/f32:5x7:S0/to=S1/mesh=3"),
        (faulty.CheckpointWithoutOffsets, "checkpoint/2/f32:4x8:B/to=SS0,S0/mesh=2x2"),
        (faulty.CheckpointOfOneSummand, "checkpoint/2/f32:6x6:P/to=B/mesh=3"),
    ],
)
def test_a_listed_case_catches_a_faulty_checkpoint(backend, name):
    assert name in listed(Level.STANDARD, ["checkpoint"])
    assert (verdict(name).status, verdict(name, backend()).status) == ("pass", "wrong")


def test_a_failed_checkpoint_leaves_no_mark_in_the_grid_of_casts():
    cases = [
        CaseResult(f"{op}/2/f32:4:S0/to=B", "eager", op, status, 0.0)
        for op, status in [("cast", "pass"), ("checkpoint", "wrong")]
    ]
    lines = list(cast_grids(cases))
    assert [line.split()[0] for line in lines if "rows are src" in line] == ["casts", "checkpoints"]
    assert [line.split()[1] for line in lines if line.startswith("  S0")] == [".", "X"]
