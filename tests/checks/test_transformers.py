"""The suite `transformers`, its shipped expectations, and the programs that confirm its faults."""

import os
import re
import subprocess
import sys

import pytest
from folders import DOCS, FRAMEWORK_FAULTS

from sbpcheck.backends.registry import suite_expectations
from sbpcheck.gate.reading import read_expectations

ENTRIES = read_expectations(suite_expectations("transformers", "dtensor", "2.13.0")).entries
FAILURES = {
    (entry.reason.partition(":")[0], name.split("/")[1])
    for entry in ENTRIES
    if "unsupported" not in entry.status
    for name in entry.ids.texts
}
thorough = pytest.mark.skipif(not os.environ.get("THOROUGH_TESTS"), reason="tox -e models runs it")


def test_each_failing_type_is_documented_with_its_cause():
    rows = dict(re.findall(r"(?m)^\| `([\w-]+)` \|(.*)$", (DOCS / "faults.md").read_text()))
    assert FAILURES
    assert [(cause, name) for cause, name in FAILURES if f"`{name}`" not in rows[cause]] == []


@thorough
def test_each_failing_type_fails_without_sbpcheck():
    script = FRAMEWORK_FAULTS / "transformers_faults.py"
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=3000)
    assert set(re.findall(r"(?m)^([\w-]+) (\w+):? shows\b", done.stdout)) >= FAILURES, done.stdout


def test_a_right_type_passes_and_a_wrong_one_names_its_parameter(sbpcheck):
    pytest.importorskip("accelerate")
    globs = [f"transformers/{name}/*" for name in ("llama", "apertus")]
    done = sbpcheck("run", *globs, "--backend", "dtensor")
    assert done.returncode == 0, done.stdout + done.stderr
    assert {(case["status"], case["where"]) for case in sbpcheck.results()["cases"]} == {
        ("pass", ""),
        ("wrong", "model.layers.1.mlp.act_fn.alpha_p"),
    }
