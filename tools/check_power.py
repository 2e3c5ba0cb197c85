"""Look for listed cases that pass zeros, or half of their result: `tox -e noise`.

It also counts the cases whose derived bound alone would pass them. It exits with 1 if any passes.
"""

import sys
from collections import Counter
from dataclasses import replace

import numpy as np
from in_process import verdict
from shrunken import Halves, Zeros

from sbpcheck.backends import Sim
from sbpcheck.fixtures.feeds import make_feed
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.oracle.errors import RefusalError, UndecidableError
from sbpcheck.oracle.judge.comparing import MANY_DRAWS, measure
from sbpcheck.oracle.programs.evaluation import evaluate, redraws
from sbpcheck.oracle.tensors.dtypes import widen
from sbpcheck.suites.axes import Level
from sbpcheck.suites.catalog import listed

SUITES = ["cast", "gather", "reshape", "loss", "math", "reduce", "chain", "collective"]


def outcome(case):
    """For the tensor that `Zeros` and `Halves` change."""
    feed = replace(make_feed(case, Sim.split_rule), conventions=Sim.conventions)
    try:
        outputs, gradients = evaluate(case, feed)
    except (RefusalError, UndecidableError):
        return "no result"
    want = [*outputs, *gradients][position := len(outputs) - (not case.grad)]
    if want.type.kind != "float" or not want.error.any():
        return "exact"
    scaled = (widen(want.value) * factor for factor in (0, 0.5))
    if all(want.rejects(each, np.asarray).any() for each in scaled):
        return "the bound rejects both"
    if not any(verdict(case, backend()).status == "pass" for backend in (Zeros, Halves)):
        return "only measured noise rejects both"
    measured = measure(want, redraws(case, feed)(position), MANY_DRAWS)
    size = np.abs(measured.right)
    stands_out = (measured.fixed & np.isfinite(size) & (size > measured.noise)).any()
    return "PASSES WITHOUT POWER" if stands_out else "open, zero or below its noise"


def main(level="standard"):
    counts = Counter()
    for case in map(parse_id, listed(Level[level.upper()], SUITES)):
        if not case.drawn:
            with np.errstate(all="ignore"):
                counts[found := outcome(case)] += 1
            if found.isupper():
                print(found, case.id, flush=True)
    for found, count in counts.most_common():
        print(f"{count:7}  {found}")
    return any(found.isupper() for found in counts)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
