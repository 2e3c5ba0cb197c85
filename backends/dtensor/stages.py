"""One stage of a training case as an `nn.Module`, written and split as PyTorch's users do."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Placement, Replicate, distribute_module
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

from sbpcheck.backends.dtensor.calls import CALLS
from sbpcheck.backends.dtensor.translation import contiguous_strides, to_placement
from sbpcheck.backends.protocol import UnsupportedError
from sbpcheck.oracle.programs.graph import Step
from sbpcheck.oracle.tensors.layout import Layout, Split
from sbpcheck.oracle.tensors.mesh import Mesh
from sbpcheck.oracle.training.description import Layer, Training

_ATTRIBUTES = ("weight", "bias", "running_mean", "running_var")


@cache
def _root(stages: tuple[Mesh, ...], device: str) -> DeviceMesh:
    """The stages along its first axis, and then the axes of each."""
    ranks = torch.tensor([mesh.ranks for mesh in stages]).reshape(-1, *stages[0].shape)
    return DeviceMesh(device, ranks, mesh_dim_names=tuple(map(str, range(-1, stages[0].ndim))))


class Stage(nn.Module):
    """It gets and gives this rank's plain tensors. Between, the model axis has DTensors."""

    def __init__(self, run: Training, fed: Mapping[str, DTensor], device: str) -> None:
        super().__init__()
        self.graph, self.run = run.graph, run
        self.meshes = tuple(dict.fromkeys(value.type.mesh for value in run.graph.values))
        self.root = _root(self.meshes, device)
        self.index = self.root.get_local_rank(0)
        self.mesh = self.meshes[self.index]
        self.model_axes = [axis for axis in range(self.mesh.ndim) if axis not in run.data_axes]
        split = self.model_axes and self.mesh.size > 1
        self.model_mesh = self.along(*self.model_axes) if split else None
        self._find_ends()

        own = {x.name: x.number for x in run.variables if self._here(x.number)}
        self._names = {number: name for name, number in own.items()}
        self._places: dict[str, list[tuple[nn.Module, str]]] = {name: [] for name in own}
        self._layers: dict[int, tuple[Layer, nn.Module]] = {}
        self._build({name: fed[name].to_local().detach().clone() for name in own})

    def along(self, *axes: int) -> DeviceMesh:
        """This rank's part of the mesh along some axes of its stage; or with -1, across stages."""
        return self.root[tuple(map(str, axes))]

    def variables(self) -> dict[str, Tensor]:
        return {name: getattr(*places[0]) for name, places in self._places.items()}

    def forward(self, *inputs: Tensor) -> Tensor:
        known = {n: self._entered(n, x) for n, x in zip(self.entries, inputs, strict=True)}
        wanted = self.exit if self.training else self.run.evaluation
        assert wanted is not None
        result: Tensor = self._value(wanted, known)
        if isinstance(result, DTensor):
            return result.redistribute(placements=self._placements(wanted)).to_local()
        return result.clone()  # A stage may have nothing to do but to pass its input on.

    def summed_loss(self, output: Tensor, target: Tensor) -> Tensor:
        """The sum of the loss's terms, over this data rank's samples."""
        known = {self.exit: self._entered(self.exit, output)}
        known |= {} if self.target is None else {self.target: self._entered(self.target, target)}
        step = self._step(self.run.loss)
        operands = [self._value(n, known) for n in step.operands]
        if "reduction" in step.keywords:
            total: Tensor = CALLS[step.op](*operands, reduction="sum")
        else:
            total = CALLS[step.op](*operands) * (operands[0].numel() if step.op == "mean" else 1)
        return total.full_tensor() if isinstance(total, DTensor) else total

    def _find_ends(self) -> None:
        """The values that come in and go out, and the field that only the loss needs."""
        graph, fields = self.graph, [field.number for field in self.run.fields]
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
            self.exit = next(meeting, self._step(self.run.loss)).operands[0]

    def _build(self, values: dict[str, Tensor]) -> None:
        trained = {parameter.name for parameter in self.run.parameters}
        held = {name: nn.Parameter(x) if name in trained else x for name, x in values.items()}
        plan = {}
        for layer in (layer for layer in self.run.layers if self._here(layer.input)):
            module, name = (
                self._module(layer, held[layer.variables[0]]),
                layer.name.replace(".", "_"),
            )
            self.add_module(f"layer_{name}", module)
            self._layers |= dict.fromkeys(layer.outputs, (layer, module))
            for variable, attribute in zip(layer.variables, _ATTRIBUTES, strict=False):
                self._places[variable].append((module, attribute))
            if style := self._style(layer):
                plan[f"layer_{name}"] = style
        for name, places in self._places.items():
            places += [] if places else [(self, name.replace(".", "_"))]
            for place in places:
                setattr(*place, held[name])
        if self.model_mesh is not None:
            parallelize_module(self, self.model_mesh, plan)
            distribute_module(self, self.model_mesh)  # It replicates all that is left.
            # Both make new parameters module by module, so users tie them again.
            for first, *others in self._places.values():
                for place in others:
                    setattr(*place, getattr(*first))

    def _module(self, layer: Layer, weight: Tensor) -> nn.Module:
        if layer.kind == "linear":
            return nn.Linear(weight.shape[1], weight.shape[0], device=weight.device)
        if layer.kind == "embedding":
            return nn.Embedding(
                weight.shape[0], weight.shape[1], layer.padding, device=weight.device
            )
        group = self.along(layer.group_axis).get_group()
        return nn.SyncBatchNorm(
            len(weight), momentum=layer.momentum, process_group=group, device=weight.device
        )

    def _style(self, layer: Layer) -> Any:
        """A linear layer's weight is outputs by inputs, and a table the other way round."""
        number = next(n for n, name in self._names.items() if name == layer.variables[0])
        layout = self.graph.values[number].type.known_layout
        for entry in (layout[axis] for axis in self.model_axes):
            if isinstance(entry, Split):
                by_outputs = (entry.dim == 0) == (layer.kind == "linear")
                style = ColwiseParallel if by_outputs else RowwiseParallel
                whole: dict[str, Any] = {
                    "input_layouts": Replicate(),
                    "output_layouts": Replicate(),
                }
                return style(use_local_output=False, **whole if layer.kind == "embedding" else {})
        return None

    def _value(self, number: int, known: dict[int, Any]) -> Any:
        if number in known:
            return known[number]
        if number in self._names:
            return self.variables()[self._names[number]]
        if number in self._layers:
            layer, module = self._layers[number]
            known[number] = module(self._value(layer.input, known))
        else:
            step = self._step(number)
            known[number] = self._call(
                number, step, *(self._value(n, known) for n in step.operands)
            )
        return known[number]

    def _call(self, number: int, step: Step, *operands: Any) -> Any:
        if step.op != "cast":
            return CALLS[step.op](*operands, **step.keywords)
        (x,) = operands
        return x.redistribute(placements=self._placements(number)) if isinstance(x, DTensor) else x

    def _entered(self, number: int, local: Tensor) -> Tensor:
        if self.model_mesh is None:
            return local
        # Along a data axis the rank's samples are all that it knows of.
        shape = tuple(local.shape) if self.run.data_axes else self.graph.values[number].type.shape
        return DTensor.from_local(
            local,
            self.model_mesh,
            self._placements(number),
            shape=torch.Size(shape),
            stride=contiguous_strides(shape),
        )

    def _placements(self, number: int) -> tuple[Placement, ...]:
        layout = self.graph.values[number].type.layout or Layout.broadcast(self.mesh)
        return tuple(to_placement(layout[axis]) for axis in self.model_axes)

    def _step(self, number: int) -> Step:
        step = self.graph.values[number]
        assert isinstance(step, Step)
        return step

    def _here(self, number: int) -> bool:
        return self.graph.values[number].type.mesh == self.mesh
