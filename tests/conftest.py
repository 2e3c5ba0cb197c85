import json
import subprocess
import sys
from pathlib import Path

import pytest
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


class CommandLine:
    """Runs sbpcheck as a user would, from the folder of the test backends."""

    def __init__(self, out):
        self.out = out

    def start(self, command, *arguments, **options):
        out = ["--out", str(self.out)] if command == "run" and "--out" not in arguments else []
        return subprocess.Popen(
            [sys.executable, "-m", "sbpcheck", command, *map(str, arguments), *out],
            cwd=Path(__file__).parent,
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options},
        )

    def __call__(self, *arguments, **options):
        with self.start(*arguments, **options) as process:
            out, err = process.communicate(timeout=600)
        return subprocess.CompletedProcess(arguments, process.returncode, out, err)

    def results(self):
        return json.loads((self.out / "results.json").read_text())


@pytest.fixture
def sbpcheck(tmp_path):
    return CommandLine(tmp_path / "out")
