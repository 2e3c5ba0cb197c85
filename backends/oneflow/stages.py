"""The stages of a training case as `nn.Module`s, each with the parameters of its mesh."""

from collections.abc import Mapping
from typing import Any

import oneflow as flow

from sbpcheck.backends.oneflow.calls import CALLS, functional
from sbpcheck.backends.oneflow.translation import Tensor, check_parts, from_placement, to_sbp
from sbpcheck.oracle.programs.graph import Step
from sbpcheck.oracle.tensors.layout import B, Layout
from sbpcheck.oracle.tensors.mesh import Mesh
from sbpcheck.oracle.training.description import Training

_Module: Any = flow.nn.Module


class Stage(_Module):  # type: ignore[misc]
    """It computes the values `exits` from the values `entries`, both lists of numbers."""

    def __init__(self, run: Training, mesh: Mesh, fed: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.graph = graph = run.graph
        self.mesh = mesh
        here = {n for n, value in enumerate(graph.values) if value.type.mesh == mesh}
        self.own = [parameter for parameter in run.parameters if parameter.number in here]
        self.held = flow.nn.ParameterList()
        for parameter in self.own:
            # What ZeRO splits starts out whole, as the graph is to do that.
            promised = enumerate(graph.values[parameter.number].type.known_layout)
            layout = Layout(B if axis in run.data_axes else entry for axis, entry in promised)
            self.held.append(flow.nn.Parameter(_cast(fed[parameter.name], layout)))

        numbers = {parameter.name: parameter.number for parameter in run.parameters}
        self.linears = [
            (layer.input, [numbers[name] for name in layer.variables], layer.outputs[0])
            for layer in run.layers
            if layer.kind == "linear" and layer.input in here
        ]
        handed = [
            (n, step.operands[0])
            for n, step in enumerate(graph.values)
            if isinstance(step, Step) and step.op == "cast"
        ]
        self.entries = [field.number for field in run.fields if field.number in here]
        self.entries += [source for n, source in handed if n in here and source not in here]
        self.exits = [source for n, source in handed if source in here and n not in here]

    def forward(self, *entries: Tensor, last: int) -> list[Tensor]:
        """The stage that hands nothing on gives the value `last`."""
        known = dict(zip(self.entries, entries, strict=True))
        known |= {parameter.number: self.held[at] for at, parameter in enumerate(self.own)}
        # As `nn.Linear` does it. Its users transpose no weight, and ZeRO looks at a weight's uses.
        for x, variables, y in self.linears:
            (known[x],) = self.graph.compute(known, [x], _apply)
            known[y] = functional.linear(known[x], *(known[number] for number in variables))
        return self.graph.compute(known, self.exits or [last], _apply)


def _apply(step: Step, operands: list[Tensor]) -> Tensor:
    call = _cast if step.op == "cast" else CALLS[step.op]
    return call(*operands, **step.keywords)


def _cast(x: Tensor, to: Layout, mesh: Mesh | None = None) -> Tensor:
    """`set_stage` has already moved what comes from another mesh."""
    check_parts(x.shape, from_placement(x.placement), to)
    return x.to_global(sbp=to_sbp(to))
