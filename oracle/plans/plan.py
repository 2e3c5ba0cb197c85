"""The plan of an id, which may have `?` for layouts, or of a sketch file."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.limits import allowing
from sbpcheck.oracle.plans.collectives import Collective
from sbpcheck.oracle.plans.completion import complete
from sbpcheck.oracle.plans.schedule import collectives_of, priced
from sbpcheck.oracle.plans.sketches import SketchFile, read_sketch
from sbpcheck.oracle.programs.graph import Case, Input, Step, Value
from sbpcheck.oracle.tensors.tensor import TensorType
from sbpcheck.oracle.training.description import Field, Parameter, Training, Uniform
from sbpcheck.oracle.training.optimizers import Sgd

_MOST_ELEMENTS = 2**60  # A plan holds no data.


@dataclass(frozen=True)
class Plan:
    case: Case
    names: list[str]  # of the case's values. A cast that the plan inserted has none.
    types: list[TensorType]  # each with its layout
    given: frozenset[int]  # the values whose layouts the program named
    collectives: list[Collective]


@allowing(_MOST_ELEMENTS)
def plan_id(text: str, rule: str) -> Plan:
    open_inputs: set[int] = set()
    case = parse_id(text, open_inputs)
    sketch = [
        Input(replace(x.type, layout=None)) if n in open_inputs else x
        for n, x in enumerate(case.values)
    ]
    names = [f"_{n}" for n in range(len(sketch))]
    if not case.routine:
        plan = _completed(sketch, names, rule)
        done = replace(case, values=plan.case.values, name="")
        return replace(plan, case=done, collectives=collectives_of(done, rule, plan.names))
    if not case.training:
        raise InputError("a loader sends nothing; plan a program, such as train/mlp")
    names = [case.training.names.get(n, name) for n, name in enumerate(names)]
    given = frozenset(n for n, x in enumerate(sketch) if x.type.layout)
    types: list[TensorType] = []
    for value in sketch:  # A scenario has its casts already.
        made = isinstance(value, Step) and priced(value, [types[n] for n in value.operands], rule)
        types += made[0] if made else [value.type]
    return Plan(case, names, types, given, collectives_of(case, rule))


@allowing(_MOST_ELEMENTS)
def plan_file(file: SketchFile, rule: str) -> Plan:
    sketch, names = read_sketch(file)
    plan = _completed(sketch, names, rule)
    trained = [name for name, tensor in file.tensors.items() if tensor.parameter]
    case = replace(plan.case, training=_training(plan, trained)) if trained else plan.case
    return replace(plan, case=case, collectives=collectives_of(case, rule, plan.names))


def _completed(sketch: Sequence[Value], names: Sequence[str], rule: str) -> Plan:
    done = complete(sketch, rule)
    named = dict(zip(done.numbers, names, strict=True))
    given = frozenset(n for n, x in zip(done.numbers, sketch, strict=True) if x.type.layout)
    every = [named.get(n, "") for n in range(len(done.values))]
    return Plan(Case(tuple(done.values)), every, done.layouts, given, [])


def _training(plan: Plan, trained: Sequence[str]) -> Training:
    """One step of SGD, which is what makes gradients meet their parameters' layouts."""
    case, last = plan.case, len(plan.case.values) - 1
    if case.values[last].type.shape or case.values[last].type.kind != "float" or case.drawn:
        raise InputError(
            "a program with parameters must draw nothing, and end in a float scalar; add a loss"
        )
    reached = case.ancestors(varying=True)
    parameters, fields = [], []
    for number in case.inputs:
        name, layout = plan.names[number], plan.types[number].known_layout
        if name not in trained:
            fields.append(Field(name, number))
        elif number in reached and not layout.partial_axes():
            parameters.append(Parameter(name, number, Uniform(), layout, layout))
        else:
            raise InputError(f"the parameter {name} is partial, or gets no gradient; unmark it")
    return Training(tuple(parameters), tuple(fields), last, Sgd(0.001))
