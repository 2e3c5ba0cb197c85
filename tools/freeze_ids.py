"""Write down the ids of the smoke and standard levels, as their matrices work them out.

With --smoke, first add to the smoke level's cover, as the next version. The stored run that it
names, of the standard level, says how long each kind of case takes when it passes.
"""

import argparse
import gzip
import json
from collections import defaultdict
from pathlib import Path

from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.reports.results import read_results
from sbpcheck.suites.axes import Level
from sbpcheck.suites.catalog import SUITES, VERSION, listed
from sbpcheck.suites.frozen_ids import COVER_FILE, COVERS, FROZEN_IDS_FILE, with_keys
from sbpcheck.suites.smoke_cover import Costs, choose


def worked_out() -> dict[str, str]:
    return {key: " ".join(dict.fromkeys(matrix.ids())) for matrix, key in with_keys(SUITES)}


def extend_cover(run: Path, seconds: float) -> None:
    passes = (case for case in read_results(run).cases if case.status == "pass")
    costs = Costs((parse_id(case.id), case.seconds) for case in passes)
    smoke, by_suite = set(listed(Level.SMOKE)), defaultdict(list)
    others = [name for name in listed(Level.STANDARD) if name not in smoke]
    for name in sorted(choose(others, smoke, costs, seconds)):
        by_suite[parse_id(name).suite].append(name)
    COVER_FILE.write_text(json.dumps({**COVERS, VERSION + 1: by_suite}, indent=0) + "\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--smoke", type=Path, metavar="RUN")
    parser.add_argument("--seconds", type=float, default=5, help="What the new cases may take.")
    if (options := parser.parse_args()).smoke:
        extend_cover(options.smoke, options.seconds)
    FROZEN_IDS_FILE.write_bytes(gzip.compress(json.dumps(worked_out()).encode(), mtime=0))
