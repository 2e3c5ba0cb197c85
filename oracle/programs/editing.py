"""Making one graph from another."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from sbpcheck.oracle.ops.arguments import Argument
from sbpcheck.oracle.programs.graph import Graph, Input, Step, Value, add_step
from sbpcheck.oracle.tensors.layout import Layout
from sbpcheck.oracle.tensors.mesh import Mesh
from sbpcheck.oracle.tensors.tensor import TensorType


@dataclass(frozen=True)
class Draft:
    """A graph taken apart, by the numbers of its values. It may be illegal until it is built."""

    graph: Graph
    inputs: Mapping[int, TensorType]
    operands: Mapping[int, tuple[int, ...]]
    arguments: Mapping[int, Mapping[str, Any]]
    outputs: tuple[int, ...]
    grad: Layout | None
    stand_ins: Mapping[int, int] = field(default_factory=dict)  # values in the place of others

    @staticmethod
    def of(graph: Graph) -> "Draft":
        steps = {n: value for n, value in enumerate(graph.values) if isinstance(value, Step)}
        return Draft(
            graph,
            {n: graph.values[n].type for n in graph.inputs},
            {n: step.operands for n, step in steps.items()},
            {n: step.keywords for n, step in steps.items()},
            tuple(n for n in graph.outputs if n not in graph.drawn or n == len(graph.values) - 1),
            graph.grad,
        )

    def with_input(self, number: int, tensor: TensorType) -> "Draft":
        """Also in the place of a step's result."""
        return replace(self, inputs={**self.inputs, number: tensor})

    def with_arguments(self, step: int, /, **changed: Any) -> "Draft":
        """None drops an argument."""
        kept = {k: v for k, v in {**self.arguments[step], **changed}.items() if v is not None}
        return replace(self, arguments={**self.arguments, step: kept})

    def retyped(self, change: Callable[[TensorType], TensorType]) -> "Draft":
        """With each input, each `out=`, and each layout and mesh that is asked for, changed."""
        values = self.graph.values

        def layout(old: Layout, like: int) -> Layout | None:
            return change(replace(values[like].type, layout=old)).layout

        def argument(step: int, name: str, old: Any) -> Any:
            if isinstance(old, Layout):
                return layout(old, self.operands[step][0] if name == "gradto" else step)
            if isinstance(old, Mesh):
                return change(values[step].type).mesh
            return change(old) if isinstance(old, TensorType) else old

        return replace(
            self,
            inputs={n: change(tensor) for n, tensor in self.inputs.items()},
            arguments={
                n: {name: argument(n, name, old) for name, old in given.items()}
                for n, given in self.arguments.items()
            },
            grad=self.grad and layout(self.grad, len(values) - 1),
        )

    def build(self) -> Graph:
        """Without what no output needs. Raises `InputError` if the graph is illegal."""
        values: list[Value] = []
        placed: dict[int, int] = {}
        for number in sorted(self._needed(self.outputs)):
            step, operands = self.graph.values[number], self._operands(number)
            assert isinstance(step, Step)
            for operand in (n for n in operands if n not in placed):
                placed[operand], tensor = len(values), self.inputs[operand]
                values.append(Input(tensor.laid_out(tensor.known_layout)))
            placed |= {number + at: len(values) + at for at in range(step.results)}
            add_step(values, step.op, [placed[n] for n in operands], dict(self.arguments[number]))
        return Graph(tuple(values), self.grad, self.graph.sgd if self.grad else 0, self.graph.setup)

    def _operands(self, step: int) -> list[int]:
        return [self.stand_ins.get(n, n) for n in self.operands[step]]

    def _needed(self, numbers: Iterable[int]) -> set[int]:
        """The steps behind these values."""
        needed, waiting = set[int](), list(numbers)
        while waiting:
            if (number := waiting.pop()) not in self.inputs:
                step = max(n for n in self.operands if n <= number)
                waiting += [] if step in needed else self._operands(step)
                needed.add(step)
        return needed


def undistributed(graph: Graph) -> Graph:
    """The same graph on one rank. Raises `InputError` if a step names ranks."""
    mesh = Mesh.parse(1)
    whole = Layout.broadcast(mesh)

    def alone(argument: Argument) -> Argument:
        if isinstance(argument, TensorType):
            return argument.laid_out(whole, mesh)
        return {Mesh: mesh, Layout: whole}.get(type(argument), argument)  # type: ignore[return-value]

    values: list[Value] = []
    for value in graph.values:
        if isinstance(value, Step):
            given = {name: alone(argument) for name, argument in value.arguments}
            add_step(values, value.op, value.operands, given)
        elif isinstance(value, Input):
            values.append(Input(value.type.laid_out(whole, mesh)))
    return Graph(tuple(values), graph.grad and whole, graph.sgd, graph.setup)
