"""Running a program as an `nn.Graph`."""

import gc
from collections.abc import Callable, Sequence
from typing import Any

import oneflow as flow

from sbpcheck.backends.oneflow.translation import Tensor
from sbpcheck.backends.protocol import Program, UnsupportedError

_Graph: Any = flow.nn.Graph


class Traced(_Graph):  # type: ignore[misc]
    """The graph of `trace(parameters, arguments)`. With parameters, it takes a step of SGD."""

    def __init__(self, trace: Callable[..., list[Tensor]], parameters: Sequence[Tensor]) -> None:
        super().__init__()
        self.trace = trace
        if parameters:
            self.held = flow.nn.ParameterList(map(flow.nn.Parameter, parameters))
            # A graph hands out no gradients. But after one step from zero, the momentum is that.
            self.add_optimizer(flow.optim.SGD(self.held.parameters(), lr=0, momentum=0.5))

    def build(self, *arguments: Tensor) -> list[Tensor]:
        held = [self.held[n] for n in range(len(self.held))] if self.training else []
        outputs = self.trace(held, arguments)
        if not all(output.is_lazy for output in outputs):
            raise RuntimeError("a result was computed eagerly, and not by the graph")
        return outputs


def forward(program: Program[Tensor], inputs: Sequence[Tensor]) -> list[Tensor]:
    return _run(lambda _, arguments: program(arguments), [], inputs)[0]


def backward(
    program: Program[Tensor], inputs: Sequence[Tensor], wanted: Sequence[int], cotangent: Tensor
) -> tuple[list[Tensor], list[Tensor]]:
    if any(inputs[position].dtype != flow.float32 for position in wanted):
        raise UnsupportedError("a graph gives gradients only to its optimizer, which takes f32")
    others = [position for position in range(len(inputs)) if position not in wanted]

    def trace(parameters: list[Tensor], arguments: Sequence[Tensor]) -> list[Tensor]:
        *constants, weights = arguments
        lazy = dict(zip([*wanted, *others], [*parameters, *constants], strict=True))
        outputs = program([lazy[position] for position in range(len(inputs))])
        # Not `backward(weights)`: a graph takes the mean of a loss that has several elements.
        (outputs[-1] * weights).sum().backward()
        return outputs

    return _run(trace, [inputs[n] for n in wanted], [*(inputs[n] for n in others), cotangent])


def _run(
    trace: Callable[..., list[Tensor]], parameters: Sequence[Tensor], arguments: Sequence[Tensor]
) -> tuple[list[Tensor], list[Tensor]]:
    """The outputs, and the parameters' gradients."""
    graph = Traced(trace, parameters)
    outputs = list(graph(*arguments))
    state = graph.state_dict() if parameters else {}
    # Freeing it is a collective, so it must not be left to each rank's own collector.
    del graph
    gc.collect()
    return outputs, [state.get(f"held.{n}-momentum") for n in range(len(parameters))]
