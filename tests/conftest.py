import gc
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
from folders import PLANTED
from forked_cli import run_forked
from hypothesis import HealthCheck, settings

pytest_plugins = ["pytester"]

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=300,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Or every full collection would walk the frameworks that the test modules have imported."""
    gc.freeze()
    gc.set_threshold(20_000)


class CommandLine:
    """Runs sbpcheck as a user would, from the folder of the test backends."""

    def __init__(self, out):
        self.out, self.shrinks = out, False

    def start(self, *arguments, **options):
        return subprocess.Popen(
            [sys.executable, "-m", "sbpcheck", *self._words(*arguments)],
            **{
                "cwd": PLANTED,
                "stdout": subprocess.PIPE,
                "stderr": subprocess.PIPE,
                "text": True,
                **options,
            },
        )

    def __call__(self, *arguments, **options):
        changed = dict(options.get("env", os.environ).items() - os.environ.items())
        needs_a_new_python = any(name.startswith(("PYTHON", "LANG", "LC_")) for name in changed)
        if options.keys() <= {"cwd", "env"} and not needs_a_new_python:
            return run_forked(self._words(*arguments), **{"cwd": PLANTED, **options})
        with self.start(*arguments, **options) as process:
            out, err = process.communicate(timeout=600)
        return subprocess.CompletedProcess(arguments, process.returncode, out, err)

    def _words(self, command, *arguments):
        out = ["--out", str(self.out)] if command == "run" and "--out" not in arguments else []
        # Shrinking takes time, and has tests of its own.
        out += ["--shrink", "0"] if command == "run" and not self.shrinks else []
        return [command, *map(str, arguments), *out]

    def results(self, out=None):
        return json.loads(((out or self.out) / "results.json").read_text())

    def statuses(self, out=None):
        return {case["id"]: case["status"] for case in self.results(out)["cases"]}


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.fixture
def sbpcheck(tmp_path):
    return CommandLine(tmp_path / "out")
