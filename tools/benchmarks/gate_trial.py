"""How often the regression gate is right.

Run: python tools/benchmarks/gate_trial.py [BACKEND] [TRIALS]

Each trial takes a base, and then compares with it the same code, one benchmark at half speed, and
all of them at half speed.
"""

import os
import subprocess
import sys
import tempfile
import traceback
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from sbpcheck.backends import Program
from sbpcheck.backends.registry import load
from sbpcheck.ranks.worker import Execution

CHOICE = ("--mesh", "4", "--sizes", "1KB,16KB,256KB")
SLOWED = (
    "cast/4/f32:64x64:P/to=B",
    "cast/4/f32:256x256:S0/to=S1",
    "gather/4/f32:16x16:S1/i64:16:B/axis=0",
    "cross_entropy/4/f32:64x64:S1/i64:64:B/reduction=mean",
    "reshape/4/f32:256x256:S0/shape=65536",
)


def running_case() -> str:
    """The protocol does not tell a backend which case it runs, so this looks up the stack."""
    callers = (frame.f_locals.get("self") for frame, _ in traceback.walk_stack(None))
    return next(caller._case.id for caller in callers if isinstance(caller, Execution))


def __getattr__(name: str) -> type:
    """`gate_trial:NAME` is that backend, but makes each call of the benchmark `SLOWED` twice."""
    if name.startswith("_"):
        raise AttributeError(name)
    base: Any = type(load(name))

    class Slowed(base):  # type: ignore[misc]
        def repeatable(self, program: Program[Any], inputs: Sequence[Any]) -> Callable[[], Any]:
            again: Callable[[], Any] = super().repeatable(program, inputs)
            if os.environ["SLOWED"] not in (running_case(), "all"):
                return again
            return lambda: self.synchronize(again()) or again()

        def bytes_sent(self) -> None:
            """They would double too, and give the slowdown away."""

    return Slowed


def bench(backend: str, slowed: str, *options: object) -> subprocess.CompletedProcess[str]:
    command = ["bench", "--backend", f"gate_trial:{backend}", *CHOICE, *map(str, options)]
    done = subprocess.run(
        [sys.executable, "-m", "sbpcheck", *command],
        cwd=Path(__file__).parent,
        env={**os.environ, "SLOWED": slowed},
        capture_output=True,
        text=True,
    )
    if done.returncode not in (0, 1):
        sys.exit(done.stdout + done.stderr)
    return done


def main(backend: str = "dtensor", trials: str = "5") -> None:
    right = Counter[str]()
    for trial in range(int(trials)):
        with tempfile.TemporaryDirectory() as folder:
            bench(backend, "", "--out", base := Path(folder, "base"))
            for kind, slowed in (
                ("same", ""),
                ("one", SLOWED[trial % len(SLOWED)]),
                ("all", "all"),
            ):
                code = bench(
                    backend, slowed, "--out", Path(folder, kind), "--compare", base
                ).returncode
                right[kind] += code == bool(slowed)
                print(f"trial {trial + 1}, {kind}: exit code {code}", flush=True)
    print(
        f"of {trials}: quiet {right['same']}, one caught {right['one']}, all caught {right['all']}"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
