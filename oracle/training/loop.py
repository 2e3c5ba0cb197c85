"""A training loop in terms of ops. The oracle, plans, `sim` and any backend's ops all run it."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import Any, Generic, Protocol, TypeVar

from sbpcheck.oracle.ops.calls import Calls
from sbpcheck.oracle.tensors.layout import Layout
from sbpcheck.oracle.tensors.mesh import Mesh
from sbpcheck.oracle.tensors.tensor import TensorType
from sbpcheck.oracle.training.description import Parameter, Training
from sbpcheck.oracle.training.progress import Microbatch, Progress

V = TypeVar("V")


class Engine(Protocol[V]):
    """As a backend's methods of these names."""

    def apply(self, op: str, *operands: V, **arguments: Any) -> V: ...

    def forward(
        self, program: Callable[[Sequence[V]], list[V]], inputs: Sequence[V]
    ) -> list[V]: ...

    def backward(
        self,
        program: Callable[[Sequence[V]], list[V]],
        inputs: Sequence[V],
        wanted: Sequence[int],
        cotangent: V,
    ) -> tuple[list[V], list[V]]: ...

    def detach(self, tensor: V) -> V: ...


class Loop(Generic[V]):
    def __init__(
        self, training: Training, engine: Engine[V], variables: Mapping[str, V], one: V
    ) -> None:
        """`one` is the cotangent of the loss."""
        self.graph, self.training, self.engine, self.one = training.graph, training, engine, one
        self.ops = Calls(engine.apply)
        self.variables, self.state = dict(variables), dict[str, list[V]]()
        self.steps_done = 0

    def step(self, microbatches: Sequence[Microbatch[V]]) -> Progress[V]:
        loss, gradients = self.accumulate(microbatches)
        norm = self.norm(gradients) if self.training.clip else None
        self.update(gradients if norm is None else self.clipped(gradients, norm))
        return Progress(loss, gradients, norm, dict(self.state), dict(self.variables))

    def evaluate(self, microbatch: Microbatch[V]) -> V:
        assert self.training.evaluation is not None
        given, wanted = self._inputs(microbatch), [self.training.evaluation]
        (result,) = self.engine.forward(partial(self._run, [*given], wanted), [*given.values()])
        return result

    def accumulate(self, microbatches: Sequence[Microbatch[V]]) -> tuple[V, dict[str, V]]:
        """The loss of the whole batch, and its gradients. The buffers move on."""
        losses, totals = [], dict[str, V]()
        for microbatch, weight in zip(microbatches, self.weights(microbatches), strict=True):
            loss, gradients = self._backward(microbatch, weight * self.training.loss_scale)
            losses.append(loss)
            for parameter, gradient in zip(self.training.parameters, gradients, strict=True):
                if self.training.zero > 1:  # The whole gradient is never kept.
                    gradient = self.ops.cast(gradient, to=parameter.gradient)
                totals[parameter.name] = self.added(totals.get(parameter.name), gradient)
        return self._times(self._sum(losses), 1 / self.training.loss_scale), {
            p.name: self.unscaled(self.ops.cast(totals[p.name], to=p.gradient))
            for p in self.training.parameters
        }

    def weights(self, microbatches: Sequence[Microbatch[V]]) -> list[float]:
        """What each microbatch's loss counts for. Means of unequal counts are not averaged."""
        total = sum(microbatch.count for microbatch in microbatches)
        return [each.count / total if self.training.mean else 1 for each in microbatches]

    def added(self, total: V | None, gradient: V) -> V:
        return gradient if total is None else self.ops.add(total, gradient)

    def unscaled(self, gradient: V) -> V:
        return self._times(gradient, 1 / self.training.loss_scale)

    def norm(self, gradients: Mapping[str, V]) -> V:
        """Of all gradients, on the mesh of the loss."""
        home = self.graph.values[self.training.loss].type.mesh
        squares = []
        for mesh, parameters in self.stages().items():
            own = self._sum([self.square(p, gradients[p.name]) for p in parameters])
            squares.append(self._sent(own, mesh, home))
        return self.ops.sqrt(self._sum(squares))

    def square(self, parameter: Parameter, gradient: V) -> V:
        """Its sum of squares. The layout sees to it that a replica counts once."""
        whole = Layout.broadcast(self.type_of(parameter).mesh)
        return self.ops.cast(self.ops.sum(self.ops.mul(gradient, gradient)), to=whole)

    def clipped(self, gradients: Mapping[str, V], norm: V) -> dict[str, V]:
        home, limit = self.graph.values[self.training.loss].type.mesh, self.training.clip
        excess = self._times(self.ops.clamp(norm, low=limit), 1 / limit)
        divisors = {mesh: self._sent(excess, home, mesh) for mesh in self.stages()}
        return {
            p.name: self.ops.div(gradients[p.name], divisors[self.type_of(p).mesh])
            for p in self.training.parameters
        }

    def update(self, gradients: Mapping[str, V]) -> None:
        self.steps_done += 1
        for parameter in self.training.parameters:
            self.update_one(parameter, gradients[parameter.name])

    def update_one(self, parameter: Parameter, gradient: V) -> None:
        name, own = parameter.name, self.type_of(parameter).known_layout
        value, gradient = (
            self.ops.cast(x, to=parameter.state) for x in (self.variables[name], gradient)
        )
        value, state = self.training.optimizer.update(
            self.ops, value, gradient, self.state.get(name, []), self.steps_done
        )
        self.variables[name] = self.ops.cast(value, to=own)
        self.state[name] = [self.ops.cast(part, to=parameter.state) for part in state]

    def stages(self) -> dict[Mesh, list[Parameter]]:
        found: dict[Mesh, list[Parameter]] = {}
        for parameter in self.training.parameters:
            found.setdefault(self.type_of(parameter).mesh, []).append(parameter)
        return found

    def type_of(self, parameter: Parameter) -> TensorType:
        return self.graph.values[parameter.number].type

    def _backward(self, microbatch: Microbatch[V], factor: float) -> tuple[V, list[V]]:
        """`factor` times the loss, and the gradients of that."""
        training, given = self.training, self._inputs(microbatch)
        wanted = [*(buffer.successor for buffer in training.buffers), training.loss]

        def program(inputs: Sequence[V]) -> list[V]:
            *successors, loss = self._run([*given], wanted, inputs)
            return [*successors, self._times(loss, factor)]

        leaves = range(len(training.parameters))
        (*moved, loss), gradients = self.engine.backward(
            program, [*given.values()], leaves, self.one
        )
        for buffer, value in zip(training.buffers, moved, strict=True):
            self.variables[buffer.name] = value
        return loss, gradients

    def _inputs(self, microbatch: Microbatch[V]) -> dict[int, V]:
        """By number, the parameters first."""
        fresh = {x.number: self.variables[x.name] for x in self.training.variables}
        return {n: self.engine.detach(x) for n, x in fresh.items()} | dict(microbatch.fields)

    def _run(self, numbers: Sequence[int], wanted: Sequence[int], inputs: Sequence[V]) -> list[V]:
        return self.graph.compute(
            dict(zip(numbers, inputs, strict=True)),
            wanted,
            lambda step, operands: self.engine.apply(step.op, *operands, **step.keywords),
        )

    def _times(self, x: V, factor: float) -> V:
        return x if factor == 1 else self.ops.scale(x, factor)

    def _sum(self, terms: Sequence[V]) -> V:
        return reduce(self.ops.add, terms)

    def _sent(self, x: V, source: Mesh, mesh: Mesh) -> V:
        return x if mesh == source else self.ops.replicate_on(x, mesh)
