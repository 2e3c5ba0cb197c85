"""Cases: short programs over distributed tensors, as plain data."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.layout import Layout
from sbpcheck.oracle.limits import MAX_DIMENSIONS, MAX_ELEMENTS, MAX_STEPS
from sbpcheck.oracle.mesh import Mesh
from sbpcheck.oracle.ops import OPS
from sbpcheck.oracle.ops.definition import Argument
from sbpcheck.oracle.tensor import TensorType, shape_name

V = TypeVar("V")

DEFAULT_RECIPE = "distinct"


@dataclass(frozen=True, slots=True)
class Input:
    """A value that the case's recipe fills."""

    type: TensorType


@dataclass(frozen=True, slots=True)
class Step:
    """A value that an op makes from earlier values, which it names by their numbers."""

    op: str
    operands: tuple[int, ...]
    arguments: tuple[tuple[str, Argument], ...]
    type: TensorType

    @staticmethod
    def after(
        values: Sequence["Input | Step"],
        name: str,
        operands: Sequence[int],
        given: dict[str, Argument],
    ) -> "Step":
        """A checked step, with its arguments in the op's order and without the defaults."""
        op, types = OPS[name], [values[number].type for number in operands]
        arguments = {
            p.name: given[p.name]
            for p in op.parameters
            if p.name in given and not (p.default and given[p.name] == p.default(*types))
        }
        return Step(name, tuple(operands), tuple(arguments.items()), op.result(*types, **arguments))

    @property
    def keywords(self) -> dict[str, Any]:
        return dict(self.arguments)


@dataclass(frozen=True, slots=True)
class Case:
    """A program. `values[n]` is what its id calls `_n`, and the last one is a step.

    With `grad`, backward runs from a cotangent of the last value in that layout.
    """

    values: tuple[Input | Step, ...]
    grad: Layout | None = None
    data: str = DEFAULT_RECIPE
    seed: int = 0
    # Derived from `values`. The inputs and outputs are numbers of values.
    steps: tuple[Step, ...] = field(init=False, compare=False, repr=False)
    inputs: tuple[int, ...] = field(init=False, compare=False, repr=False)
    # The results that no later step uses. Only these are ever read.
    outputs: tuple[int, ...] = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        steps = tuple(value for value in self.values if isinstance(value, Step))
        inputs = tuple(n for n, value in enumerate(self.values) if isinstance(value, Input))
        used = {*inputs, *(n for step in steps for n in step.operands)}
        outputs = tuple(n for n in range(len(self.values)) if n not in used)
        for name, derived in (("steps", steps), ("inputs", inputs), ("outputs", outputs)):
            object.__setattr__(self, name, derived)
        self._check_limits()
        if self.grad is not None:
            self._check_gradient(self.grad)

    @property
    def differentiated(self) -> list[int]:
        """The inputs that get a gradient."""
        return [n for n in self.inputs if self.grad and self.values[n].type.kind == "float"]

    @property
    def fed_types(self) -> list[TensorType]:
        """The types of the inputs, and then of the cotangent if there is one."""
        types = [self.values[n].type for n in self.inputs]
        return [*types, replace(self.values[-1].type, layout=self.grad)] if self.grad else types

    @property
    def requested_types(self) -> list[TensorType]:
        """Every layout that a step asks for, of its result or of a gradient."""
        results = [step.type for step in self.steps if step.type.layout]
        return results + [forced for _, _, forced in self._forced_gradients()]

    @property
    def mesh(self) -> Mesh:
        """The mesh that the program starts on."""
        return self.values[0].type.mesh

    @property
    def ranks(self) -> set[int]:
        return {rank for value in self.values for rank in value.type.mesh.ranks}

    @property
    def world_size(self) -> int:
        return max(max(value.type.mesh.ranks) for value in self.values) + 1

    @property
    def suite(self) -> str:
        return OPS[self.steps[0].op].suite

    def operand_types(self, step: Step) -> list[TensorType]:
        return [self.values[number].type for number in step.operands]

    def gradient_type(self, number: int) -> TensorType:
        """The type of an input's gradient. It has a layout only if `gradto=` forces one."""
        path = self._ancestors()
        for step, operand, forced in self._forced_gradients():
            if operand == number and step in path:
                return forced
        return replace(self.values[number].type, layout=None)

    def run(self, inputs: Sequence[V], apply: Callable[[Step, list[V]], V]) -> list[V]:
        """The outputs, from an engine's own tensors and its way to apply a step."""
        fresh, made = iter(inputs), list[V]()
        for value in self.values:
            if isinstance(value, Step):
                made.append(apply(value, [made[n] for n in value.operands]))
            else:
                made.append(next(fresh))
        return [made[n] for n in self.outputs]

    def prefix(self, steps: int) -> "Case":
        """The first `steps` steps, forward only."""
        ends = [n for n, value in enumerate(self.values) if isinstance(value, Step)]
        return replace(self, values=self.values[: ends[steps - 1] + 1], grad=None)

    def on_one_rank(self) -> "Case":
        """The same program with nothing distributed."""
        mesh = Mesh.parse(1)
        whole = Layout.broadcast(mesh)
        alone: dict[type, Argument] = {Mesh: mesh, Layout: whole}
        values: list[Input | Step] = []
        for value in self.values:
            if isinstance(value, Step):
                given = {name: alone.get(type(old), old) for name, old in value.arguments}
                values.append(Step.after(values, value.op, value.operands, given))
            else:
                values.append(Input(value.type.laid_out(whole, mesh)))
        return replace(self, values=tuple(values), grad=self.grad and whole)

    def _forced_gradients(self) -> Iterator[tuple[int, int, TensorType]]:
        """For each `gradto=`: the number of its step, of the operand, and the gradient's type."""
        for n, value in enumerate(self.values):
            if isinstance(value, Step) and (layout := value.keywords.get("gradto")):
                operand = value.operands[0]
                yield n, operand, replace(self.values[operand].type, layout=layout)

    def _ancestors(self) -> set[int]:
        """The last value and all that it depends on."""
        found = {len(self.values) - 1}
        for n, value in reversed(list(enumerate(self.values))):
            if n in found and isinstance(value, Step):
                found.update(value.operands)
        return found

    def _check_gradient(self, layout: Layout) -> None:
        last = self.values[-1].type
        if last.kind != "float":
            raise InputError("only a float result has a gradient; drop grad= or use a float dtype")
        last.laid_out(layout)
        for number in sorted(set(self.differentiated) - self._ancestors()):
            raise InputError(
                f"the last result does not depend on _{number}, so that gets no gradient; "
                "drop grad= or the steps that use it"
            )

    def _check_limits(self) -> None:
        if len(self.steps) > MAX_STEPS:
            raise InputError(f"it has {len(self.steps)} steps; use at most {MAX_STEPS}")
        elements = 0
        for value in self.values:
            tensor = value.type
            if tensor.ndim > MAX_DIMENSIONS:
                raise InputError(f"a tensor is {tensor.ndim}-d; use at most {MAX_DIMENSIONS}-d")
            # An empty tensor counts by its other lengths: they size indices and strides.
            extent = math.prod(filter(None, tensor.shape))
            elements += extent * tensor.mesh.size
            if elements > MAX_ELEMENTS:
                raise InputError(
                    f"{shape_name(tensor.shape)} on mesh {tensor.mesh} takes the case past the "
                    f"limit of {MAX_ELEMENTS:,} elements over all ranks; use smaller shapes"
                )
