"""How large a site is after a year of nights, and how long it takes to add to and to open.

Run: python tools/benchmarks/dashboard.py [--nights N] [--new-seeds]
"""

import argparse
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path

from msgspec.structs import replace
from playwright.sync_api import Browser, sync_playwright

from sbpcheck.oracle.judge.excerpts import Excerpt, Tile
from sbpcheck.reports import benchmarks, results
from sbpcheck.reports.benchmarks import Benchmarks, Measurement
from sbpcheck.reports.results import BackendInfo, CaseResult, Results, RunScope
from sbpcheck.reports.site.benches import bench_entry
from sbpcheck.reports.site.history import History
from sbpcheck.reports.site.runs import run_entry
from sbpcheck.reports.site.tracks import backends_of, update_changes
from sbpcheck.suites.axes import Level
from sbpcheck.suites.catalog import SUITES, listed

BENCHMARKS, FLIPS_A_NIGHT, ROUNDS = 400, 5, 3


def made_up_case(number: int, name: str, suite: str, seed: int) -> CaseResult:
    """Of the cases, 3% are wrong in one of 60 ways, and 25% are unsupported."""
    name += f"/seed={seed}" * bool(seed and "/seed=" not in name)
    case = CaseResult(name, "eager", suite, "pass", 0.001)
    if number % 33 == 0:
        draw = random.Random(name)
        got = [[f"{draw.uniform(-200, 200):.5f}" for _ in range(6)] for _ in range(2)]
        tile = Tile(0, [(0, 2), (0, 6)], [0, 0], got, [(0, n) for n in range(6)], got[1], 6)
        case.status, case.expected = "wrong", f"fault-{number % 60}: It is made up."
        case.reason = f"rank 0 holds all of the result; {draw.randrange(24)} of its elements differ"
        case.details = [f"at [0, {n}]: got {got[0][n]}, want {got[1][n]}" for n in range(3)]
        case.excerpt = Excerpt("the result", "f32:4x6:S0", "2", [tile, tile])
    elif number % 4 == 1:
        case.status, case.reason = "unsupported", f"refused, for the reason {number % 50}"
    return case


def made_up_nights(count: int, new_seeds: bool) -> Iterator[tuple[Results, Benchmarks]]:
    """Each has the ids of the standard level, a few of which fail on that night alone."""
    names = [(name, suite) for suite in SUITES for name in listed(Level.STANDARD, [suite])]
    draw, usual = random.Random(0), list[CaseResult]()
    for night in range(count):
        seed = night + 1 if new_seeds else 0
        if new_seeds or not usual:
            usual = [made_up_case(number, *each, seed) for number, each in enumerate(names)]
        cases = list(usual)
        for number in draw.sample(range(len(cases)), FLIPS_A_NIGHT):
            cases[number] = replace(cases[number], status="hang", surprise="failure")
        backend = BackendInfo("mine", f"1.{night // 30}", "cpu")
        started = (datetime(2030, 1, 1) + timedelta(night)).isoformat()
        plan = RunScope(len(cases), results.digest_of(c.key for c in cases), level="standard")
        run = Results(format=1, complete=True, backend=backend, started=started, cases=cases)
        timed = [made_up_measurement(number, draw) for number in range(BENCHMARKS)]
        bench = Benchmarks(format=1, complete=True, backend=backend, measurements=timed)
        yield replace(run, seed=seed, plan=plan), replace(bench, started=started)


def made_up_measurement(number: int, draw: random.Random) -> Measurement:
    low, median, high, raw, bandwidth = (round(draw.uniform(0.001, 0.002), 7) for _ in range(5))
    return Measurement(
        id=f"cast/4/f32:{4 * number + 4}x64:S0/to=B",
        mode="eager",
        op="cast",
        series="cast/4/f32:*:S0/to=B",
        mesh="4",
        source="S0",
        target="B",
        size=1024 * (number + 1),
        status="pass",
        median=median,
        quartiles=(low, high),
        raw_median=raw,
        bus_bandwidth=round(bandwidth * 1e11),
    )


def fill_site(site: Path, last: Path, nights: int, new_seeds: bool) -> None:
    """All nights but the last go in without their files, which would only take longer."""
    history = History(site)
    for night, (run, bench) in enumerate(made_up_nights(nights, new_seeds), 1):
        if night < nights:
            history.add(run_entry(run, history.pieces))
            history.add(bench_entry(bench, history.pieces))
    for backend in backends_of(history):
        update_changes(backend.tracks[0], history)
    with history.locked():
        history.save()
    (last / results.FILE_NAME).write_bytes(results.encode_results(run))
    (last / benchmarks.FILE_NAME).write_bytes(benchmarks.encode_benchmarks(bench))


def seconds_to_open(browser: Browser, url: str) -> float:
    """From asking for the page, with nothing cached, to a frame after the view is drawn."""
    with browser.new_context(viewport={"width": 1440, "height": 900}) as context:
        page = context.new_page()
        start = time.perf_counter()
        page.goto(url)
        page.wait_for_selector("main[aria-busy=false] :is(td a, .causes a, .tile)")
        page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nights", type=int, default=365)
    parser.add_argument("--new-seeds", action="store_true", help="Give each night its own seed.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        site = Path(scratch) / "site"
        fill_site(site, Path(scratch), options.nights, options.new_seeds)
        start = time.perf_counter()
        command = [sys.executable, "-m", "sbpcheck", "report", scratch, "--out", str(site)]
        subprocess.run(command, check=True)
        print(f"the last night's report took {time.perf_counter() - start:.1f} s")
        sizes = [path.stat().st_size for path in site.rglob("*") if path.is_file()]
        one = (Path(scratch) / results.FILE_NAME).stat().st_size
        print(f"{sum(sizes) / 1e6:.1f} MB in {len(sizes)} files; one run is {one / 1e6:.1f} MB")
        path = os.environ.get("SBPCHECK_CHROMIUM") or shutil.which("chromium")
        browser = playwright.chromium.launch(executable_path=path)
        print(f"Chromium {browser.version}, seconds to open: median (least to most) of {ROUNDS}")
        for view in ("overview", "failures", "compare", "maps", "cases?q=2x2 f16", "trends"):
            url = f"{(site / 'index.html').as_uri()}#/{view}"
            times = [seconds_to_open(browser, url) for _ in range(ROUNDS)]
            print(f"{statistics.median(times):.2f} ({min(times):.2f} to {max(times):.2f})  {view}")


if __name__ == "__main__":
    main()
