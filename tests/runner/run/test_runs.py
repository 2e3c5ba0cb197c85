"""Runs that are split, repeated, side by side, or short of disk."""

import errno
import json
import os
import resource
import subprocess
import sys

import pytest
from conftest import wait_until
from folders import PLANTED, SAMPLES
from unruly import act

from sbpcheck.reports.folder import Folder
from sbpcheck.reports.results import read_results

CASTS = ["--level", "smoke", "--suite", "cast", "--mesh", "2,3"]
FAULTY = [*CASTS, "--backend", "faulty:DroppedSummand"]
GOOD = "cast/2/f32:4:S0/to=B"


def test_pools_and_parts_give_the_statuses_of_one_plain_run(sbpcheck, tmp_path):
    assert sbpcheck("run", *FAULTY).returncode == 1
    plain = sbpcheck.results()
    assert {path.name for path in sbpcheck.out.iterdir()} == {
        "results.json",
        "junit.xml",
        "summary.md",
    }
    sbpcheck("run", *FAULTY, "--jobs", "3", "--out", tmp_path / "jobs")
    assert list(sbpcheck.statuses(tmp_path / "jobs").items()) == list(sbpcheck.statuses().items())

    parts, merged = [tmp_path / f"part{n}" for n in (1, 2, 3)], tmp_path / "merged"
    for number, folder in enumerate(parts, 1):
        sbpcheck("run", *FAULTY, "--part", f"{number}/3", "--out", folder)
    assert sbpcheck("merge", *reversed(parts), "--out", merged).returncode == 1
    assert sbpcheck.statuses(merged) == sbpcheck.statuses()
    whole = sbpcheck.results(merged)
    for key in ("complete", "plan", "groups"):
        assert whole[key] == plain[key]
    done = sbpcheck("diff", sbpcheck.out, merged)
    assert (done.returncode, f"same: {len(plain['cases'])}," in done.stdout) == (0, True)


def test_a_merge_states_no_condition_that_another_part_contradicts(sbpcheck, tmp_path):
    tensors = [("f32", 3), ("f32", 4), ("f64", 5), ("f32", 7), ("f64", 9), ("f32", 11)]
    names = [f"cast/2/{dtype}:{size}:S0/to=B" for dtype, size in tensors]
    parts = [tmp_path / "f64", tmp_path / "f32"]
    for number, folder in enumerate(parts, 1):
        options = ["--backend", "conditional:Uneven", "--part", f"{number}/2", "--out", folder]
        sbpcheck("run", *names, *options)
    first = sbpcheck.results(parts[0])
    first["groups"][0] |= {"conditions": ["only when the dtype is f64"], "report": "It is f64."}
    (parts[0] / "results.json").write_text(json.dumps(first))
    sbpcheck("merge", *parts, "--out", sbpcheck.out)
    (group,) = sbpcheck.results()["groups"]
    assert (group["conditions"], group["report"]) == (["only when shards are uneven"], "")


def test_a_merge_is_never_green_without_all_parts_of_one_run(sbpcheck, tmp_path):
    names = [GOOD, "cast/2/f32:5:S0/to=B"]
    for folder, options in {
        "first": [*names, "--part", "1/2"],
        "other cases": [*names, "--seed", "1", "--part", "2/2"],
        "other gate": [*names, "--expect", "none", "--part", "2/2"],
        "other backend": [*names, "--backend", "faulty:Chunked", "--part", "2/2"],
    }.items():
        assert sbpcheck("run", *options, "--out", tmp_path / folder).returncode == 0

    def merge(*folders):
        return sbpcheck("merge", *(tmp_path / name for name in folders), "--out", sbpcheck.out)

    done = merge("first")
    assert (done.returncode, sbpcheck.results()["complete"]) == (3, False)
    assert "part 2 is missing" in done.stdout
    for other, words in (
        ("first", "part 1 again"),
        ("other cases", "selects other cases"),
        ("other gate", "other expectations"),
        ("other backend", "of another backend"),
    ):
        done = merge("first", other)
        assert (done.returncode, words in done.stderr) == (2, True)


def test_a_merge_trusts_no_part_that_lost_cases_or_the_gates_word(sbpcheck, tmp_path):
    sbpcheck("run", GOOD, "cast/2/f32:4x2:B/to=S0", "--backend", "faulty:WrongSlice")
    results, edited = sbpcheck.results(), tmp_path / "edited.json"
    bare = [{key: c[key] for key in c.keys() - {"surprise"}} for c in results["cases"]]
    passed = [case for case in results["cases"] if case["status"] == "pass"]
    for cases, code in ((bare, 1), (passed, 3)):
        edited.write_text(json.dumps(results | {"cases": cases}))
        assert sbpcheck("merge", edited, "--out", tmp_path / "whole").returncode == code


