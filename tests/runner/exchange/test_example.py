"""The runtime in examples/mpi, built and run as its page says: `tox -e example`."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from folders import ROOT

from sbpcheck.backends.isolation import enter_private_network

pytestmark = pytest.mark.skipif(not os.environ.get("THOROUGH_TESTS"), reason="it is opt-in")
TOOLS = Path(sys.executable).parent


def judged(sbpcheck, folder, right="", mistaken=""):
    shutil.copytree(ROOT / "examples" / "mpi", folder, dirs_exist_ok=True)
    source = (folder / "casts.hpp").read_text()
    assert right in source
    (folder / "casts.hpp").write_text(source.replace(right, mistaken))
    build = [TOOLS / "mpicxx", "-std=c++17", "-Wall", "-Werror", "main.cpp", "-o", "answer"]
    subprocess.run(build, cwd=folder, check=True)
    export = folder / "export"
    assert (
        sbpcheck("export", "--suite", "cast", "--level", "smoke", "--out", export).returncode == 0
    )
    subprocess.run(
        [
            TOOLS / "mpiexec",
            "-launcher",
            "fork",
            "-hosts",
            "127.0.0.1",
            "-n",
            "8",
            "./answer",
            export,
        ],
        cwd=folder,
        env={**os.environ, "MPIR_CVAR_ENABLE_HEAVY_YIELD": "1"},
        preexec_fn=enter_private_network,  # mpiexec listens on every interface.
        check=True,
        timeout=600,
    )
    return sbpcheck("judge", export, "--out", sbpcheck.out)


def test_it_passes_every_cast_that_it_claims(sbpcheck, tmp_path):
    done = judged(sbpcheck, tmp_path)
    statuses = sbpcheck.statuses()
    assert (done.returncode, set(statuses.values())) == (0, {"pass", "unsupported"}), done.stdout
    passed = [name for name, status in statuses.items() if status == "pass"]
    assert sum("/2x2/" in name for name in passed) > 100
    assert sum("/2/" in name for name in passed) > 10


@pytest.mark.parametrize(
    ("right", "mistaken", "words"),
    [
        ("if (axis.position > 0) std::fill", "if (false) std::fill", "times too large"),
        (
            "for (int axis = count - 1; axis >= kept; --axis)",
            "for (int axis = kept; axis < count; ++axis)",
            "only when two mesh axes split one dimension",
        ),
        (
            "part * (length / parts) + std::min(part, length % parts)",
            "std::min(length, part * ((length + parts - 1) / parts))",
            "split rule balanced",
        ),
    ],
)
def test_a_mistake_is_caught_and_explained(sbpcheck, tmp_path, right, mistaken, words):
    done = judged(sbpcheck, tmp_path, right, mistaken)
    assert (done.returncode, words in done.stdout) == (1, True), done.stdout[-3000:]
