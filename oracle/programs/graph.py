"""A graph of ops over distributed tensors, as plain data. Adapters may see it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias, TypeVar

from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.limits import MAX_DIMENSIONS, MAX_STEPS
from sbpcheck.oracle.ops.arguments import Argument
from sbpcheck.oracle.ops.calls import Calls
from sbpcheck.oracle.ops.inference import result_types
from sbpcheck.oracle.ops.registry import OPS
from sbpcheck.oracle.tensors.footprint import Footprint, check_elements
from sbpcheck.oracle.tensors.layout import Layout
from sbpcheck.oracle.tensors.tensor import TensorType, shape_name

V = TypeVar("V")

_INPLACE = ("inplace", 1)


@dataclass(frozen=True, slots=True)
class Input:
    """A value that comes from outside."""

    type: TensorType


@dataclass(frozen=True, slots=True)
class Step:
    """A value that an op makes from earlier values, which it names by their numbers."""

    op: str
    operands: tuple[int, ...]
    arguments: tuple[tuple[str, Argument], ...]
    type: TensorType
    results: int = 1  # Those after the first follow it among the values, as `Sibling`s.

    @property
    def keywords(self) -> dict[str, Any]:
        return dict(self.arguments)

    def replicated(self) -> "Step":
        """A step that names its result, with that as B."""
        whole = self.type.laid_out(Layout.broadcast(self.type.mesh))
        arguments = (
            (name, whole if isinstance(old, TensorType) else old) for name, old in self.arguments
        )
        return replace(self, arguments=tuple(arguments), type=whole)


@dataclass(frozen=True, slots=True)
class Sibling:
    """A further result of the step before it."""

    type: TensorType


Value: TypeAlias = Input | Step | Sibling


def add_step(
    values: list[Value], name: str, operands: Sequence[int], given: dict[str, Argument]
) -> None:
    """Append a checked step, with its arguments in the op's order and without the defaults."""
    op, types = OPS[name], tuple(values[number].type for number in operands)
    arguments = tuple(
        (p.name, given[p.name])
        for p in op.parameters
        if p.name in given and not (p.default and given[p.name] == p.default(*types))
    )
    first, *others = result_types(name, types, arguments)
    values += [
        Step(name, tuple(operands), arguments, first, 1 + len(others)),
        *map(Sibling, others),
    ]


