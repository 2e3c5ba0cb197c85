"""A training run as plain data. Adapters may see it."""

from dataclasses import dataclass
from typing import Literal

from sbpcheck.oracle.programs.graph import Graph
from sbpcheck.oracle.tensors.layout import Layout
from sbpcheck.oracle.tensors.tensor import TensorType
from sbpcheck.oracle.training.optimizers import Optimizer


@dataclass(frozen=True)
class Uniform:
    """Floats that lie evenly within `width` of `centre`."""

    width: float = 1.0
    centre: float = 0.0


@dataclass(frozen=True)
class Variable:
    """An input of the graph that lasts from step to step."""

    name: str
    number: int
    start: Uniform


@dataclass(frozen=True)
class Parameter(Variable):
    gradient: Layout  # while microbatches accumulate
    state: Layout  # of the optimizer's state, and so of the update's arithmetic


@dataclass(frozen=True)
class Buffer(Variable):
    """Such as a moving mean."""

    successor: int  # the value that takes its place after each microbatch


@dataclass(frozen=True)
class Field:
    """An input of the graph that each microbatch fills anew."""

    name: str
    number: int
    below: int = 0  # If not 0, its elements are whole numbers from 0 up to this.
    drawn: bool = False  # by the backend's randint


@dataclass(frozen=True)
class Layer:
    """Steps that a framework's users get from one module."""

    kind: Literal["linear", "embedding", "batch_norm"]
    name: str
    input: int
    outputs: tuple[int, ...]  # in training, and then in evaluation if that differs
    variables: tuple[str, ...]  # the weight, any bias, and any moving mean and variance
    padding: int | None = None
    momentum: float = 0
    group_axis: int = 0  # the mesh axis whose ranks share statistics


@dataclass(frozen=True)
class Training:
    """Numbers are those of the graph's values."""

    graph: Graph  # the forward pass of one microbatch
    parameters: tuple[Parameter, ...]
    fields: tuple[Field, ...]
    loss: int
    optimizer: Optimizer
    steps: int = 1
    accumulate: int = 1  # microbatches in a step
    mean: bool = True  # whether a step's loss is the mean of all its terms, or else their sum
    targets: int | None = None  # the field that says which terms count, if not all do
    buffers: tuple[Buffer, ...] = ()
    loss_scale: float = 1
    clip: float = 0  # the most that the global norm may be, or 0
    evaluation: int | None = None  # computed after the last step, on one more microbatch
    # The rest is for a framework's own machinery, which `native` asks for.
    native: bool = False
    layers: tuple[Layer, ...] = ()
    data_axes: tuple[int, ...] = ()  # along these mesh axes, ranks get different samples
    zero: int = 0  # ZeRO's stage, along the last of them

    @property
    def variables(self) -> tuple[Variable, ...]:
        return (*self.parameters, *self.buffers)

    @property
    def names(self) -> dict[int, str]:
        """Of the inputs, by their numbers."""
        return {x.number: x.name for x in self.variables} | {x.number: x.name for x in self.fields}

    @property
    def microbatches(self) -> int:
        return self.steps * self.accumulate + (self.evaluation is not None)

    @property
    def fed_fields(self) -> list[Field]:
        return [field for field in self.fields if not field.drawn]

    @property
    def fed_types(self) -> list[TensorType]:
        """The variables, the cotangent of the loss, and the fields of each microbatch."""

        def whole(x: TensorType) -> TensorType:
            return x.laid_out(Layout.broadcast(x.mesh))

        types = self.graph.types
        parameters = [types[parameter.number] for parameter in self.parameters]
        return [
            *(map(whole, parameters) if self.native else parameters),  # It splits them itself.
            *(types[buffer.number] for buffer in self.buffers),
            whole(types[self.loss]),
            *[types[field.number] for field in self.fed_fields] * self.microbatches,
        ]
