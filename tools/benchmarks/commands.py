"""The time and memory of commands that run no case, beside those of starting: `tox -e overhead`."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROUNDS = 3
COMMANDS = (
    "--version",
    "list sqrt/*",
    "list sum/*",
    "list cast/*",
    "list",
    "expect two expected.toml",
    "explain cast/2/f32:8000x8000:S0/to=S1",
    "plan cast/128/f32:1024x1024:S0/to=S1 --rank 0",
    "plan cast/512/f32:1024x1024:S0/to=S1 --rank 0",
    "explain add/2x2x2/f32:32x32:S0,S1,P/f32:32x32:S1,B,S0",
    "explain add/2x2x2x2x2/f32:32x32:S0,S1,P,B,B/f32:32x32:S1,B,S0,B,B",
    "diff all all",
)


def cost(command: str, folder: Path) -> tuple[float, float]:
    """CPU seconds, and peak memory in MB."""
    (folder / "expected.toml").unlink(missing_ok=True)
    words = [sys.executable, "-m", "sbpcheck", *command.split()]
    with subprocess.Popen(words, cwd=folder, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        cost("run --out all", folder)
        cost("run cast/2/f32:4:S0/to=B cast/2/f32:4:P/to=B --out two", folder)
        costs = {each: min(cost(each, folder) for _ in range(ROUNDS)) for each in COMMANDS}
    for command, (seconds, memory) in costs.items():
        ratio = seconds / costs["--version"][0]
        print(f"{seconds:5.1f} s  {ratio:4.1f} x start  {memory:4.0f} MB  {command}")


if __name__ == "__main__":
    main()
