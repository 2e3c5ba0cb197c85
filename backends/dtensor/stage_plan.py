"""What one stage of a training case computes, and how it is split along the model axis."""

from collections.abc import Iterator
from typing import Literal

from torch.distributed.tensor import Placement

from sbpcheck.backends.dtensor.translation import to_placement
from sbpcheck.backends.protocol import UnsupportedError
from sbpcheck.oracle.programs.graph import Step
from sbpcheck.oracle.tensors.layout import Layout, Split
from sbpcheck.oracle.tensors.mesh import Mesh
from sbpcheck.oracle.training.description import Layer, Training

ATTRIBUTES = ("weight", "bias", "running_mean", "running_var")  # of a layer's variables


def stage_meshes(run: Training) -> tuple[Mesh, ...]:
    return tuple(dict.fromkeys(value.type.mesh for value in run.graph.values))


def uses_fully_shard(run: Training) -> bool:
    """Or else DDP, if it has a data axis."""
    return bool(run.data_axes and (run.zero > 1 or StagePlan(run, 0).is_split))


class StagePlan:
    """Numbers are those of the graph's values."""

    def __init__(self, run: Training, index: int) -> None:
        self.run, self.index, self.meshes = run, index, stage_meshes(run)
        self.mesh = self.meshes[index]
        self.model_axes = [axis for axis in range(self.mesh.ndim) if axis not in run.data_axes]
        self.is_split = bool(self.model_axes) and self.mesh.size > 1
        self.variables = {x.number: x.name for x in run.variables if self._here(x.number)}
        self.layers = [layer for layer in run.layers if self._here(layer.input)]
        self._find_ends()

    def step(self, number: int) -> Step:
        step = self.run.graph.values[number]
        assert isinstance(step, Step)
        return step

    def placements(self, number: int) -> tuple[Placement, ...]:
        layout = self.run.graph.values[number].type.layout or Layout.broadcast(self.mesh)
        return tuple(to_placement(layout[axis]) for axis in self.model_axes)

    def weight(self, layer: Layer) -> int:
        return next(n for n, name in self.variables.items() if name == layer.variables[0])

    def styles(self) -> Iterator[tuple[Layer, Literal["ColwiseParallel", "RowwiseParallel"]]]:
        """A linear layer's weight is outputs by inputs, and a table the other way round."""
        for layer in self.layers:
            layout = self.run.graph.values[self.weight(layer)].type.known_layout
            entries = (layout[axis] for axis in self.model_axes)
            if split := next((entry for entry in entries if isinstance(entry, Split)), None):
                by_outputs = (split.dim == 0) == (layer.kind == "linear")
                yield layer, "ColwiseParallel" if by_outputs else "RowwiseParallel"

    def _find_ends(self) -> None:
        """The values that come in and go out, and the field that only the loss needs."""
        graph, fields = self.run.graph, [field.number for field in self.run.fields]
        handed = [
            n for n, x in enumerate(graph.values) if isinstance(x, Step) and "mesh" in x.keywords
        ]
        if len(handed) >= len(self.meshes):
            raise UnsupportedError("torch.distributed.pipelining ties no weights across stages")
        self.target = fields.pop() if len(fields) > 1 else None
        self.entries = handed[self.index - 1 : self.index] or fields
        if self.index < len(handed):
            self.exit = handed[self.index]
        else:  # What meets the target, or else the loss's operand.
            meeting = (step for step in graph.steps if self.target in step.operands)
            self.exit = next(meeting, self.step(self.run.loss)).operands[0]

    def _here(self, number: int) -> bool:
        return self.run.graph.values[number].type.mesh == self.mesh
