"""What sbpcheck costs on top of DTensor, measured side by side: `tox -e overhead`."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from pathlib import Path

from sbpcheck.backends.dtensor.adapter import DTensorBackend
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.ranks.session import Session

ROUNDS = 5
LAYOUTS = [",".join(pair) for pair in product(["S0", "S1", "B", "P"], repeat=2)]
# DTensor keeps a P but makes none, which leaves 169 casts for each shape.
CASTS = [
    ([rows, columns], source, target)
    for rows, columns in product([4, 5, 8, 9, 12], [6, 7, 8, 11])
    for source, target in product(LAYOUTS, repeat=2)
    if all(b != "P" or a == b for a, b in zip(source.split(","), target.split(","), strict=True))
]
FEW = 169
ONE_THREAD = {**os.environ, "OMP_NUM_THREADS": "1"}


class Diverging(DTensorBackend):
    """Rank 1 raises in casts of 1-d tensors, and leaves the others in their collective."""

    def ops(self) -> dict[str, Callable[..., object]]:
        def diverge(x, to):  # type: ignore[no-untyped-def]
            if x.ndim == 1 and self.world.ranks == (1,):
                raise RuntimeError("planted")
            return self._cast(x, to)

        return {"cast": diverge}


def python(*arguments: object) -> tuple[float, str, float]:
    """A process's seconds, its output, and its peak memory in MB."""
    began = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=ONE_THREAD) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed:\n{output}")
    return time.perf_counter() - began, output, usage.ru_maxrss / 1024


def judged(folder: Path, count: int) -> float:
    ids = (f"cast/2x2/f32:{r}x{c}:{source}/to={to}\n" for (r, c), source, to in CASTS[:count])
    (folder / "ids").write_text("".join(ids))
    options = ["--backend", "dtensor", "--cases", folder / "ids", "--out", folder / "out"]
    return python("-m", "sbpcheck", "run", *options, "--jobs", 1)[0]  # as the bare loop has


def bare(folder: Path, count: int, policy: str = "default") -> float:
    (folder / "casts").write_text(json.dumps(CASTS[:count]))
    return float(python(Path(__file__).with_name("bare_loop.py"), folder / "casts", policy)[1])


def report(name: str, values: Sequence[float], unit: str) -> None:
    spread = f"{min(values):.2f} to {max(values):.2f}"
    print(f"{name:44}{statistics.median(values):7.2f} {unit:3} ({spread})", flush=True)


def each_further_case(folder: Path) -> None:
    runs: list[Callable[[Path, int], float]] = [bare, judged, partial(bare, policy="batch")]
    further = len(CASTS) - FEW
    rounds = [
        [(run(folder, len(CASTS)) - run(folder, FEW)) / further * 1e3 for run in runs]
        for _ in range(ROUNDS)
    ]
    floor, ours, tuned = zip(*rounds, strict=True)
    report("each further 2x2 cast, judged", ours, "ms")
    for name, times in (("a bare loop", floor), ("a bare loop under SCHED_BATCH", tuned)):
        report(f"  in {name}", times, "ms")
        report("    judged over that", [a / b for a, b in zip(ours, times, strict=True)], "x")


def start(folder: Path) -> None:
    # It leaves by `_exit`, as torch's teardown is no part of its import.
    load = "import os, torch, torch._dynamo, torch.distributed.tensor; os._exit(0)"
    pairs = [(python("-c", load)[0], judged(folder, 1)) for _ in range(ROUNDS)]
    report("importing DTensor", [imported for imported, _ in pairs], "s")
    report("  a run of one cast, beyond that", [ran - imported for imported, ran in pairs], "s")


def recovery() -> None:
    good, bad = (parse_id(f"cast/2x2/f32:{shape}:S0,S0/to=B,B") for shape in ("8x8", "8"))

    def timed(name: str) -> float:
        began = time.perf_counter()
        status = session.run(bad if name == "diverged" else good, "eager").status
        assert status == name, status
        return time.perf_counter() - began

    with Session(f"{Path(__file__).stem}:Diverging") as session:
        timed("pass")
        pairs = [(timed("diverged"), timed("pass")) for _ in range(ROUNDS)]
    report("a diverged case", [diverged for diverged, _ in pairs], "s")
    report("a restart of 4 ranks, with its first cast", [restart for _, restart in pairs], "s")


def scale(folder: Path) -> None:
    """On sim, so that the runner's share is as large as it gets."""
    for part in ("1/4", "1/2", "1/1"):
        options = ["--level", "full", "--part", part, "--out", folder / "out"]
        seconds, _, memory = python("-m", "sbpcheck", "run", *options)
        count = json.loads((folder / "out" / "results.json").read_text())["plan"]["cases"]
        each = seconds / count * 1e3
        print(f"sim, full level, part {part}: {count} cases, {each:.2f} ms each, {memory:.0f} MB")


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        parts: dict[str, Callable[[], None]] = {
            "case": lambda: each_further_case(Path(name)),
            "start": lambda: start(Path(name)),
            "recovery": recovery,
            "scale": lambda: scale(Path(name)),
        }
        print(f"medians of {ROUNDS} rounds, and their range, on {os.cpu_count()} cores")
        for part in sys.argv[1:] or parts:
            parts[part]()


if __name__ == "__main__":
    main()
