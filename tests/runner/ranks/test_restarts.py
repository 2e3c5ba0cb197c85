"""Ranks restart only when they may be spoiled, and only an adapter's own word says when."""

import os

import pytest
from unruly import act

from sbpcheck.backends.registry import load


def pools_started(sbpcheck, tmp_path, backend, names, *options):
    """The second of them runs on the ranks of the first, unless those were restarted."""
    pids = tmp_path / "pids"
    environment = os.environ | {"UNRULY_PIDS": str(pids)}
    sbpcheck("run", *names, "--backend", f"unruly:{backend}", *options, env=environment)
    assert sbpcheck.statuses()[names[-1]] == "pass"
    results = sbpcheck.results()
    assert len(pids.read_text().split()) >= 3 * results["rank_starts"]
    assert results["restarts"] == results["rank_starts"] - 1
    return results["rank_starts"]


@pytest.mark.parametrize(
    ("backend", "first", "options", "starts"),
    [
        ("Hardy", "all raise", [], 1),
        ("Hardy", "all raise", ["--restart", "always"], 2),
        ("Hardy", "one raises", [], 2),
        ("Hardy", "one raises, the rest refuse", [], 2),
        ("Hardy", "one aborts, the rest finish", [], 2),
        ("HardyButForThis", "all raise", [], 2),
        ("ChildOfHardy", "all raise", [], 2),
        ("Ranks", "all raise", [], 2),
    ],
)
def test_when_ranks_restart(sbpcheck, tmp_path, backend, first, options, starts):
    assert pools_started(sbpcheck, tmp_path, backend, [act(first), act("pass")], *options) == starts


@pytest.mark.parametrize(("name", "promised"), [("sim", True), ("faulty:DroppedSummand", False)])
def test_a_subclass_inherits_no_promise(name, promised):
    assert (load(name).runs_side_by_side, load(name).survives_errors) == (promised, promised)


@pytest.mark.parametrize(("backend", "several"), [("Hardy", True), ("Ranks", False)])
def test_jobs_are_automatic_only_where_the_adapter_allows(sbpcheck, backend, several):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("it needs two cores")
    names = [f"cast/1/f32:1x{length}:B/to=B" for length in range(1, 601)]
    sbpcheck("run", *names, "--backend", f"unruly:{backend}")
    assert (sbpcheck.results()["rank_starts"] > 1) == several


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_the_first_ranks_start_with_ml_dtypes_only_if_they_need_it(sbpcheck, dtype):
    sbpcheck("run", f"cast/2/{dtype}:1:B/to=B", "--backend", "unruly:TellsItsImports")
    assert sbpcheck.results()["cases"][0]["reason"] == f"had ml_dtypes: {dtype == 'bf16'}"


def test_a_module_that_a_rank_imported_late_is_there_after_a_restart(sbpcheck):
    names = [f"cast/{mesh}/f32:1:B/to=B" for mesh in (1, 2)]
    sbpcheck("run", *names, "--backend", "unruly:ImportsLate")
    reasons = [case["reason"] for case in sbpcheck.results()["cases"]]
    assert reasons == ["had []", "had ['colorsys']"]