def test_last_failed_and_the_previous_run(sbpcheck, tmp_path):
    environment = {**os.environ, "FAULTY_ONCE": str(tmp_path / "once")}
    options, other = ["--backend", "faulty:WrongOnce"], "cast/2/f32:4:B/to=S0"
    sbpcheck("run", other, GOOD, *options, env=environment)
    assert "give --backend faulty:WrongOnce" in sbpcheck("run", "--last-failed").stderr
    assert sbpcheck("run", "--last-failed", *options, env=environment).returncode == 0
    assert sbpcheck.statuses() == {other: "pass"}
    assert sbpcheck.statuses(sbpcheck.out / "previous") == {other: "wrong", GOOD: "pass"}
    done = sbpcheck("diff", sbpcheck.out, sbpcheck.out / "previous")
    assert (done.returncode, "pass -> wrong" in done.stdout) == (1, True)
    assert "no case failed the gate" in sbpcheck("run", "--last-failed", *options).stderr


def test_last_failed_runs_the_mode_that_failed(sbpcheck):
    sbpcheck("run", "cast/2/f32:4:B/to=S0", "--backend", "faulty:TwoModes", "--mode", "lazy")
    assert sbpcheck("run", "--last-failed", "--backend", "faulty:TwoModes").returncode == 1


@pytest.mark.parametrize(
    ("other", "words"),
    [([f"{GOOD}/seed=1"], "selected other cases"), ([GOOD, "--backend=faulty:Even"], "is of sim")],
)
def test_only_the_same_run_resumes(sbpcheck, other, words):
    assert sbpcheck("run", GOOD, "--resume").returncode == 0
    unfinished = sbpcheck.results() | {"complete": False}
    (sbpcheck.out / "results.json").write_text(json.dumps(unfinished))
    done = sbpcheck("run", *other, "--resume")
    assert (done.returncode, words in done.stderr) == (2, True)
    assert sbpcheck.results() == unfinished


def test_a_finished_run_is_run_again_and_not_resumed(sbpcheck, tmp_path):
    (tmp_path / "once").touch()
    command = ["run", "cast/2/f32:4:B/to=S0", "--backend", "faulty:WrongOnce", "--resume"]
    environment = {**os.environ, "FAULTY_ONCE": str(tmp_path / "once")}
    assert sbpcheck(*command, env=environment).returncode == 0
    (tmp_path / "once").unlink()
    assert sbpcheck(*command, env=environment).returncode == 1


def test_two_runs_at_once_do_not_collide(sbpcheck, tmp_path):
    environment = {**os.environ, "PYTHONPATH": str(PLANTED)}
    command = [sys.executable, "-m", "sbpcheck", "run", "--backend", "unruly:Ranks"]
    options = {"cwd": tmp_path, "env": environment, "stdout": subprocess.DEVNULL}
    taken = tmp_path / "sbpcheck-results"
    with subprocess.Popen([*command, act("one hangs")], **options) as first:
        try:
            wait_until((taken / "results.json").exists)
            assert subprocess.run([*command, act("pass")], **options).returncode == 0
            refused = sbpcheck("run", GOOD, "--out", taken)
        finally:
            first.terminate()
    assert (refused.returncode, "another run is using" in refused.stderr) == (2, True)
    assert sbpcheck.statuses(taken) == {act("one hangs"): "not_run"}
    assert sbpcheck.statuses(tmp_path / "sbpcheck-results-2") == {act("pass"): "pass"}


def test_a_full_disk_is_found_out_before_earlier_results_are_touched(sbpcheck):
    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    assert sbpcheck("run", GOOD).returncode == 0
    before = {path: path.read_bytes() for path in sbpcheck.out.iterdir()}
    done = sbpcheck("run", "--level", "smoke", preexec_fn=little_room)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, "make room" in line) == (3, True)
    assert {path: path.read_bytes() for path in before} == before
    assert set(sbpcheck.out.iterdir()) - before.keys() == {sbpcheck.out / "stale"}


def test_a_disk_that_fills_during_a_run_leaves_a_valid_file(tmp_path, monkeypatch):
    results = read_results(SAMPLES / "results-1.json")
    (first, second), results.cases, results.complete = results.cases, [], False
    folder, write = Folder(tmp_path), os.pwrite
    folder.begin(results)
    folder.add([first])
    room = folder.results_path.stat().st_size + 50

    def limited(descriptor, data, offset):
        if offset >= room:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(descriptor, data[: room - offset], offset)

    monkeypatch.setattr(os, "pwrite", limited)
    with pytest.raises(OSError, match="No space"):
        folder.add([second])
    folder.close()
    assert [case["id"] for case in json.loads(folder.results_path.read_text())["cases"]] == [
        first.id
    ]
