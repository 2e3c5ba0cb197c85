"""The suite `opdb`, its shipped expectations, and the programs that confirm its faults."""

import os
import re
import subprocess
import sys
from importlib.util import find_spec

import pytest
from folders import FRAMEWORK_FAULTS, ROOT

from sbpcheck.backends.registry import suite_expectations
from sbpcheck.gate.reading import parse_expectations, read_expectations
from sbpcheck.oracle.judge.verdict import is_failure

VERSIONS = {"dtensor": "2.13.0", "jax": "0.10.2"}
PACKAGES = {"dtensor": ("torch", "expecttest"), "jax": ("jax", "absl")}
THOROUGH = bool(os.environ.get("THOROUGH_TESTS"))


def needs(backend):
    missing = [package for package in PACKAGES[backend] if not find_spec(package)]
    return pytest.mark.skipif(bool(missing), reason=f"it needs {missing}")


def documented(page):
    return set(re.findall(r"(?m)^\| `([\w-]+)` \|", (ROOT / "docs" / f"{page}.md").read_text()))


def causes(backend):
    entries = read_expectations(suite_expectations("opdb", backend, VERSIONS[backend])).entries
    failing = (e for e in entries if any(map(is_failure, set(e.status) - {"indirect"})))
    return {entry.reason.partition(":")[0] for entry in failing}


@pytest.mark.parametrize("backend", VERSIONS)
def test_each_cause_in_the_expectations_is_documented(backend):
    path = suite_expectations("opdb", backend, VERSIONS[backend])
    assert read_expectations(path) == parse_expectations(ROOT / "copy", path.read_text())
    assert causes(backend)
    assert causes(backend) - documented("faults") - documented(backend) == set()
    assert suite_expectations("opdb", backend, "99.0") is None


@pytest.mark.skipif(not THOROUGH, reason="tox -e opdb runs it")
@pytest.mark.parametrize("backend", [pytest.param(name, marks=needs(name)) for name in VERSIONS])
def test_each_new_cause_is_there_without_sbpcheck(backend):
    script = FRAMEWORK_FAULTS / f"opdb_{backend}_faults.py"
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=3000)
    verdicts = dict(re.findall(r"(?m)^([\w-]+):? (shows|absent|differs)\b", done.stdout))
    assert set(verdicts.values()) == {"shows"}, done.stdout + done.stderr[-2000:]
    assert causes(backend) - documented(backend) <= verdicts.keys() <= documented("faults")


@needs("dtensor")
def test_torchs_database_shows_known_faults_beside_the_oracles_own_cases(sbpcheck):
    ops = ["nn.functional.smooth_l1_loss/2/*", "nn.functional.conv1d/2/*:P/*:B/*:B/*"]
    ops += ["_foreach_abs_/2/*", "bernoulli/*", "empty_like/*", "arange/*"]
    globs = [f"opdb/{op}" for op in ops]
    done = sbpcheck("run", *globs, "cast/2/f32:4:B/to=P", "--backend", "dtensor")
    assert done.returncode == 0, done.stdout + done.stderr

    cases = sbpcheck.results()["cases"]

    def of(op, field):
        return {case[field] for case in cases if case["id"].startswith(f"opdb/{op}/")}

    assert "wrong" in of("nn.functional.smooth_l1_loss", "status") & of(
        "nn.functional.conv1d", "status"
    )
    assert "pass" in of("_foreach_abs_", "status")
    for op, why in [("bernoulli", "random"), ("empty_like", "memory"), ("arange", "no tensor")]:
        assert any(why in reason for reason in of(op, "reason"))
    assert {"smooth_l1_loss_backward", "_foreach_abs_"} <= {
        op for x in cases for op in x["reached"]
    }
    assert re.search(r"it reached \d+ of the \d+ ops", done.stdout)
    assert " addmm " in (sbpcheck.out / "summary.md").read_text().partition("did not reach")[2]


FAILING = {
    "dtensor": "opdb/fill_/2/f32:20:P/sample=0",
    "jax": "opdb/reduce_window_max/2/f32:2x4:S0/sample=10/backward=1",
}


@pytest.mark.parametrize("backend", [pytest.param(name, marks=needs(name)) for name in VERSIONS])
def test_a_script_shows_the_fault_and_passes_without_the_sharding(backend, sbpcheck, tmp_path):
    failing = FAILING[backend]
    for case, code in [(failing, 1), (re.sub(":(P|S0)/", ":B/", failing), 0)][: 1 + THOROUGH]:
        script = sbpcheck("repro", case, "--backend", backend).stdout
        assert "import sbpcheck" not in script
        (tmp_path / "repro.py").write_text(script)
        done = subprocess.run(
            [sys.executable, tmp_path / "repro.py"], capture_output=True, text=True
        )
        assert (done.returncode, "Mismatch" in done.stderr) == (code, code), done.stderr


@needs("dtensor")
@pytest.mark.skipif(not THOROUGH, reason="tox -e opdb runs it")
def test_a_failure_shrinks_to_one_axis_and_its_forward_pass(sbpcheck):
    case = "opdb/nn.functional.smooth_l1_loss/{}/f32:5x5x5:{}/f32:5x5x5:{}/sample=5"
    done = sbpcheck(
        "shrink", case.format("3x2", "S0,S1", "S0,P") + "/backward=1", "--backend", "dtensor"
    )
    assert done.stdout.splitlines()[-1] in {
        case.format(2, "B", "S0"),
        case.format(2, "S0", "B"),
        case.format(2, "S1", "B"),
    }


@needs("jax")
def test_jaxs_database_runs_on_ranks_that_start_after_others_have_imported_it(sbpcheck):
    sbpcheck("run", "opdb/abs/2/*", "opdb/abs/2x2/*", "--backend", "jax", "--mode", "auto-jit")
    ran = {name.split("/")[2] for name, status in sbpcheck.statuses().items() if status == "pass"}
    assert ran == {"2", "2x2"}
