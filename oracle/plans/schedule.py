"""A program's collectives in their order, from a run on types alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sbpcheck.oracle.errors import InputError, RefusalError
from sbpcheck.oracle.judge.conventions import Conventions
from sbpcheck.oracle.ops.primitives.casts import CAST
from sbpcheck.oracle.ops.primitives.collectives import COLLECTIVE
from sbpcheck.oracle.ops.primitives.definition import Primitive
from sbpcheck.oracle.ops.registry import OPS, engine
from sbpcheck.oracle.ops.tape import TapeEngine
from sbpcheck.oracle.ops.tracing import as_results
from sbpcheck.oracle.plans.collectives import Collective, of_call, of_cast
from sbpcheck.oracle.plans.fitting import fitted
from sbpcheck.oracle.programs.graph import Graph, Step
from sbpcheck.oracle.tensors.splits import regions
from sbpcheck.oracle.tensors.tensor import TensorType
from sbpcheck.oracle.training.description import Training
from sbpcheck.oracle.training.loop import Loop
from sbpcheck.oracle.training.progress import unpack_feed

_LENIENT = Conventions(start="clamp")  # No convention changes what is sent.


@dataclass(frozen=True, eq=False)
class Outline:
    """A tensor with no data. `about` is the variable that it is, or is the gradient or state of."""

    type: TensorType
    about: str = ""


class DryRun(TapeEngine[Outline]):
    def __init__(self, rule: str) -> None:
        super().__init__(engine(self._run))
        self.rule, self.collectives = rule, list[Collective]()
        self.phase = "forward"

    def step(self, step: Step, operands: Sequence[Outline]) -> Any:
        op, arguments = OPS[step.op], step.keywords
        if op.conventions:
            arguments |= op.conventions(_LENIENT, self.rule, *(x.type for x in operands))
        result = self.apply(step.op, *operands, **arguments)
        if arguments.get("inplace"):
            self._run(CAST, result, to=operands[0].type.layout)
            return operands[0]
        return result

    def backward(
        self,
        program: Callable[[Sequence[Outline]], list[Outline]],
        inputs: Sequence[Outline],
        wanted: Sequence[int],
        cotangent: Outline,
    ) -> tuple[list[Outline], list[Outline]]:
        def forward(operands: Sequence[Outline]) -> list[Outline]:
            self.phase = "forward"
            outputs = program(operands)
            self.phase = "backward"
            return outputs

        outputs, gradients = super().backward(forward, inputs, wanted, cotangent)
        self.phase = "update"
        named = [replace(x, about=inputs[n].about) for n, x in zip(wanted, gradients, strict=True)]
        return outputs, named

    def _run(self, primitive: Primitive, *operands: Outline, **arguments: Any) -> Outline:
        types = tuple(x.type for x in operands)
        if primitive is COLLECTIVE:
            self.collectives += (replace(c, cause="called") for c in of_call(*types, **arguments))
            return Outline(types[0])
        ready, result = fitted(primitive, types, self.rule, arguments)
        regions(result, self.rule)  # Raises if the rule refuses its split.
        for x, target in zip(operands, ready, strict=True):
            self._cast(x, target)
        keeps_name = operands and (self.phase == "update" or primitive is CAST)
        return Outline(result, operands[0].about if keeps_name else "")

    def _cast(self, x: Outline, target: TensorType) -> None:
        where = f" on {target.mesh}" if target.mesh != x.type.mesh else ""
        cause = f"{self.phase}: {f'{x.about}, ' * bool(x.about)}{x.type} to {target.layout}{where}"
        self.collectives += (replace(c, cause=cause) for c in of_cast(x.type, target, self.rule))


def program_collectives(graph: Graph, rule: str, names: Sequence[str] = ()) -> list[Collective]:
    """`names` are those of the graph's values."""
    run = _checked_run(graph.fed_types, rule)
    try:
        _run_program(graph, run, names)
    except RefusalError as error:
        raise InputError(f"it must be refused, as {error}; plan another program") from None
    return run.collectives


def training_collectives(training: Training, rule: str) -> list[Collective]:
    """Those of its first step."""
    run = _checked_run(training.fed_types, rule)
    fed = [Outline(x) for x in replace(training, native=False).fed_types]
    variables, one, microbatches = unpack_feed(training, fed, [1] * training.accumulate)
    drawn = {x.number: Outline(training.graph.types[x.number]) for x in training.fields if x.drawn}
    loop = Loop(training, run, {n: replace(x, about=n) for n, x in variables.items()}, one)
    loop.step([replace(each, fields={**each.fields, **drawn}) for each in microbatches])
    return run.collectives


def _checked_run(inputs: Sequence[TensorType], rule: str) -> DryRun:
    for tensor in inputs:
        regions(tensor, rule)  # Raises if the rule refuses its split.
    return DryRun(rule)


def _run_program(graph: Graph, run: DryRun, names: Sequence[str]) -> None:
    inputs = [Outline(graph.values[n].type, names[n] if names else f"_{n}") for n in graph.inputs]

    def program(operands: Sequence[Outline]) -> list[Outline]:
        return graph.run(operands, run.step)

    if not graph.grad:
        program(inputs)
        return
    wanted = [graph.inputs.index(number) for number in graph.differentiated]
    _, gradients = run.backward(program, inputs, wanted, Outline(graph.fed_types[-1]))
    graph.updates([inputs[n] for n in wanted], gradients, run.apply)


def priced(
    step: Step, operands: Sequence[TensorType], rule: str
) -> tuple[list[TensorType], list[Collective]]:
    """A step's results on operands in these layouts, and what it sends to get them."""
    run = DryRun(rule)
    results = as_results(run.step(step, [Outline(x) for x in operands]))
    return [x.type for x in results], run.collectives
