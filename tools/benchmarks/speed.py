"""Faults found for each second, beside an earlier commit: `tox -e speed`.

Both run the cases of suite version 3 with their default options, one after the other.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sbpcheck.oracle.judge.verdict import is_failure
from sbpcheck.suites.axes import Level
from sbpcheck.suites.catalog import listed

ROOT = Path(__file__).resolve().parents[2]
EARLIER, SUITE_VERSION = "ac5175f", 3
TARGETS = {"dtensor": 0.75, "jax": 0.6}
SMOKE_TARGET, SMOKE_ROUNDS = 3, 3
FOLDERS = ("oracle", "fixtures", "suites", "backends", "reports")


@dataclass(frozen=True)
class Run:
    seconds: float
    results: dict[str, Any]
    causes: dict[str, float]  # each with the second at which it first showed

    @property
    def restarts(self) -> int:
        """The earlier commit does not count them, and has at least one a failure but `wrong`."""
        statuses = (case["status"] for case in self.results["cases"])
        return int(
            self.results.get("restarts", sum(is_failure(x) and x != "wrong" for x in statuses))
        )


def earlier_package(folder: Path) -> Path:
    """A folder for `PYTHONPATH`, from which `sbpcheck` is that of the earlier commit."""
    archive = subprocess.check_output(["git", "archive", EARLIER], cwd=ROOT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    package = (folder / "runner").rename(folder / "sbpcheck")
    for name in FOLDERS:
        (folder / name).rename(package / name)
    subprocess.run([sys.executable, "-m", "compileall", "-q", package], check=True)
    return folder


def timed(options: Sequence[object], out: Path, package: Path | None) -> Run:
    """A run adds each result to its file as it comes, and so that file tells when."""
    command = [sys.executable, "-m", "sbpcheck", "run", *map(str, options), "--out", str(out)]
    environment = os.environ | ({"PYTHONPATH": str(package)} if package else {})
    began, causes, place = time.perf_counter(), dict[str, float](), 0
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            time.sleep(0.2)
            with suppress(FileNotFoundError), (out / "results.json").open("rb") as file:
                file.seek(place)
                lines = file.read().split(b"\n")[:-3]  # The last case and the brackets may change.
                place += sum(len(line) + 1 for line in lines)
                for cause in filter(None, map(cause_in, lines)):
                    causes.setdefault(cause, time.perf_counter() - began)
    seconds, results = time.perf_counter() - began, json.loads((out / "results.json").read_text())
    for cause in filter(None, map(cause_of, results["cases"])):
        causes.setdefault(cause, seconds)
    if process.returncode:
        print(f"  the next run ended with exit code {process.returncode}")
    return Run(seconds, results, causes)


def cause_in(line: bytes) -> str:
    with suppress(ValueError, KeyError, TypeError):  # It is no case.
        return cause_of(json.loads(line.rstrip(b",")))
    return ""


def cause_of(case: dict[str, Any]) -> str:
    return str(case["expected"]).partition(":")[0] if is_failure(case["status"]) else ""


def compare(name: str, old: Run, new: Run, known: set[str], target: float) -> None:
    for side, run in ((EARLIER, old), ("now", new)):
        print(
            f"{name}, {side:8}{len(run.results['cases']):7} cases {run.seconds:7.1f} s "
            f"{run.restarts:5} restarts, {len(known & run.causes.keys())} of {len(known)} causes"
        )
    print(f"{name}: {new.seconds / old.seconds:.2f} times as long (at most {target})", flush=True)


def plot(runs: dict[str, Run], known: set[str], path: Path) -> None:
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(figsize=(7, 3.6), layout="constrained")
    for label, run in runs.items():
        times = sorted(seconds for cause, seconds in run.causes.items() if cause in known)
        counts = [0, *range(1, len(times) + 1), len(times)]
        axes.step([0, *times, run.seconds], counts, where="post", label=label)
    axes.set(xlabel="seconds since the command started", ylabel=f"causes met, of {len(known)}")
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=110)


def side_by_side(options: Sequence[object], rounds: int, out: Path, package: Path) -> list[Run]:
    """The earlier commit's run and this one's. Of several rounds, that with the median ratio."""
    pairs = [
        [timed(options, out / f"old-{n}", package), timed(options, out / f"new-{n}", None)]
        for n in range(rounds)
    ]
    return sorted(pairs, key=lambda pair: pair[1].seconds / pair[0].seconds)[rounds // 2]


def measure(backend: str, one_in: int, folder: Path, package: Path, picture: Path | None) -> None:
    (ids := folder / "ids").write_text(
        "\n".join(listed(Level.STANDARD, version=SUITE_VERSION)[::one_in])
    )
    options = ["--backend", backend]
    old, new = side_by_side([*options, "--cases", ids], 1, folder / backend, package)
    known = set(old.causes) - {""}
    compare(f"{backend} standard", old, new, known, TARGETS[backend])
    if backend == "dtensor":
        options += ["--level", "smoke"]
        old_smoke, smoke = side_by_side(options, SMOKE_ROUNDS, folder / "smoke", package)
        compare("dtensor smoke", old_smoke, smoke, known, SMOKE_TARGET)
        if picture:
            curves = {f"old order ({EARLIER})": old, "new order": new, "new smoke level": smoke}
            plot(curves, known, picture)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=TARGETS, help="By default both.")
    parser.add_argument("--one-in", type=int, default=1, metavar="N", help="Every Nth case only.")
    parser.add_argument(
        "--plot", type=Path, metavar="PNG", help="DTensor's causes against seconds."
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="A new folder, to keep the runs.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        package, folder = earlier_package(Path(name, "earlier")), options.out or Path(name, "runs")
        folder.mkdir()
        print(f"on {os.cpu_count()} cores", flush=True)
        for backend in [options.backend] if options.backend else TARGETS:
            measure(backend, options.one_in, folder, package, options.plot)


if __name__ == "__main__":
    main()
