"""What a case exercises, as conditions with weights. The smoke level is chosen to meet them.

A fault of sharding needs an op and a layout, and mostly one thing more: an argument, a kind of
shard, a recipe or a gradient. Those are a case's facets. Dtypes, sizes and meshes are facets too,
but fewer paths through a framework depend on them.
"""

import math
import re
from collections.abc import Iterator
from itertools import combinations, product

from sbpcheck.oracle.cases.case import Case
from sbpcheck.oracle.cases.program import ProgramCase
from sbpcheck.oracle.ops.registry import OPS
from sbpcheck.oracle.programs.graph import Step
from sbpcheck.oracle.tensors.dtypes import dtype_name
from sbpcheck.oracle.tensors.layout import B

Weights = dict[tuple[str, ...], float]

_MINOR = 0.1  # the weight of a minor facet
_SCENARIO = 16.0  # of a scenario or one of its options: each has many ops
_PAIR = 0.3  # of two facets at once
_BACKWARD = 0.3  # of a layout and a facet in the backward pass, which has code of its own
_AT_AN_EDGE = 0.5  # of an argument beside an edge case, in a usual layout
_UNUSUAL = 0.3  # of a layout
_TWO_AXES = 0.15  # of a layout on several mesh axes, of which there are many more
# The layouts and the other facets say as much.
_IMPLIED_TAGS = {"chain", "grad", "partial_input", "partial_output", "setup"}
_MINOR_TAGS = {"nonsquare", "uneven", "unit_axis"}
_EDGE_TAGS = {"empty_shard", "grad", "uneven", "unit_shard", "weighted"}


def exercised(case: Case) -> Weights:
    if not isinstance(case, ProgramCase) or case.variant:
        suite, scenario, *options = case.name.split("/")
        native = str("via=native" in options)
        return {(suite, scenario, native, x): _SCENARIO for x in ("", *options)}
    *earlier, last = [step for step in case.steps if step.op != "cast"] or case.steps[:1]
    if case.suite == "chain" or earlier:
        return _of_chain(case, (earlier or [last])[0], last if earlier else case.steps[-1])
    return _of_one_op(case, last)


def _of_one_op(case: ProgramCase, step: Step) -> Weights:
    op, layouts, facets = step.op, _layouts(case, step), _facets(case, step)
    if not layouts:
        return {(op, "whole", facet): weight * _MINOR for facet, weight in facets.items()}
    found: Weights = {(op, layout): math.sqrt(weight) for layout, weight in layouts.items()}
    found |= {(op, facet): math.sqrt(weight) for facet, weight in facets.items()}
    for (layout, a), (facet, b) in product(layouts.items(), facets.items()):
        found[op, layout, facet] = a * b
        if case.grad:
            found[op, "backward", layout, facet] = a * b * _BACKWARD
    usual = max(layouts.values())
    for (one, a), (other, b) in combinations(sorted(facets.items()), 2):
        found[op, one, other, str(usual)] = a * b * usual * _PAIR
    return found | (_at_edges(case, step) if usual == 1 else {})


def _at_edges(case: ProgramCase, step: Step) -> Weights:
    """As a mean over uneven shards, or the gradient of a slice with a step."""
    tags = {*case.tags("chunk")}
    kind = " ".join(sorted(tags & {"partial_input", "split_axis"}))
    edges = [*tags & _EDGE_TAGS, f"data={case.data}"]
    pairs = product([_form(step), *_arguments(step)], edges)
    return {(step.op, "edge", kind, *pair): _AT_AN_EDGE for pair in pairs}


def _of_chain(case: ProgramCase, first: Step, last: Step) -> Weights:
    """What counts is the state in which one op hands its result to the next."""
    made = f"{first.op} {sorted(_layouts(case, first))} {sorted(_arguments(first))}"
    used = [number for step in case.steps for number in step.operands]
    user = f"{OPS[last.op].suite}{' twice' * (len(set(used)) < len(used))}"
    found: Weights = {(first.op, "then", last.op): 0.5, (made, "then", user): 2.0}
    found |= {(first.op, "then", user, _form(last)): 0.5}
    found |= {(first.op, "twice", _form(first), _form(last)): 2.0} if first.op == last.op else {}
    return found | {(last.op, "after another", x): b / 2 for x, b in _facets(case, last).items()}


def _layouts(case: ProgramCase, step: Step) -> dict[str, float]:
    """The entries that meet on each mesh axis. On an axis of one rank they distribute nothing."""
    tensors = [x for x in (*case.operand_types(step), step.type) if x.layout]
    axes = [axis for axis, size in enumerate(case.mesh.shape) if size > 1]
    rows = [[x.known_layout[axis] for x in tensors if axis < x.mesh.ndim] for axis in axes]
    rows = [row for row in rows if set(row) != {B}]
    if not rows:
        return {}
    texts = [re.sub(r"\d|( B)+$", "", " ".join(map(str, row))) for row in rows]
    # Users mostly lay out one operand, or all of them alike; and few have partials but sums.
    weight = math.prod(1 if len({*row} - {B}) == 1 else _UNUSUAL for row in rows)
    weight *= _TWO_AXES if len(rows) > 1 else 1
    weight *= _UNUSUAL if re.search("Pavg|Pm", " ".join(texts)) else 1
    along = " along its axis" * ("split_axis" in case.tags("chunk"))
    dims = " ".join(str(row[0]) for row in rows if row[0] != B)
    return {f"{sorted(texts)}{along}": weight, f"first {dims}": weight * _UNUSUAL}


def _facets(case: ProgramCase, step: Step) -> dict[str, float]:
    x, tags = (case.operand_types(step) or [step.type])[0], {*case.tags("chunk")} - _IMPLIED_TAGS
    size = "small" if x.size < 2**8 else "medium" if x.size < 2**14 else "large"
    mesh = f"{case.mesh.ndim}-D mesh" + " of 2" * (case.mesh.size == 2)
    minor = {dtype_name(x.dtype), f"{x.ndim}-d", size, mesh, *tags & _MINOR_TAGS}
    major = {*tags - _MINOR_TAGS, _form(step), *_arguments(step), f"data={case.data}", x.kind}
    major |= {f"setup={case.setup}"} if case.setup else set()
    major |= {"its own mesh is permuted"} if [*x.mesh.ranks] != sorted(x.mesh.ranks) else set()
    major |= {"grad=" + re.sub(r"\d", "", str(entry)) for entry in case.grad or ()}
    minor |= set() if "uneven" in tags else {"even"}  # which every framework can run
    return dict.fromkeys(minor, _MINOR) | dict.fromkeys(major, 1.0)


def _form(step: Step) -> str:
    return f"{len(step.operands)} operands and {[name for name, _ in step.arguments]}"


def _arguments(step: Step) -> Iterator[str]:
    """Of a number, only its sign counts, and whether it is 0, 1 or infinite."""
    for name, value in step.arguments:
        if isinstance(value, str | int | float) or name == "dtype":
            yield f"{name}={re.sub(r'(?<![a-z])([0-9.]{2,}|[2-9])', 'N', str(value))}"
