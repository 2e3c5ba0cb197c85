"""Cases: short programs over distributed tensors, as plain data."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias, TypeVar

from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.limits import MAX_DIMENSIONS, MAX_STEPS, element_limit
from sbpcheck.oracle.loader.loading import LoaderRun
from sbpcheck.oracle.ops.arguments import Argument
from sbpcheck.oracle.ops.calls import Calls
from sbpcheck.oracle.ops.inference import result_types
from sbpcheck.oracle.ops.registry import OPS
from sbpcheck.oracle.tensors.layout import Layout
from sbpcheck.oracle.tensors.mesh import Mesh
from sbpcheck.oracle.tensors.tensor import TensorType, shape_name
from sbpcheck.oracle.training.description import Training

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
class Case:
    """A program. `values[n]` is what its id calls `_n`, and the last one is a result.

    With `grad`, backward runs from a cotangent of the last value in that layout. With `sgd`, each
    input that has a gradient is then updated at that learning rate.

    With `training`, the program is a model that is trained for several steps. With `loader`, its
    one value stands for the batches of a token loader.
    """

    values: tuple[Value, ...]
    grad: Layout | None = None
    data: str = DEFAULT_RECIPE
    seed: int = 0
    sgd: float = 0
    name: str = ""  # of a named program, with its options
    training: Training | None = None
    loader: LoaderRun | None = None
    # Derived from `values`. All but the steps are numbers of values.
    steps: tuple[Step, ...] = field(init=False, compare=False, repr=False)
    inputs: tuple[int, ...] = field(init=False, compare=False, repr=False)
    drawn: tuple[int, ...] = field(init=False, compare=False, repr=False)
    # The random results, and those that no later step uses. Only these are ever read.
    outputs: tuple[int, ...] = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        numbered = self._numbered_steps()
        steps = tuple(step for _, step in numbered)
        inputs = tuple(n for n, value in enumerate(self.values) if isinstance(value, Input))
        drawn = tuple(n + at for n, step in numbered if (at := OPS[step.op].drawn) is not None)
        used = {*inputs, *(n for step in steps for n in step.operands)}.difference(drawn)
        outputs = tuple(n for n in range(len(self.values)) if n not in used)
        for name, derived in zip(
            ("steps", "inputs", "drawn", "outputs"), (steps, inputs, drawn, outputs), strict=True
        ):
            object.__setattr__(self, name, derived)
        self._check_limits()
        self._check_overwrites()
        if self.grad is not None:
            self._check_gradient(self.grad)
        elif self.sgd:
            raise InputError("sgd= needs gradients; add grad=")

    @property
    def routine(self) -> bool:
        """Whether it takes many steps, and is read after each."""
        return bool(self.training or self.loader)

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

    @property
    def fed_types(self) -> list[TensorType]:
        """The types of the inputs, and then of the cotangent if there is one."""
        if self.routine:
            return self._training_feed(self.training) if self.training else []
        types = [self.values[n].type for n in self.inputs]
        return [*types, replace(self.values[-1].type, layout=self.grad)] if self.grad else types

    @property
    def requested_types(self) -> list[TensorType]:
        """Every layout that a step asks for, of its result or of a gradient."""
        results = [step.type for step in self.steps if step.type.layout]
        for p in self.training.parameters if self.training else ():
            results += map(self.values[p.number].type.laid_out, (p.gradient, p.state))
            results.append(self.values[p.number].type)
        results += [self.loader.loading.batch] if self.loader else []
        return results + [forced for _, _, forced in self._forced_gradients()]

    @property
    def mesh(self) -> Mesh:
        """The mesh that the program starts on."""
        return self.values[0].type.mesh

    @property
    def ranks(self) -> set[int]:
        return {rank for value in self.values for rank in value.type.mesh.ranks}

    @property
    def involved(self) -> set[int]:
        """The ranks that must all raise, for a refusal or an error to be one of the whole case."""
        named = [self.ranks.intersection(OPS[s.op].involves(**s.keywords)) for s in self.steps]
        return set[int]().union(*named) if named and all(named) else self.ranks

    @property
    def world_size(self) -> int:
        return max(max(value.type.mesh.ranks) for value in self.values) + 1

    @property
    def suite(self) -> str:
        """That of its one op besides casts; or `chain`, with several or a result used twice."""
        if self.name:
            return self.name.partition("/")[0]
        suites = [OPS[step.op].suite for step in self.steps if not _only_casts(step)]
        used = [n for step in self.steps for n in step.operands if n not in self.inputs]
        if len(suites) > 1 or len(set(used)) < len(used):
            return "chain"
        return (*suites, OPS[self.steps[0].op].suite)[0]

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
        """The differentiated inputs after a step of SGD, if the case takes one."""
        ops, pairs = Calls(apply), zip(inputs, gradients, strict=True) if self.sgd else ()
        return [ops.add(x, ops.scale(g, -self.sgd)) for x, g in pairs]

    def prefix(self, steps: int) -> "Case":
        """The first `steps` steps, forward only."""
        number, last = self._numbered_steps()[steps - 1]
        return Case(self.values[: number + last.results], None, self.data, self.seed)

    def on_one_rank(self) -> "Case":
        """The same program with nothing distributed."""
        mesh = Mesh.parse(1)
        whole = Layout.broadcast(mesh)

        def alone(argument: Argument) -> Argument:
            if isinstance(argument, TensorType):
                return argument.laid_out(whole, mesh)
            return {Mesh: mesh, Layout: whole}.get(type(argument), argument)  # type: ignore[return-value]

        values: list[Value] = []
        for value in self.values:
            if isinstance(value, Step):
                given = {name: alone(argument) for name, argument in value.arguments}
                add_step(values, value.op, value.operands, given)
            elif isinstance(value, Input):
                values.append(Input(value.type.laid_out(whole, mesh)))
        return replace(self, values=tuple(values), grad=self.grad and whole, name="")

    def _training_feed(self, training: Training) -> list[TensorType]:
        """The variables, the cotangent of the loss, and the fields of each microbatch."""

        def whole(x: TensorType) -> TensorType:
            return x.laid_out(Layout.broadcast(x.mesh))

        types = [value.type for value in self.values]
        parameters = [types[parameter.number] for parameter in training.parameters]
        return [
            *(map(whole, parameters) if training.native else parameters),  # It splits them itself.
            *(types[buffer.number] for buffer in training.buffers),
            whole(types[training.loss]),
            *[types[field.number] for field in training.fed_fields] * training.microbatches,
        ]

    def _numbered_steps(self) -> list[tuple[int, Step]]:
        return [(n, value) for n, value in enumerate(self.values) if isinstance(value, Step)]

    def _overwrites(self) -> Iterator[tuple[int, Step, set[int]]]:
        """Each in-place step, with the earlier values that may share its operand's memory."""
        memory: dict[int, int] = {}
        for n, step in self._numbered_steps():
            inplace = ("inplace", 1) in step.arguments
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
            if elements > (limit := element_limit.get()):
                raise InputError(
                    f"{shape_name(tensor.shape)} on mesh {tensor.mesh} takes the case past the "
                    f"limit of {limit:,} elements over all ranks; use smaller shapes"
                )


def _only_casts(step: Step) -> bool:
    return OPS[step.op].suite == "cast"
