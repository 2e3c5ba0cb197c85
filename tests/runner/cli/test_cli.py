import os
import pty
import re
import subprocess
import sys
from contextlib import suppress

import pytest
from unruly import act

GOOD = "cast/2/f32:4x2:B/to=S0"


def test_a_passing_run(sbpcheck):
    filters = ["--level", "smoke", "--mesh", "2", "--suite", "cast,gather"]
    done = sbpcheck("run", *filters)
    assert (done.returncode, done.stderr) == (0, "")
    results = sbpcheck.results()
    assert (results["format"], results["complete"]) == (1, True)
    assert results["backend"].items() >= {"name": "sim", "device": "cpu"}.items()
    listed = sbpcheck("list", *filters).stdout.split()
    assert sorted(case["id"] for case in results["cases"]) == sorted(listed)
    assert {(c["mode"], c["suite"], c["status"]) for c in results["cases"]} == {
        ("eager", "cast", "pass"),
        ("eager", "gather", "pass"),
    }
    assert all(case["seconds"] > 0 for case in results["cases"])
    assert results["command"].startswith("sbpcheck run --level smoke --mesh 2 ")
    assert (results["seed"], set(results["versions"])) == (0, {"sbpcheck", "python", "numpy"})
    assert f"[{len(listed)}/{len(listed)}] {len(listed)} pass\n" in done.stdout


def test_a_failure_reads_like_a_report(sbpcheck):
    larger = ["cast/2/f32:8x8:B/to=S0", "cast/4/f32:4x2:S1/to=S0"]
    done = sbpcheck("run", *larger, GOOD, "cast/2/f32:4:S0/to=B", "--backend", "faulty:WrongSlice")
    assert done.returncode == 1
    assert re.search(
        rf"""
wrong  {GOOD}        and 2 more like it
  rank 1 holds rows 2-3 of the result \(S0\); 4 of its 4 elements differ
    at \[2, 0\]: got (\S+), want \S+   \(\1 is input\[0, 0\]\)
.*
.*
  right on one rank, so the sharding causes it
  sbpcheck run {GOOD} --backend faulty:WrongSlice
""",
        done.stdout,
    )
    assert "      S0  B\n  S0      .\n  S1   X\n  B    X\n" in done.stdout
    assert sbpcheck.results()["backend"]["name"] == "WrongSlice"


def test_a_seed_gives_other_ids(sbpcheck):
    assert sbpcheck("run", GOOD, f"{GOOD}/seed=2", "--seed", "7").returncode == 0
    results = sbpcheck.results()
    assert [case["id"] for case in results["cases"]] == [f"{GOOD}/seed=7", f"{GOOD}/seed=2"]
    assert results["seed"] == 7


def test_a_results_key_is_id_and_mode(sbpcheck):
    assert sbpcheck("run", GOOD, "--backend", "faulty:TwoModes").returncode == 0
    done = sbpcheck("run", GOOD, "--backend", "faulty:TwoModes", "--mode", "eager,lazy")
    statuses = [(case["mode"], case["status"]) for case in sbpcheck.results()["cases"]]
    assert statuses == [("eager", "pass"), ("lazy", "wrong")]
    assert f"sbpcheck run {GOOD} --backend faulty:TwoModes --mode lazy" in done.stdout


