"""The benchmarks as items of pytest-benchmark."""

import json

import pytest
from folders import PLANTED

MODULE, CASE = "sbpcheck.suites.test_benchmarks", "cast/2/f32:4:S0/to=S0"


@pytest.fixture
def run_items(pytester, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(PLANTED))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # It would turn the timing off.
    return lambda *options: pytester.runpytest_subprocess("-p", "sbpcheck", "--pyargs", *options)


def test_the_ranks_samples_become_its_statistics(run_items, tmp_path):
    pytest.importorskip("pytest_benchmark")
    right, path = "reshape/2/f32:4x4:S0/shape=16", tmp_path / "times.json"
    chosen = [f"--sbp-case={CASE}", f"--sbp-case={right}", "--sbp-backend=faulty:WrongSlice"]
    done = run_items(MODULE, "-p", "benchmark", *chosen, f"--benchmark-json={path}")
    done.assert_outcomes(passed=1, failed=1)
    (only,) = json.loads(path.read_text())["benchmarks"]
    assert (only["param"], only["group"]) == (right, "reshape/2/f32:*:S0/shape=*")
    assert only["stats"]["median"] == pytest.approx(only["extra_info"]["median"], rel=1e-3)


def test_the_suites_are_the_conformance_items_alone(run_items):
    done = run_items("sbpcheck.suites", f"--sbp-case={CASE}", "--collect-only", "-q")
    assert [line.partition("::")[2] for line in done.outlines if "::" in line] == [
        f"test_case[{CASE}]"
    ]


def test_without_pytest_benchmark(run_items):
    done = run_items(MODULE)
    assert done.ret == 3
    assert "need pytest-benchmark" in done.stdout.str() + done.stderr.str()
