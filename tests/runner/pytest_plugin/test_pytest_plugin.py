import pytest
from folders import PLANTED
from unruly import act


@pytest.fixture
def run_items(pytester, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(PLANTED))
    return lambda *options: pytester.runpytest_subprocess("--pyargs", "sbpcheck.suites", *options)


def test_the_same_cases_and_verdicts_as_the_command_line(run_items, sbpcheck):
    glob, backend = "cast/2/f32:4x6:*", "faulty:DroppedSummand"
    sbpcheck("run", glob, "--backend", backend, "--level", "smoke")
    cases = sbpcheck.results()["cases"]
    done = run_items("--sbp-case", glob, "--sbp-backend", backend, "--sbp-level=smoke", "-v")
    done.assert_outcomes(passed=16, failed=7)
    for case in cases:
        outcome = "PASSED" if case["status"] == "pass" else "FAILED"
        assert f"test_case[{case['id']}] {outcome}" in done.stdout.str().replace("  ", " ")
        assert case.get("reason", "") in done.stdout.str()


def test_items_go_on_after_a_crash_and_skip_what_is_unsupported(run_items):
    options = [f"--sbp-case={act(name)}" for name in ("one exits", "all refuse", "pass")]
    done = run_items("--sbp-backend", "unruly:Ranks", *options, "-rs")
    done.assert_outcomes(failed=1, skipped=1, passed=1)
    done.stdout.fnmatch_lines(["*rank 1 exited with code 7", "*unsupported: no"])


def test_items_follow_the_expectations(run_items, tmp_path):
    path = tmp_path / "expected.toml"
    path.write_text('format = 1\n[[expect]]\nids = "*/to=?0"\nstatus = "wrong"\nreason = "known"')
    names = ["cast/2/f32:4:B/to=S0", "cast/1/f32:4:B/to=S0", "cast/2/f32:4:S0/to=B"]
    options = [f"--sbp-case={name}" for name in names]
    done = run_items("--sbp-backend", "faulty:WrongSlice", f"--sbp-expect={path}", *options)
    done.assert_outcomes(xfailed=1, failed=1, passed=1)
    done.stdout.fnmatch_lines(["*fails the gate: pass, but expected to be wrong"])


@pytest.mark.parametrize(
    ("options", "code", "words"),
    [
        (["--sbp-backend", "unruly:Ranks", "--sbp-case", act("all refuse")], 3, "1 skipped"),
        (["--sbp-case", "nothing*"], 2, "matches no case"),
        (["--sbp-level", "smoke", "--sbp-backend", "nope"], 2, "unknown backend 'nope'"),
        (["--sbp-level", "smoke", "--sbp-device", "cuda"], 3, "does not run on cuda"),
        (["--sbp-backend", "hollow:NeverStarts", "--sbp-case", act("pass")], 3, "1 skipped"),
    ],
)
@pytest.mark.parametrize("workers", ["0", "2"])
def test_never_green_by_accident(run_items, options, code, words, workers):
    done = run_items(*options, "-n", workers)
    output = done.stdout.str() + done.stderr.str()
    assert done.ret == code
    assert words in output
    assert "Traceback" not in output
    assert "INTERNALERROR" not in output


def test_one_worker_may_get_only_unsupported_cases(run_items):
    options = [f"--sbp-case={act(name)}" for name in ("all refuse", "pass")]
    assert run_items("--sbp-backend", "unruly:Ranks", *options, "-n", "2").ret == 0
