"""Writes docs/ops.md from the oracle's definitions: `python tools/ops_page.py`."""

import math
import textwrap
from collections import defaultdict
from itertools import product
from pathlib import Path

import numpy as np

from sbpcheck.fixtures.feeds import make_feed
from sbpcheck.oracle import Layout
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.oracle.cases.scenarios.programs import SCENARIOS
from sbpcheck.oracle.ops.inference import signature
from sbpcheck.oracle.ops.primitives.definition import entries
from sbpcheck.oracle.ops.registry import OPS
from sbpcheck.oracle.programs.evaluation import evaluate
from sbpcheck.suites.catalog import SUITES

PAGE = Path(__file__).parent.parent / "docs" / "ops.md"
INTRODUCTION = """\
# Ops

Look up an op here to write an [id](cases.md) for it. To see what one case of it must give:

```sh
sbpcheck explain cumsum/2/f32:4x6:S0/axis=1
```

Each section starts with the op's operands and arguments, and an example. Those in brackets are
optional. All operands are on one mesh and have one dtype, except indices, which are `i32` or `i64`.
The **bound** is the rounding error that the op is allowed, in which u is 2^-24 for f32.
[The oracle](oracle.md) explains bounds, and what happens to an index that is out of range.

Each table lists the op's **signatures**: the operand layouts that need no communication, and the
layout of the result. DTensor calls these sharding strategies. A framework may communicate and
choose any other layout, so they do not decide whether a case passes. A table is for one mesh axis,
and for the example's shapes and arguments. An operand in `B` can be cut up for free, to fit a row.
On a 2-D mesh each axis takes its own row, unless the op says otherwise or the result would mix
reductions. The tests prove the rows by running each op on every shard alone.

`python tools/ops_page.py` generates this page from the ops' records.
"""


def paragraph(text):
    return textwrap.fill(text, 100, break_long_words=False, break_on_hyphens=False) + "\n"


def usage(op):
    least = min(op.operand_counts)
    operands = [name if n < least else f"[{name}]" for n, name in enumerate(op.operands)]
    operands += ["..."] * (max(op.operand_counts) > len(op.operands))
    arguments = [
        f"{p.name}=" if p.required and not p.implied else f"[{p.name}=]" for p in op.parameters
    ]
    return " ".join([*operands, *arguments])


def widest_bound(case):
    """For the example's result: its bound over the size of its terms, in units of rounding."""
    (*_, result), _ = evaluate(case, make_feed(case, "balanced"))
    if not result.error.any():
        return "The example is exact." if result.type.kind == "float" else ""
    units = math.ceil(np.max(result.error / result.terms.size) * 2**24)
    return f"In the example it is at most {units} u times an element's magnitude."


def signatures(op, case):
    (step,) = case.steps
    types = case.operand_types(step)
    if not types or op.lays_out:
        return
    rows = defaultdict(list)
    for row in product(*map(entries, types)):
        operands = [x.laid_out(Layout([entry])) for x, entry in zip(types, row, strict=True)]
        if result := signature(op.name, *operands, rule="balanced", **step.keywords):
            rows[(*row[:-1], result[0])].append(row[-1])
    yield f"| {' | '.join(op.operands[: len(types)])} | Result |"
    yield "|---" * (len(types) + 1) + "|"
    for (*first, result), last in rows.items():
        cells = [*map(str, first), ", ".join(map(str, last)), str(result)]
        yield f"| {' | '.join(cells)} |"
    yield ""


def section(op):
    case = parse_id(op.doc.example)
    yield from (f"### {op.name}\n", f"    {op.name} {usage(op)}", f"    {op.doc.example}\n")
    yield paragraph(op.doc.meaning)
    yield paragraph(f"**Gradient.** {op.doc.gradient}")
    measured = "" if op.doc.bound == "Exact." else widest_bound(case)
    yield paragraph(f"**Bound.** {op.doc.bound} {measured}")
    yield from signatures(op, case)


def page():
    lines = [INTRODUCTION]
    for suite in (suite for suite in SUITES if any(op.suite == suite for op in OPS.values())):
        lines.append(f"## Suite `{suite}`\n")
        lines += [line for op in OPS.values() if op.suite == suite for line in section(op)]
    lines += ["## Scenarios\n", "Each is short for the id of a program. Defaults come first.\n"]
    lines += ["| Id | Options | Program |", "|---|---|---|"]
    for scenario in SCENARIOS:
        options = "; ".join(
            f"`{key}=` {', '.join(option.simple)}" for key, option in scenario.options.items()
        )
        lines.append(f"| `{scenario.name}` | {options} | {scenario.meaning} |")
    lines.append("\nWith `move=1` the program ends on a 1-D mesh, which some backends refuse.\n")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page())
