"""Adds the draws that the standard level needs to cover.json: `python tools/choose_cover.py [DIR]`.

Each op must meet every pair of layout entry, tag, recipe and kind of dtype that its draws have.
No draw is ever taken out. Draws that hang in the run in DIR come last, as each costs a timeout.
"""

import json
import sys
from collections import defaultdict
from itertools import combinations
from pathlib import Path

from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.oracle.tensors.dtypes import dtype_name
from sbpcheck.suites import matrices
from sbpcheck.suites.axes import Level
from sbpcheck.suites.catalog import listed
from sbpcheck.suites.forms import FORMS


def conditions(name):
    """The pairs that a case meets; and alone, its mesh and its dtype."""
    case = parse_id(name)
    x = case.values[0].type
    entries = {str(entry).rstrip("0123") for entry in x.layout}
    features = sorted({*entries, *case.tags("chunk"), f"data={case.data}", x.kind})
    return {*combinations(features, 2), str(x.mesh), dtype_name(x.dtype)}


def unmet():
    """For each op, and each of its draws by number: what that has and the standard level lacks."""
    met = defaultdict(set)
    for name in listed(Level.STANDARD, ["gather", "reshape", "loss", "math", "reduce"]):
        met[name.partition("/")[0]] |= conditions(name)
    for op in FORMS:
        draws = ((number, matrices.draw(op, number)) for number in range(matrices.DRAWS))
        new = {number: conditions(name) - met[op] for number, name in draws if name}
        yield op, {number: each for number, each in new.items() if each}


def main(run=None):
    cases = json.loads(Path(run, "results.json").read_text())["cases"] if run else []
    hanging = {case["id"] for case in cases if case["status"] == "hang"}
    cover = json.loads(matrices.COVER.read_text())
    for op, left in unmet():
        slow = {number for number in left if matrices.draw(op, number) in hanging}
        while left:
            best = max(left, key=lambda n: (n not in slow, len(left[n])))
            cover.setdefault(op, []).append(best)
            left = {n: rest for n, each in left.items() if (rest := each - left[best])}
    lines = (f" {json.dumps(op)}: {json.dumps(sorted(cover[op]))}" for op in cover)
    matrices.COVER.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
