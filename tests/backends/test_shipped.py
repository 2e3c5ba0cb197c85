"""The built-in backends: their expectations, the programs and pages behind those, and their gates.

Whatever needs a framework is skipped without it. Each framework's tox environment runs its share.
"""

import importlib.metadata
import importlib.util
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
from folders import FRAMEWORK_FAULTS, ROOT

from sbpcheck.backends.registry import EXPECTATIONS, NAMES, shipped_expectations
from sbpcheck.gate.reading import parse_expectations, read_expectations
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.oracle.judge.verdict import is_failure
from sbpcheck.suites.axes import Level
from sbpcheck.suites.catalog import VERSION, listed

# DTensor's programs also run on plain tensors, and `test_dtensor.py` holds them.
FAULTY = ["jax", "oneflow", "paddle", "mindspore"]
ALONE = """
import runpy, sys
from sbpcheck.backends.isolation import enter_private_network
if sys.argv.pop(1) != "jax":
    enter_private_network()
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@cache
def expectations(name):
    return read_expectations(shipped_expectations(name))


@cache
def failures(name):
    """In the files of all versions."""
    return [
        entry
        for path in EXPECTATIONS.glob(f"{name}*.toml")
        for entry in read_expectations(path).entries
        if any(map(is_failure, set(entry.status) - {"indirect"}))
    ]


def cause(entry):
    return entry.reason.partition(":")[0]


def rows(name):
    page = (ROOT / "docs" / f"{name}.md").read_text()
    return dict(re.findall(r"(?m)^\| `([\w-]+)` \|.*`(\w+/[^`]+)` \|$", page))


@pytest.mark.parametrize("path", sorted(EXPECTATIONS.glob("*.toml")), ids=lambda path: path.stem)
def test_expectations_hold_canonical_ids(path):
    assert read_expectations(path) == parse_expectations(Path("copy"), path.read_text())


@pytest.mark.parametrize("name", ["sim", "mpi", "dtensor", "jax"])
def test_the_main_backends_expectations_are_current_and_short(name):
    entries = expectations(name).entries
    assert (expectations(name).suite, expectations(name).direct) == (VERSION, True)
    assert sum(len(entry.ids.exact) + len(entry.except_ids.exact) for entry in entries) < 700
    assert not any("*" in entry.message for entry in entries)


@pytest.mark.parametrize(
    ("version", "file"), [("2.13.0+cpu", "dtensor"), ("2.14.1", "dtensor-2.14"), ("", "dtensor")]
)
def test_a_version_of_a_framework_may_have_its_own_file(version, file):
    assert shipped_expectations("DTensor", version).stem == file


@pytest.mark.parametrize("name", NAMES)
def test_a_backend_has_a_tox_environment_and_a_row_in_the_docs(name):
    assert f"[testenv:{name}]" in (ROOT / "tox.ini").read_text()
    assert f"\n| `{name}` |" in (ROOT / "docs" / "backends.md").read_text()


def test_the_runner_the_judge_and_the_reports_name_no_backend():
    folders = [ROOT / "runner", ROOT / "reports", ROOT / "oracle" / "judge"]
    paths = [ROOT / "oracle/programs/judging.py", *(p for f in folders for p in f.rglob("*.py"))]
    paths.remove(ROOT / "runner/api/functions.py")  # Its docstring tells users which there are.
    names = re.compile(rf"(?i)\b({'|'.join(NAMES)})\b")
    assert {path.name: found for path in paths if (found := names.findall(path.read_text()))} == {}


@pytest.mark.parametrize("name", FAULTY)
def test_each_cause_is_documented_with_a_listed_case(name):
    assert set(map(cause, failures(name))) == rows(name).keys()
    assert set(rows(name).values()) <= set(listed(Level.STANDARD))
    for label, case in rows(name).items():
        assert any(
            not e.ids.texts or e.ids.match([case]) for e in failures(name) if cause(e) == label
        )


@pytest.mark.parametrize(("name", "version"), [("dtensor", "2.13.0"), ("jax", "0.10.2")])
def test_each_current_cause_has_its_smallest_case_and_what_that_gets(name, version):
    page = (ROOT / "docs" / f"{name}.md").read_text()
    smallest = dict(re.findall(r"(?m)^\| `([\w-]+)` \|[^|]+\| `([^`]+)`[^|]*\| [^|]+ \|", page))
    current = {cause(e) for e in failures(name) if not e.version or version in e.version}
    assert len(current) > 10
    assert current - smallest.keys() == set()
    for label in current:
        assert parse_id(smallest[label]).id == smallest[label]


@pytest.mark.parametrize("name", FAULTY)
def test_each_cause_is_there_without_sbpcheck(name):
    if not importlib.util.find_spec(name):
        pytest.skip(f"it needs {name}")
    version = importlib.metadata.version({"paddle": "paddlepaddle"}.get(name, name))
    wanted = sorted({cause(e) for e in failures(name) if not e.version or version in e.version})
    if not importlib.util.find_spec("orbax"):
        wanted = [label for label in wanted if not label.startswith("orbax-")]
    script = FRAMEWORK_FAULTS / f"{name}_faults.py"
    assert "sbpcheck" not in re.sub(r'(?s)""".*?"""', "", script.read_text())
    command = [sys.executable, "-c", ALONE, name, script, *wanted]
    done = subprocess.run(command, capture_output=True, text=True, cwd=script.parent, timeout=3000)
    verdicts = dict(re.findall(r"(?m)^([\w-]+) (shows|absent|differs)$", done.stdout))
    assert wanted
    assert verdicts == dict.fromkeys(wanted, "shows"), done.stdout + done.stderr[-2000:]


@pytest.mark.parametrize(
    ("name", "package", "part"), [("dtensor", "torch", "1/1"), ("jax", "jax", "1/3")]
)
def test_the_smoke_level_passes_its_gate(sbpcheck, name, package, part):
    """JAX runs each case in up to four modes. `tox -e jax` runs all of its parts."""
    if not importlib.util.find_spec(package):
        pytest.skip(f"it needs {package}")
    done = sbpcheck("run", "--backend", name, "--level", "smoke", "--part", part)
    assert done.returncode == 0, done.stdout + done.stderr
    assert len({case["expected"] for case in sbpcheck.results()["cases"]}) > 20
