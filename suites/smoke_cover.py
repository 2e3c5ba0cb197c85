"""The smoke level's cover: the standard cases that exercise the most for the time that they take.

A case has facets, such as its form, a layout, a tag or its dtype. A condition is an op with one or
two facets, or two facets with any op. The choice knows nothing of any backend or of what fails.
"""

import heapq
import math
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from itertools import combinations

from sbpcheck.oracle.cases.case import Case
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.oracle.cases.program import ProgramCase
from sbpcheck.oracle.programs.graph import Step
from sbpcheck.oracle.tensors.dtypes import dtype_name
from sbpcheck.oracle.tensors.tensor import TensorType

Condition = tuple[Hashable, ...]

_WEIGHTS = {"op and facet": 1.0, "op and pair": 0.15, "pair": 0.3, "two ops": 0.5}
# A backend may refuse the case that met a condition, so meeting it again is worth something.
_WORTH_AGAIN = 0.3


def choose(candidates: Iterable[str], met: Iterable[str], budget: float) -> list[str]:
    """Greedily, the most useful first, until their costs add up to the budget."""
    times_met = Counter(x for name in met for x in conditions(parse_id(name)))
    cases = {name: parse_id(name) for name in candidates}
    own = {name: conditions(case) for name, case in cases.items()}

    def worth(name: str) -> float:
        gains = (_WEIGHTS[str(x[0])] * _WORTH_AGAIN ** times_met[x] for x in own[name])
        return math.fsum(gains) / cost(cases[name])

    # A case's worth only falls, so it is worked out anew only when it seems to be the best.
    queue, chosen = [(-worth(name), name) for name in cases], []
    heapq.heapify(queue)
    while queue and budget > 0:
        before, name = heapq.heappop(queue)
        if (now := -worth(name)) > before:
            heapq.heappush(queue, (now, name))
            continue
        chosen.append(name)
        times_met.update(own[name])
        budget -= cost(cases[name])
    return chosen


def cost(case: Case) -> float:
    """About 1 for one op on two ranks. Each rank repeats the work, and so does each mesh axis."""
    steps = max(case.step_count, 1) if isinstance(case, ProgramCase) else 30
    return (1 + steps) / 2 * max(case.world_size, 2) / 2 * (
        1 + case.mesh.ndim
    ) / 2 + case.elements / 2**16


def conditions(case: Case) -> set[Condition]:
    common = {*case.tags("chunk"), f"data={case.data}", _kind_of_mesh(case)}
    common |= {"even"} if "uneven" not in common else set()
    if not isinstance(case, ProgramCase) or case.variant:
        scenario, options = case.name.split("/")[:2], case.name.split("/")[2:]
        return set(_of_op("/".join(scenario), {*options, "default"}))
    if case.grad:
        common |= {f"grad={_kind(entry)}" for entry in case.grad}
    common |= {f"setup={case.setup}"} if case.setup else set()
    steps = [step for step in case.steps if step.op != "cast"] or list(case.steps)
    *earlier, last = steps
    if not earlier:
        facets = common | set(_facets(case, last))
        pairs = (("pair", *pair) for pair in combinations(sorted(facets), 2))
        return {*_of_op(last.op, facets), *pairs}
    # In a chain, what counts is the state in which one op hands its result to the next.
    first = earlier[0]
    made = (first.op, *_rows(case, first))
    found: set[Condition] = {("two ops", made, last.op)}
    found |= {*_of_op(f"{first.op} first", common | {*_rows(case, first), *_form(first)})}
    return found | {*_of_op(f"{last.op} last", {f"after {first.op}", *_form(last)}, pairs=False)}


def _of_op(op: str, facets: set[str], pairs: bool = True) -> Iterator[Condition]:
    yield from (("op and facet", op, facet) for facet in facets)
    yield from (("op and pair", op, *pair) for pair in combinations(sorted(facets), 2) if pairs)


def _facets(case: ProgramCase, step: Step) -> Iterator[str]:
    operands = case.operand_types(step)
    x = operands[0] if operands else step.type
    yield from (dtype_name(x.dtype), f"{x.ndim}-d", _size(x), *_form(step), *_rows(case, step))
    for position, operand in enumerate(operands):
        yield from (
            f"operand {position} is {entry}" for entry in operand.layout or () if str(entry) != "B"
        )


def _form(step: Step) -> Iterator[str]:
    """Each argument. Of a number or a shape, only the signs count, and whether it is 0 or 1."""
    yield f"{len(step.operands)} operands, {[name for name, _ in step.arguments]}"
    for name, value in step.arguments:
        if isinstance(value, str | int | float):
            yield f"{name}={re.sub(r'[0-9.]{2,}|[2-9]', 'N', str(value))}"


def _rows(case: ProgramCase, step: Step) -> Iterator[str]:
    """For each mesh axis, the kinds of entry that meet on it."""
    tensors = [case.values[n].type for n in step.operands] + [step.type]
    layouts = [x.layout for x in tensors if x.layout]
    for row in zip(*layouts, strict=False):
        yield " ".join(map(_kind, row))


def _kind(entry: object) -> str:
    return str(entry).rstrip("0123456789")


def _kind_of_mesh(case: Case) -> str:
    return (
        "one rank"
        if case.mesh.size == 1
        else f"{case.mesh.ndim}-D mesh" + (" of 2" * (case.mesh.size == 2))
    )


def _size(x: TensorType) -> str:
    return "small" if x.size < 2**8 else "medium" if x.size < 2**14 else "large"
