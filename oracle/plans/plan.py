"""The plan of a program, a training run or a sketch file: all layouts, and the collectives."""

from collections.abc import Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, replace

from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.limits import MAX_ELEMENTS, MAX_PLANNED_ELEMENTS
from sbpcheck.oracle.plans.collectives import Collective
from sbpcheck.oracle.plans.completion import complete
from sbpcheck.oracle.plans.schedule import priced, program_collectives, training_collectives
from sbpcheck.oracle.plans.sketches import SketchFile, read_sketch
from sbpcheck.oracle.programs.graph import Graph, Input, Step, Value
from sbpcheck.oracle.programs.syntax import graph_text, parse_graph
from sbpcheck.oracle.tensors.layout import Layout
from sbpcheck.oracle.tensors.tensor import TensorType
from sbpcheck.oracle.training.description import Field, Parameter, Training, Uniform
from sbpcheck.oracle.training.optimizers import Sgd


@dataclass(frozen=True)
class Plan:
    graph: Graph
    names: list[str]  # of the case's values. A cast that the plan inserted has none.
    types: list[TensorType]  # each with its layout
    given: frozenset[int]  # the values whose layouts the program named
    collectives: list[Collective]
    id: str = ""  # runs the program with its casts, if any id can say it


def plan_program(graph: Graph, free_inputs: Set[int], rule: str) -> Plan:
    """`free_inputs` are the inputs whose layouts the plan chooses."""
    sketch = [
        Input(replace(x.type, layout=None)) if n in free_inputs else x
        for n, x in enumerate(graph.values)
    ]
    return _with_collectives(
        _completed(sketch, [f"_{n}" for n in range(len(sketch))], rule), rule, graph.grad, graph.sgd
    )


def plan_training(training: Training, rule: str) -> Plan:
    values = training.graph.values
    names = [training.names.get(n, f"_{n}") for n in range(len(values))]
    given = frozenset(n for n, x in enumerate(values) if x.type.layout)
    types: list[TensorType] = []
    for value in values:  # It has its casts already.
        made = isinstance(value, Step) and priced(value, [types[n] for n in value.operands], rule)
        types += made[0] if made else [value.type]
    return Plan(training.graph, names, types, given, training_collectives(training, rule))


def plan_sketch(file: SketchFile, rule: str) -> Plan:
    plan = _completed(*read_sketch(file), rule)
    if trained := [name for name, tensor in file.tensors.items() if tensor.parameter]:
        return replace(plan, collectives=training_collectives(training_of(plan, trained), rule))
    return _with_collectives(plan, rule)


def _with_collectives(plan: Plan, rule: str, grad: Layout | None = None, sgd: float = 0) -> Plan:
    graph = replace(plan.graph, grad=grad, sgd=sgd)
    collectives = program_collectives(graph, rule, plan.names)
    return replace(plan, graph=graph, collectives=collectives, id=_runnable_id(graph))


def _runnable_id(graph: Graph) -> str:
    """An id cannot put an input on any mesh that it likes, and has a limit on its size."""
    with suppress(InputError):
        graph.check_size(MAX_ELEMENTS)
        if parse_graph(text := graph_text(graph)) == graph:
            return text
    return ""


def _completed(sketch: Sequence[Value], names: Sequence[str], rule: str) -> Plan:
    done = complete(sketch, rule)
    named = dict(zip(done.numbers, names, strict=True))
    given = frozenset(n for n, x in zip(done.numbers, sketch, strict=True) if x.type.layout)
    every = [named.get(n, "") for n in range(len(done.values))]
    (graph := Graph(tuple(done.values))).check_size(MAX_PLANNED_ELEMENTS)
    return Plan(graph, every, done.layouts, given, [])


def training_of(plan: Plan, trained: Sequence[str]) -> Training:
    """One step of SGD, which is what makes gradients meet their parameters' layouts."""
    graph, last = plan.graph, len(plan.graph.values) - 1
    if graph.values[last].type.shape or graph.values[last].type.kind != "float" or graph.drawn:
        raise InputError(
            "a program with parameters must draw nothing, and end in a float scalar; add a loss"
        )
    reached = graph.ancestors(varying=True)
    parameters, fields = [], []
    for number in graph.inputs:
        name, layout = plan.names[number], plan.types[number].known_layout
        if name not in trained:
            fields.append(Field(name, number))
        elif number in reached and not layout.partial_axes():
            parameters.append(Parameter(name, number, Uniform(), layout, layout))
        else:
            raise InputError(f"the parameter {name} is partial, or gets no gradient; unmark it")
    return Training(graph, tuple(parameters), tuple(fields), last, Sgd(0.001))
