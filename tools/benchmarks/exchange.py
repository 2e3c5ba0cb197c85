"""Exporting and judging the standard level's casts, beside their run on sim: `tox -e overhead`."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SUPPORT = Path(__file__).resolve().parents[2] / "tests" / "support"
ANSWER = "import answering, pathlib; answering.answer_all(pathlib.Path('{}'))"


def cost(command: str, folder: str) -> tuple[float, float]:
    """Seconds, and the peak memory of its own process in MB."""
    words, began = [sys.executable, "-m", "sbpcheck", *command.split()], time.perf_counter()
    with subprocess.Popen(words, cwd=folder, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def main() -> None:
    environment = {**os.environ, "PYTHONPATH": str(SUPPORT)}
    with tempfile.TemporaryDirectory() as folder:
        for level in ("smoke", "standard"):
            casts = f"--suite cast --level {level}"
            costs = {"run": cost(f"run {casts}", folder)}
            costs["export"] = cost(f"export {casts} --out {level}", folder)
            answering = [sys.executable, "-c", ANSWER.format(level)]
            subprocess.run(answering, cwd=folder, env=environment, check=True)
            costs["judge"] = cost(f"judge {level}", folder)
            for name, (seconds, memory) in costs.items():
                print(f"{level:8} {name:6} {seconds:6.1f} s {memory:4.0f} MB")
            ratio = (costs["export"][0] + costs["judge"][0]) / costs["run"][0]
            print(f"{level:8} export and judge take {ratio:.2f} times the run", flush=True)


if __name__ == "__main__":
    main()
