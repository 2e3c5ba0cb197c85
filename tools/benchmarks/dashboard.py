"""How long the dashboard takes to open with 100,000 cases.

Run: python tools/benchmarks/dashboard.py
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import count, islice
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

from sbpcheck.oracle.judge.excerpts import Excerpt, Tile
from sbpcheck.reports.results import FILE_NAME, BackendInfo, CaseResult, Results, encode_results
from sbpcheck.suites.axes import Level
from sbpcheck.suites.catalog import SUITES, listed

CASES, ROUNDS = 100_000, 5
TILE = Tile(0, [(0, 6), (0, 8)], [0, 0], [["-12.345678"] * 8] * 6, [(0, 0)], ["1.5"], 1)


def made_up_run() -> Results:
    """Real ids, all distinct. Of the made-up statuses, 5% are wrong and 20% unsupported."""
    standard = [(name, suite) for suite in SUITES for name in listed(Level.STANDARD, [suite])]
    seeded = (
        (f"{name}/seed={seed}", suite)
        for seed in count(1)
        for name, suite in standard
        if "/seed=" not in name
    )
    cases = []
    for number, (name, suite) in enumerate(islice(seeded, CASES)):
        case = CaseResult(name, "eager", suite, "pass", 0.001)
        if number % 20 == 0:
            case.status, case.symptom = "wrong", f"symptom {number % 7}"
            case.reason = f"rank 0 holds all of the result; {number} of its elements differ"
            case.excerpt = Excerpt("the result", "f32:6x8:B", "4", [TILE] * 4)
        elif number % 5 == 1:
            case.status, case.reason = "unsupported", f"refused, for the reason {number % 500}"
        cases.append(case)
    return Results(format=1, complete=True, backend=BackendInfo("mine", "1", "cpu"), cases=cases)


def seconds_to_open(browser: Browser, url: str) -> float:
    """From asking for the page, with nothing cached, to a frame after the view is drawn."""
    with browser.new_context(viewport={"width": 1440, "height": 900}) as context:
        page = context.new_page()
        start = time.perf_counter()
        page.goto(url)
        page.wait_for_selector("main[aria-busy=false] :is(td a, .groups a, .tile)")
        page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
        return time.perf_counter() - start


def main() -> None:
    run = made_up_run()
    views = ["overview", "maps", "failures", "cases", "cases?q=2x2 f16"]
    views.append(f"case?id={run.cases[0].id}")
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        folder, site = Path(scratch), Path(scratch) / "site"
        (folder / FILE_NAME).write_bytes(encode_results(run))
        start = time.perf_counter()
        command = [sys.executable, "-m", "sbpcheck", "report", scratch, "--out", str(site)]
        subprocess.run(command, check=True)
        size = sum(path.stat().st_size for path in site.rglob("*") if path.is_file())
        print(f"written in {time.perf_counter() - start:.0f} s, {size / 1e6:.1f} MB")
        path = os.environ.get("SBPCHECK_CHROMIUM") or shutil.which("chromium")
        browser = playwright.chromium.launch(executable_path=path)
        print(f"Chromium {browser.version}, seconds to open: median (least to most) of {ROUNDS}")
        for view in views:
            url = f"{(site / 'index.html').as_uri()}#/{view}"
            times = [seconds_to_open(browser, url) for _ in range(ROUNDS)]
            print(f"{statistics.median(times):.2f} ({min(times):.2f} to {max(times):.2f})  {view}")


if __name__ == "__main__":
    main()