@pytest.mark.parametrize(
    ("backend", "names", "code"),
    [
        ("Ranks", [act("pass"), act("all refuse")], 0),
        ("Ranks", [act("pass"), act("all raise")], 1),
        ("Ranks", [act("all refuse")], 3),
        ("TooFewDevices", [GOOD, "cast/3/f32:4:S0/to=B"], 3),
    ],
)
def test_exit_codes(sbpcheck, backend, names, code):
    done = sbpcheck("run", *names, "--backend", f"unruly:{backend}")
    assert done.returncode == code
    assert "\x1b" not in done.stdout


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["cast/2/f32:4:S0"], 2, "cast needs to=; add it"),
        (["cast/2/f32:4:Q0/to=B"], 2, "'Q0' in layout"),
        (["cast/2y2/f32:4:S0/to=B"], 2, "'2y2' is not a mesh; write it like"),
        (["cast/2/f32:4:S0/to=B/data=big"], 2, "unknown recipe"),
        (["--mesh", "2x"], 2, "'2x' is not a mesh"),
        (["--mesh", "2,5", "--level", "smoke"], 2, "--mesh 5 matches no selected case; use one"),
        (["--backend", "torch"], 2, "unknown backend 'torch'; use sim, dtensor, jax, oneflow, "),
        ([GOOD, "--backend", "nowhere.at_all:X"], 2, "no module 'nowhere.at_all'"),
        ([GOOD, "--backend", "faulty:np"], 2, "faulty has no Backend called np"),
        ([GOOD, "--backend", "unruly:UnknownRule"], 2, "split rule 'ragged'"),
        ([GOOD, "--backend", "unruly:OneMode"], 2, "modes as a string; write ('eager',)"),
        ([GOOD, "--backend", "unruly:UnknownDefaultMode"], 2, "default_modes ('jit',)"),
        ([GOOD, "--backend", "unruly:DiesOnLoad"], 3, "dies while it is imported (last words)"),
        ([GOOD, "--backend", "unruly:RaisesOnLoad"], 3, "fails to load: RuntimeError: planted"),
        (["--suite", "cast,casts"], 2, "unknown suite 'casts'; use one of cast, gather"),
        (["--suite", ""], 2, "unknown suite ''"),
        (["--level", "huge"], 2, "unknown level 'huge'"),
        (["--tag", "odd"], 2, "unknown tag 'odd'"),
        ([GOOD, "cast/9x9/*"], 2, "'cast/9x9/*' matches no case at the standard level"),
        ([GOOD, "--suite", "gather"], 2, "no case matches all of the filters"),
        (["--cases", "missing.txt"], 2, "cannot read missing.txt"),
        ([GOOD, "--mode", "jit"], 2, "no mode 'jit'; use eager"),
        ([GOOD, "--device", "tpu"], 2, "unknown device 'tpu'"),
        ([GOOD, "--device", "cuda"], 3, "does not run on cuda; use cpu"),
        ([GOOD, "--timeout", "0"], 2, "the timeout is 0"),
        ([GOOD, "--jobs", "0"], 2, "--jobs is 0"),
        ([GOOD, "--part", "0/2"], 2, "write it like 2/4"),
        ([GOOD, "--seed", "-1"], 2, "the seed is -1"),
        ([GOOD, "--expect", "missing.toml"], 2, "cannot read missing.toml"),
        (["--last-failed"], 2, "cannot read"),
        ([GOOD, "--out", "faulty.py"], 2, "cannot write to faulty.py"),
    ],
    ids=str,
)
def test_a_mistake_gets_one_line(sbpcheck, arguments, code, words):
    done = sbpcheck("run", *arguments)
    assert (done.returncode, done.stdout) == (code, "")
    (line,) = done.stderr.splitlines()
    assert words in line
    assert not sbpcheck.out.exists()


def test_a_framework_that_is_not_installed(sbpcheck, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['torch'] = None")
    environment = {**os.environ, "PYTHONPATH": str(tmp_path)}
    done = sbpcheck("run", GOOD, "--backend", "dtensor", env=environment)
    assert done.returncode == 3
    assert done.stderr == (
        "sbpcheck: backend dtensor needs torch, which is not installed; pip install torch==2.13.0\n"
    )
    assert sbpcheck("run", GOOD, env=environment).returncode == 0


def test_the_runner_imports_no_framework():
    for arguments in (["--help"], ["list", "--level", "smoke"]):
        command = [sys.executable, "-X", "importtime", "-m", "sbpcheck", *arguments]
        imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        assert "sbpcheck.cli" in imported
        assert "torch" not in imported


def test_a_terminal_gets_a_progress_bar(sbpcheck):
    ours, theirs = pty.openpty()
    environment = {"TERM": "xterm", "PATH": os.environ["PATH"]}
    shown = b""
    with sbpcheck.start("run", GOOD, stdout=theirs, env=environment) as process:
        os.close(theirs)
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    assert process.returncode == 0
    assert "━" in shown.decode()
    assert b"[1/1]" not in shown


def test_a_log_that_is_ascii_changes_no_verdict(sbpcheck, tmp_path):
    environment = {**os.environ, "PYTHONIOENCODING": "ascii"}
    done = sbpcheck("run", GOOD, "--out", tmp_path / "é", env=environment)
    assert (done.returncode, "\\xe9/results.json" in done.stdout) == (0, True)


def test_list_into_a_closed_pipe(sbpcheck):
    with sbpcheck.start("list", "cast/*") as process:
        assert process.stdout.readline().startswith("cast/")
        process.stdout.close()
        assert process.stderr.read() == ""
    assert process.returncode == 0