@dataclass(frozen=True, slots=True)
class Graph(Footprint):
    """The steps of a program. `values[n]` is what its id calls `_n`, and the last one is a result.

    With `grad`, backward runs from a cotangent of the last value in that layout. With `sgd`, each
    input that has a gradient is then updated at that learning rate. `setup` is one of `SETUPS`,
    or empty.
    """

    values: tuple[Value, ...]
    grad: Layout | None = None
    sgd: float = 0
    setup: str = ""
    # Derived from `values`. All but the steps are numbers of values.
    steps: tuple[Step, ...] = field(init=False, compare=False, repr=False)
    inputs: tuple[int, ...] = field(init=False, compare=False, repr=False)
    drawn: tuple[int, ...] = field(init=False, compare=False, repr=False)
    # The random results, and those that no later step uses. Only these are ever read.
    outputs: tuple[int, ...] = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        steps, inputs, drawn, used = list[Step](), list[int](), list[int](), set[int]()
        for n, value in enumerate(self.values):
            if isinstance(value, Input):
                inputs.append(n)
            elif isinstance(value, Step):
                steps.append(value)
                used.update(value.operands)
                if (at := OPS[value.op].drawn) is not None:
                    drawn.append(n + at)
        used = used.union(inputs).difference(drawn)
        outputs = [n for n in range(len(self.values)) if n not in used]
        object.__setattr__(self, "steps", tuple(steps))
        object.__setattr__(self, "inputs", tuple(inputs))
        object.__setattr__(self, "drawn", tuple(drawn))
        object.__setattr__(self, "outputs", tuple(outputs))
        self._check_limits()
        self._check_overwrites()
        if self.grad is not None:
            self._check_gradient(self.grad)
        elif self.sgd:
            raise InputError("sgd= needs gradients; add grad=")

    @property
    def types(self) -> list[TensorType]:
        return [value.type for value in self.values]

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
    def differentiated(self) -> list[int]:
        """The inputs that get a gradient."""
        return sorted(self.ancestors(varying=True).intersection(self.inputs)) if self.grad else []

    @property
    def overwritten(self) -> dict[int, int | None]:
        """The inputs that a step may write to, each with the output that it must become, if any."""
        return {
            shared: n if shared == step.operands[0] and n in self.outputs else None
            for n, step, sharing in self._overwrites()
            for shared in sharing.intersection(self.inputs)
        }

    @property
    def sources(self) -> list[Step]:
        """The random steps that depend on nothing but the seed."""
        return [step for step in self.steps if OPS[step.op].judge_draws]

    def check_size(self, max_elements: int) -> None:
        scratch = [
            step.type.resized(shape)
            for step in self.steps
            for shape in OPS[step.op].scratch(*self.operand_types(step), **step.keywords)
        ]
        check_elements(self.types + scratch, max_elements)

    def operand_types(self, step: Step) -> list[TensorType]:
        return [self.values[number].type for number in step.operands]

    def gradient_type(self, number: int) -> TensorType:
        """The type of an input's gradient. It has a layout only if `gradto=` forces one."""
        path = self.ancestors(varying=True)
        for step, operand, forced in self._forced_gradients():
            if operand == number and step in path:
                return forced
        return replace(self.values[number].type, layout=None)

    def run(self, inputs: Sequence[V], apply: Callable[[Step, list[V]], Any]) -> list[V]:
        """The outputs, from an engine's own tensors and its way to apply a step."""
        fresh, made = iter(inputs), list[V]()
        for value in self.values:
            if isinstance(value, Step):
                result = apply(value, [made[n] for n in value.operands])
                made += result if value.results > 1 else [result]
            elif isinstance(value, Input):
                made.append(next(fresh))
        return [made[n] for n in self.outputs]

    def compute(
        self, given: Mapping[int, V], wanted: Sequence[int], apply: Callable[[Step, list[V]], V]
    ) -> list[V]:
        """Some values from others, by their numbers, through just the steps that lie between."""
        needed, made = set(wanted), dict(given)
        for number, step in reversed(numbered := self._numbered_steps()):
            if number in needed and number not in given:
                needed.update(step.operands)
        for number, step in numbered:
            if number in needed and number not in given:
                made[number] = apply(step, [made[n] for n in step.operands])
        return [made[number] for number in wanted]

    def updates(
        self, inputs: Sequence[V], gradients: Sequence[V], apply: Callable[..., V]
    ) -> list[V]:
        """The differentiated inputs after a step of SGD, if the graph takes one."""
        ops, pairs = Calls(apply), zip(inputs, gradients, strict=True) if self.sgd else ()
        return [ops.add(x, ops.scale(g, -self.sgd)) for x, g in pairs]

    def first_steps(self, count: int) -> "Graph":
        """Just that many of the steps, forward only."""
        number, last = self._numbered_steps()[count - 1]
        return Graph(self.values[: number + last.results], setup=self.setup)

    def _numbered_steps(self) -> list[tuple[int, Step]]:
        return [(n, value) for n, value in enumerate(self.values) if isinstance(value, Step)]

    def _overwrites(self) -> Iterator[tuple[int, Step, set[int]]]:
        """Each in-place step, with the earlier values that may share its operand's memory."""
        if not any(_INPLACE in step.arguments for step in self.steps):
            return
        memory: dict[int, int] = {}
        for n, step in self._numbered_steps():
            inplace = _INPLACE in step.arguments
            if inplace or OPS[step.op].aliases:
                memory[n] = memory.get(step.operands[0], step.operands[0])
            if inplace:
                yield n, step, {m for m in range(n) if memory.get(m, m) == memory[n]}

    def _forced_gradients(self) -> Iterator[tuple[int, int, TensorType]]:
        """For each `gradto=`: the number of its step, of the operand, and the gradient's type."""
        for n, value in enumerate(self.values):
            if isinstance(value, Step) and (layout := value.keywords.get("gradto")):
                operand = value.operands[0]
                yield n, operand, replace(self.values[operand].type, layout=layout)

    def ancestors(self, varying: bool) -> set[int]:
        """The last value and all that it depends on; or only those that a gradient reaches."""
        found = {len(self.values) - 1}
        for n, step in reversed(self._numbered_steps()):
            if n + step.results - 1 in found and (
                not varying or self.values[n + step.results - 1].type.kind == "float"
            ):
                found.update(
                    operand
                    for position, operand in enumerate(step.operands)
                    if not varying
                    or (
                        position not in OPS[step.op].constants
                        and self.values[operand].type.kind == "float"
                    )
                )
        return found

    def _check_limits(self) -> None:
        if len(self.steps) > MAX_STEPS:
            raise InputError(f"it has {len(self.steps)} steps; use at most {MAX_STEPS}")
        for tensor in self.types:
            if tensor.ndim > MAX_DIMENSIONS:
                raise InputError(f"a tensor is {tensor.ndim}-d; use at most {MAX_DIMENSIONS}-d")

    def _check_gradient(self, layout: Layout) -> None:
        last = self.values[-1].type
        if last.kind != "float":
            raise InputError("only a float result has a gradient; drop grad= or use a float dtype")
        last.laid_out(layout)
        floats = {n for n in self.inputs if self.values[n].type.kind == "float"}
        for number in sorted(floats - self.ancestors(varying=False)):
            raise InputError(
                f"the last result does not depend on _{number}, so that gets no gradient; "
                "drop grad= or the steps that use it"
            )
        if not self.differentiated:
            raise InputError("no gradient reaches an input; drop grad=")

    def _check_overwrites(self) -> None:
        for n, step, sharing in self._overwrites():
            target = self.values[step.operands[0]].type
            if self.grad:
                raise InputError("backward may need what inplace=1 overwrites; drop one of the two")
            if step.type.shape != target.shape:
                raise InputError(
                    f"a result of {shape_name(step.type.shape)} does not fit in the place of "
                    f"{shape_name(target.shape)}; drop inplace=1"
                )
            later = (m for at, after in self._numbered_steps() if at > n for m in after.operands)
            for number in sorted(sharing.intersection([*step.operands[1:], *later, *self.outputs])):
                raise InputError(
                    f"inplace=1 may overwrite _{number}, which is still needed; drop it"
                )
