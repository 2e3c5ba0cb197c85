"""One stage of a training case as an `nn.Module`, written and split as PyTorch's users do."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Replicate, distribute_module, parallel

from sbpcheck.backends.dtensor import plan_caches
from sbpcheck.backends.dtensor.calls import CALLS
from sbpcheck.backends.dtensor.stage_plan import ATTRIBUTES, StagePlan, stage_meshes
from sbpcheck.backends.dtensor.translation import contiguous_strides
from sbpcheck.oracle.programs.graph import Step
from sbpcheck.oracle.tensors.mesh import Mesh
from sbpcheck.oracle.training.description import Layer, Training


@cache
def _root(stages: tuple[Mesh, ...], device: str) -> DeviceMesh:
    """The stages along its first axis, and then the axes of each."""
    ranks = torch.tensor([mesh.ranks for mesh in stages]).reshape(-1, *stages[0].shape)
    return DeviceMesh(device, ranks, mesh_dim_names=tuple(map(str, range(-1, stages[0].ndim))))


def _module_name(layer: Layer) -> str:
    return f"layer_{layer.name.replace('.', '_')}"


def _style(layer: Layer, name: str) -> Any:
    whole = {"input_layouts": Replicate(), "output_layouts": Replicate()}
    return getattr(parallel, name)(
        use_local_output=False, **whole if layer.kind == "embedding" else {}
    )


class Stage(nn.Module):
    """It gets and gives this rank's plain tensors. Between, the model axis has DTensors."""

    def __init__(self, run: Training, fed: Mapping[str, DTensor], device: str) -> None:
        super().__init__()
        self.graph, self.run, self.meshes = run.graph, run, stage_meshes(run)
        self.root = _root(self.meshes, device)
        self.plan = plan = StagePlan(run, self.root.get_local_rank(0))
        self.model_mesh = self.along(*plan.model_axes) if plan.is_split else None

        own = plan.variables.values()
        self._places: dict[str, list[tuple[nn.Module, str]]] = {name: [] for name in own}
        self._layers: dict[int, tuple[Layer, nn.Module]] = {}
        self._build({name: fed[name].to_local().detach().clone() for name in own})

    def along(self, *axes: int) -> DeviceMesh:
        """This rank's part of the mesh along some axes of its stage; or with -1, across stages."""
        return self.root[tuple(map(str, axes))]

    def variables(self) -> dict[str, Tensor]:
        return {name: getattr(*places[0]) for name, places in self._places.items()}

    def forward(self, *inputs: Tensor) -> Tensor:
        known = {n: self._entered(n, x) for n, x in zip(self.plan.entries, inputs, strict=True)}
        wanted = self.plan.exit if self.training else self.run.evaluation
        assert wanted is not None
        result: Tensor = self._value(wanted, known)
        if isinstance(result, DTensor):
            local = result.redistribute(placements=self.plan.placements(wanted)).to_local()
            plan_caches.forget_in_backward(local)
            return local
        return result.clone()  # A stage may have nothing to do but to pass its input on.

    def summed_loss(self, output: Tensor, target: Tensor) -> Tensor:
        """The sum of the loss's terms, over this data rank's samples."""
        known = {self.plan.exit: self._entered(self.plan.exit, output)}
        known |= (
            {}
            if self.plan.target is None
            else {self.plan.target: self._entered(self.plan.target, target)}
        )
        step = self.plan.step(self.run.loss)
        operands = [self._value(n, known) for n in step.operands]
        if "reduction" in step.keywords:
            total: Tensor = CALLS[step.op](*operands, reduction="sum")
        else:
            total = CALLS[step.op](*operands) * (operands[0].numel() if step.op == "mean" else 1)
        total = total.full_tensor() if isinstance(total, DTensor) else total
        plan_caches.forget_in_backward(total)
        return total

    def _build(self, values: dict[str, Tensor]) -> None:
        trained = {parameter.name for parameter in self.run.parameters}
        held = {name: nn.Parameter(x) if name in trained else x for name, x in values.items()}
        for layer in self.plan.layers:
            module = self._module(layer, held[layer.variables[0]])
            self.add_module(_module_name(layer), module)
            self._layers |= dict.fromkeys(layer.outputs, (layer, module))
            for variable, attribute in zip(layer.variables, ATTRIBUTES, strict=False):
                self._places[variable].append((module, attribute))
        for name, places in self._places.items():
            places += [] if places else [(self, name.replace(".", "_"))]
            for place in places:
                setattr(*place, held[name])
        if self.model_mesh is not None:
            styles = {_module_name(x): _style(x, name) for x, name in self.plan.styles()}
            parallel.parallelize_module(self, self.model_mesh, styles)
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

    def _value(self, number: int, known: dict[int, Any]) -> Any:
        if number in known:
            return known[number]
        if number in self.plan.variables:
            return self.variables()[self.plan.variables[number]]
        if number in self._layers:
            layer, module = self._layers[number]
            known[number] = module(self._value(layer.input, known))
        else:
            step = self.plan.step(number)
            known[number] = self._call(
                number, step, *(self._value(n, known) for n in step.operands)
            )
        return known[number]

    def _call(self, number: int, step: Step, *operands: Any) -> Any:
        if step.op != "cast":
            return CALLS[step.op](*operands, **step.keywords)
        (x,) = operands
        return (
            x.redistribute(placements=self.plan.placements(number)) if isinstance(x, DTensor) else x
        )

    def _entered(self, number: int, local: Tensor) -> Tensor:
        if self.model_mesh is None:
            return local
        # Along a data axis the rank's samples are all that it knows of.
        shape = tuple(local.shape) if self.run.data_axes else self.graph.values[number].type.shape
        return DTensor.from_local(
            local,
            self.model_mesh,
            self.plan.placements(number),
            shape=torch.Size(shape),
            stride=contiguous_strides(shape),
        )
