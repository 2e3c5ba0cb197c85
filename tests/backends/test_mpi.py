"""`sim` over a real MPI library."""

import importlib.util
import os

import pytest

from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.ranks.session import Session

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("mpi4py"), reason="it needs mpi4py")


def test_passes_what_needs_care_between_processes():
    names = [
        "cast/3/bf16:5x7:P/to=S1",
        "cast/3/f64:5x7:Pmax/to=B/data=nan",
        "cast/3/bool:1x2:Pmin/to=S0",
        "cast/2@2,0/f32:5x7:P/to=S1/mesh=2@1-2/grad=P",
        "gather/2@1-2/f32:4x6:B/i64:8:S0/axis=0/+cast/to=B/mesh=1",
        # Only some ranks see the bad index, and rank 0 is not on the mesh.
        "embedding/2@1-2/f32:4x6:B/i64:2:S0/+cast/to=B/mesh=1/data=index-too-large",
        "cross_entropy/3/f32:7x5:S1/i64:7:B/reduction=mean/grad=B",
        "send/3/f16:3:S0/groups=0,1,2/root=2/peer=0",
        "all_to_all/3/i8:3x2:S0/groups=0,2",
    ]
    with Session("mpi") as session:
        results = list(session.run_all(map(parse_id, names), "eager"))
    assert {result.id: result.status for result in results} == dict.fromkeys(names, "pass")


def test_the_data_moves_through_mpi(sbpcheck):
    names = ["cast/2/f32:4:P/to=B", "cast/2/f32:4:S0/to=B", "cast/2/f32:4:B/to=S0"]
    assert sbpcheck("run", *names, "--backend", "planted_mpi:MaxForSum").returncode == 1
    assert list(sbpcheck.statuses().values()) == ["wrong", "pass", "pass"]


def test_a_launcher_of_another_library_is_named(sbpcheck, tmp_path):
    """Such a launcher starts processes that are each a world of their own."""
    launcher = tmp_path / "mpiexec"
    launcher.write_text('#!/bin/sh\nshift 2\n"$@" & "$@"\n')
    launcher.chmod(0o755)
    environment = {**os.environ, "SBPCHECK_MPIEXEC": str(launcher)}
    done = sbpcheck("run", "cast/2/f32:4:P/to=B", "--backend", "mpi", env=environment)
    assert done.returncode == 3
    assert "gives a world of 1" in done.stdout
