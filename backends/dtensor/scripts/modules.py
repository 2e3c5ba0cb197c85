"""The stages of a training case as the source of `nn.Module`s, like those of `dtensor.stages`."""

from collections.abc import Iterator

from torch import nn

from sbpcheck.backends.dtensor.scripts.steps import Steps
from sbpcheck.backends.dtensor.scripts.tensors import placement_list
from sbpcheck.backends.dtensor.scripts.training import uniform
from sbpcheck.backends.dtensor.stage_plan import ATTRIBUTES, StagePlan
from sbpcheck.backends.scripts.source import Lines, block, function, mapping, paragraphs
from sbpcheck.backends.scripts.training import identifier, variable_names
from sbpcheck.oracle.demos.descriptions import NoScriptError
from sbpcheck.oracle.training.description import Layer

# On one device there is no mesh, and these change nothing.
TENSOR_PARALLEL = """\
def enter(local, mesh, placements, shape=None):
    if mesh is None:
        return local
    stride = shape and torch.empty(shape).stride()
    return DTensor.from_local(local, mesh, placements, shape=shape, stride=stride)

def cast(x, placements):
    return x.redistribute(placements=placements) if isinstance(x, DTensor) else x

def leave(x):
    return x.to_local() if isinstance(x, DTensor) else x"""


class StageWriter:
    def __init__(self, plan: StagePlan) -> None:
        self.plan, self._run, self._graph = plan, plan.run, plan.run.graph
        self.name = "Model" if len(plan.meshes) == 1 else f"Stage{plan.index}"
        self._steps, self._names = Steps(self._graph, {}), variable_names(self._run)
        self._layers = {n: layer for layer in plan.layers for n in layer.outputs}
        # By variable, where its module has it. A tied one is in several places.
        self.places: dict[str, list[str]] = {name: [] for name in plan.variables.values()}
        for layer in plan.layers:
            for variable, attribute in zip(layer.variables, ATTRIBUTES, strict=False):
                self.places[variable].append(f"{_attribute(layer.name)}.{attribute}")
        self._loose = [x for x in self._run.variables if self.places.get(x.name) == []]
        self.places |= {x.name: [_attribute(x.name)] for x in self._loose}

    def definition(self) -> Lines:
        plan = self.plan
        start = ["super().__init__()", *["self.mesh = None"] * plan.is_split]
        start += [f"self.{_attribute(x.name)} = {self._module(x)}" for x in plan.layers]
        for x in self._loose:
            value = uniform(self._graph.types[x.number], x.start)
            start.append(f"self.{_attribute(x.name)} = nn.Parameter({value})")
        known = {n: self._names[n] for n in plan.entries}
        body = [*self._entered(known, "self.mesh"), *self._lines(plan.exit, known)]
        last = known[plan.exit]
        if plan.is_split:
            last = f"leave(cast({last}, {placement_list(plan.placements(plan.exit))}))"
        body.append(f"return {last}{'.clone()' * (not body)}")
        initial = function("__init__", ["self"], [*start, *self.ties("self")])
        forward = function("forward", ["self", *(self._names[n] for n in plan.entries)], body)
        return block(
            f"class {self.name}(nn.Module)", paragraphs(initial * (len(start) > 1), forward)
        )

    def summed_loss(self) -> Lines:
        plan, step = self.plan, self.plan.step(self._run.loss)
        known = {plan.exit: "output"} | ({} if plan.target is None else {plan.target: "target"})
        body = list(self._entered(known, "mesh"))
        body += [line for n in step.operands for line in self._lines(n, known)]
        operands = [known[n] for n in step.operands]
        if "reduction" in step.keywords:
            body += self._steps.call("total", step, operands, reduction="sum")
        else:
            body += self._steps.call("total", step, operands)
            body += [f"total = total * {operands[0]}.numel()"] * (step.op == "mean")
        returned = "return whole(total)" if plan.is_split else "return total"
        return function(
            "summed_loss", ["output", "target", *["mesh=None"] * plan.is_split], [*body, returned]
        )

    def ties(self, module: str) -> Lines:
        tied = ((first, other) for first, *others in self.places.values() for other in others)
        return [f"{module}.{other} = {module}.{first}" for first, other in tied]

    def styles(self) -> str:
        whole = "input_layouts=Replicate(), output_layouts=Replicate(), "
        last = "use_local_output=False"
        return mapping(
            (_attribute(x.name), f"{style}({whole * (x.kind == 'embedding')}{last})")
            for x, style in self.plan.styles()
        )

    def _module(self, layer: Layer) -> str:
        rows, *columns = self._graph.types[self.plan.weight(layer)].shape
        if layer.kind == "linear":
            return f"nn.Linear({columns[0]}, {rows})"
        if layer.kind == "embedding":
            padding = f", padding_idx={layer.padding}" * (layer.padding is not None)
            return f"nn.Embedding({rows}, {columns[0]}{padding})"
        raise NoScriptError("SyncBatchNorm needs GPUs, and a script runs on CPUs")

    def _entered(self, known: dict[int, str], mesh: str) -> Iterator[str]:
        for number, name in known.items() if self.plan.is_split else ():
            where, shape = (
                placement_list(self.plan.placements(number)),
                self._graph.types[number].shape,
            )
            whole = f", {shape}" * ("Shard" in where and not self._run.data_axes)
            yield f"{name} = enter({name}, {mesh}, {where}{whole})"

    def _lines(self, number: int, known: dict[int, str]) -> Iterator[str]:
        """They give that value, and `known` gets its source."""
        if number in known:
            return
        if number in self.plan.variables:
            known[number] = f"self.{self.places[self.plan.variables[number]][0]}"
            return
        name, layer = self._names[number], self._layers.get(number)
        needs = [layer.input] if layer else self.plan.step(number).operands
        for operand in needs:
            yield from self._lines(operand, known)
        operands, known[number] = [known[n] for n in needs], name
        if layer:
            yield f"{name} = self.{_attribute(layer.name)}({operands[0]})"
        elif (step := self.plan.step(number)).op != "cast":
            yield from self._steps.call(name, step, operands)
        elif self.plan.is_split and number != self.plan.exit:
            yield f"{name} = cast({operands[0]}, {placement_list(self.plan.placements(number))})"
        else:
            known[number] = operands[0]


def _attribute(name: str) -> str:
    return identifier(name) + "_layer" * hasattr(nn.Module, name)
