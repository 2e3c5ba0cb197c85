"""Write down the ids of the smoke and standard levels, as their matrices work them out.

With --smoke COST, first add that much to the smoke level's cover, as the next version.
"""

import argparse
import gzip
import json
from collections import defaultdict

from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.suites.axes import Level
from sbpcheck.suites.catalog import SUITES, VERSION, listed
from sbpcheck.suites.frozen_ids import COVER_FILE, COVERS, FROZEN_IDS_FILE, with_keys
from sbpcheck.suites.smoke_cover import choose


def worked_out() -> dict[str, str]:
    return {key: " ".join(dict.fromkeys(matrix.ids())) for matrix, key in with_keys(SUITES)}


def extend_cover(budget: float) -> None:
    smoke, by_suite = set(listed(Level.SMOKE)), defaultdict(list)
    others = [name for name in listed(Level.STANDARD) if name not in smoke]
    for name in sorted(choose(others, smoke, budget)):
        by_suite[parse_id(name).suite].append(name)
    COVER_FILE.write_text(json.dumps({**COVERS, VERSION + 1: by_suite}, indent=0) + "\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--smoke", type=float, metavar="COST", help="1 is one op on two ranks.")
    if budget := parser.parse_args().smoke:
        extend_cover(budget)
    FROZEN_IDS_FILE.write_bytes(gzip.compress(json.dumps(worked_out()).encode(), mtime=0))
