"""What running a failure again says about it."""

import os


def only_group(sbpcheck, backend, *names, **options):
    done = sbpcheck("run", *names, "--backend", f"faulty:{backend}", **options)
    (group,) = sbpcheck.results()["groups"]
    assert done.returncode == 1
    assert all(f"  {finding}\n" in done.stdout for finding in group["findings"])
    return group


def test_the_first_wrong_step_and_one_rank(sbpcheck):
    name = "cast/2/f32:4x2:S0/to=S1/+gather/i32:4:B/axis=0/+cast/to=B"
    group = only_group(sbpcheck, "LocalIndex", name)
    step, alone = group["findings"]
    assert group["rerun"] == "repeats"
    assert step.startswith("already wrong after step 2 (gather): rank 1 holds column 1")
    assert alone == "right on one rank, so the sharding causes it"


def test_a_failure_that_takes_no_sharding(sbpcheck):
    (alone,) = only_group(sbpcheck, "ChangedDtype", "cast/2/f32:4:S0/to=B")["findings"]
    assert alone.startswith("also fails on one rank")


def test_order_dependent(sbpcheck):
    names = ["cast/2/f32:4:S0/to=B", "cast/2/f32:5:S0/to=B", "cast/2/f32:4:P/to=B"]
    group = only_group(sbpcheck, "CachesByShape", *names)
    assert (group["id"], group["rerun"]) == (names[-1], "order-dependent")


def test_flaky(sbpcheck, tmp_path):
    environment = {**os.environ, "FAULTY_ONCE": str(tmp_path / "once")}
    group = only_group(sbpcheck, "WrongOnce", "cast/2/f32:4:B/to=S0", env=environment)
    assert group["rerun"] == "flaky"
    assert group["findings"] == ["flaky: alone on fresh ranks it is wrong 0 of 3 times"]


def test_another_failure_on_one_rank_says_nothing_of_the_sharding(sbpcheck):
    name, environment = "cast/2/f32:4:S0/to=B", {**os.environ, "HOLLOW_WRONG": "4"}
    sbpcheck("run", name, "--backend", "hollow:WrongOrRaising", env=environment)
    (group,) = sbpcheck.results()["groups"]
    assert (group["rerun"], group["findings"]) == ("repeats", [])
