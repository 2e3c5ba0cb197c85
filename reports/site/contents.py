"""Every file of a site, by its name in the site's folder."""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from sbpcheck.oracle.cases.tags import TAGS
from sbpcheck.reports.diff import compare
from sbpcheck.reports.site.cases import case_table
from sbpcheck.reports.site.history import History
from sbpcheck.reports.site.speeds import bench_summary, measurement_table
from sbpcheck.reports.site.summary import run_before, run_summary

INDEX = "index.html"
_ASSETS = Path(__file__).parent / "assets"
# Older runs keep only their counts, so that a long history does not make a huge site.
_RUNS_WITH_CASES = 3


def site_contents(histories: Sequence[History]) -> dict[str, bytes]:
    """The page comes last, so that it is written when all that it needs is there."""
    files = {
        f"assets/{path.relative_to(_ASSETS).as_posix()}": path.read_bytes()
        for path in sorted(_ASSETS.rglob("*"))
        if path.is_file()
    }

    def store(data: object) -> str:
        # A page opened from a file may load scripts, but may not fetch JSON. A name made from
        # the content keeps a host's cache from mixing two versions of the site.
        script = b"receive(" + msgspec.json.encode(data) + b");\n"
        name = f"data/{hashlib.sha256(script).hexdigest()[:16]}.js"
        files[name] = script
        return name

    backends = [_backend(history, store) for history in histories]
    summary = store({"backends": backends, "tags": list(TAGS.items())})
    files[INDEX] = files.pop(f"assets/{INDEX}").replace(b"{summary}", summary.encode())
    return files


def _backend(history: History, store: Callable[[object], str]) -> dict[str, object]:
    runs, benches = [], history.benches
    for number, run in enumerate(history.runs):
        before = run_before(run, history.runs[:number])
        diff = compare(before, run) if before else None
        recent = len(history.runs) - number <= _RUNS_WITH_CASES
        cases = store(case_table(run, diff, store)) if recent else None
        runs.append(run_summary(run, diff) | {"cases": cases})
    return {
        "label": history.label,
        "runs": runs,
        "benches": [bench_summary(bench, benches[-1]) for bench in benches],
        "measurements": store(measurement_table(benches[-1])) if benches else None,
    }
