"""A training run over a backend's ops, as a loop that takes plain tensors and sharded ones."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product

from sbpcheck.backends.scripts.names import distinct
from sbpcheck.backends.scripts.source import Lines, block, function, mapping, paragraphs
from sbpcheck.oracle.demos.answers import Tolerance
from sbpcheck.oracle.demos.descriptions import TrainingDemo
from sbpcheck.oracle.tensors.dtypes import precision
from sbpcheck.oracle.tensors.layout import Layout
from sbpcheck.oracle.tensors.tensor import TensorType
from sbpcheck.oracle.training.description import Field, Training, Uniform, Variable
from sbpcheck.oracle.training.optimizers import Adam
from sbpcheck.oracle.training.progress import EVALUATION, LOSS, NORM, part_name

IGNORED = -100
SAMPLES = Uniform(1.5)


def identifier(name: str) -> str:
    return name.replace(".", "_")


def variable_names(run: Training) -> dict[int, str]:
    """Of each value of the graph."""
    names = {n: identifier(name) for n, name in run.names.items()}
    made = [n for n in range(len(run.graph.values)) if n not in names]
    return names | dict(zip(made, distinct(["y"] * len(made), names.values()), strict=True))


def tolerance_of(run: Training) -> Tolerance:
    """Wide, as errors add up from step to step, and a fault of training is seldom small."""
    bits = min(precision(x.dtype) for x in run.graph.types if x.kind == "float")
    return (1e-6, 1e-8) if bits > 24 else (1e-3, 1e-4) if bits > 11 else (0.1, 0.05)


def last_ignored(demo: TrainingDemo) -> list[int]:
    """A script trains on one batch again and again. It is like that of the last step."""
    run = demo.training
    return list(demo.ignored[(run.steps - 1) * run.accumulate :][: run.accumulate])


@dataclass(frozen=True)
class LoopWriter:
    """The parts that every framework spells alike. The script defines `loss_and_grads`."""

    demo: TrainingDemo
    module: str
    layout_of: Callable[[TensorType], str]
    uniform: Callable[[TensorType, Uniform], str]
    labels: Callable[[TensorType, int], str]
    ignoring: str  # the statement that has the first `{count}` of `{targets}` ignored

    @property
    def run(self) -> Training:
        return self.demo.training

    @property
    def factors(self) -> list[float]:
        """By which each microbatch's loss is multiplied."""
        run = self.run
        size = 1 if run.targets is None else run.graph.types[run.targets].size
        counts = [size - ignored for ignored in last_ignored(self.demo)]
        return [run.loss_scale * (count / sum(counts) if run.mean else 1) for count in counts]

    @property
    def is_scaled(self) -> bool:
        return self.factors != [1]

    @property
    def compared(self) -> str:
        """The source, inside `train`, of the tensors to compare."""
        run, subject = self.run, self.demo.verdict.subject
        sources = {LOSS: "loss", NORM: "norm", EVALUATION: "evaluation"}
        for x in run.parameters:
            key = repr(identifier(x.name))
            sources |= {x.name: f"params[{key}]", part_name("gradient", x.name): f"grads[{key}]"}
            for at, part in enumerate(run.optimizer.state):
                sources[part_name(part, x.name)] = f"state[{key}][{at}]"
        sources |= {x.name: f"buffers[{identifier(x.name)!r}]" for x in run.buffers}
        if subject and subject.name in sources:
            return sources[subject.name]
        return f"[loss, *grads.values(){', evaluation' * (run.evaluation is not None)}]"

    @property
    def evaluates(self) -> bool:
        return "evaluation" in self.compared

    def layouts(self) -> Lines:
        run, types = self.run, self.run.graph.types
        inputs: list[Variable | Field] = [*run.variables, *run.fields]
        own = mapping((identifier(x.name), self.layout_of(types[x.number])) for x in inputs)
        return [f"LAYOUTS = {own}", *self._other_layouts()]

    def data(self) -> Lines:
        run, types = self.run, self.run.graph.types

        def started(variables: tuple[Variable, ...]) -> str:
            return mapping(
                (identifier(x.name), self.uniform(types[x.number], x.start)) for x in variables
            )

        batch = mapping((identifier(x.name), self.field(x)) for x in run.fields)
        lines = [f"params = {started(run.parameters)}"]
        lines += [f"buffers = {started(run.buffers)}"] * bool(run.buffers)
        several = run.accumulate > 1
        lines += [
            f"batches = [{batch} for _ in range({run.accumulate})]"
            if several
            else f"batch = {batch}"
        ]
        for at, count in enumerate(last_ignored(self.demo)):
            if count and run.targets is not None:
                own = f"batches[{at}]" if several else "batch"
                lines += [
                    self.ignoring.format(targets=f"{own}[{run.names[run.targets]!r}]", count=count)
                ]
        return lines

    def field(self, field: Field) -> str:
        tensor = self.run.graph.types[field.number]
        return self.labels(tensor, field.below) if field.below else self.uniform(tensor, SAMPLES)

    def calls(self) -> tuple[str, str]:
        """Of `train` on one device and on the mesh, with the script's `cast` and `distribute`."""
        given = self._parameters()
        shared = [
            "[distribute(batch) for batch in batches]"
            if name == "batches"
            else f"distribute({name})"
            for name in given
        ]
        plain = ["forward", *["evaluate"] * self.evaluates]
        sharded = [f"sharded_{name}" for name in plain]
        return (
            f"expected = train({', '.join([*plain, *given])}, cast=lambda x, layout: x)",
            f"actual = train({', '.join([*sharded, *shared])}, cast=cast)",
        )

    def comparing(self, form: str) -> Lines:
        """`form` is a statement that compares two tensors."""
        if not self.compared.startswith("["):
            return [form.format("actual", "expected")]
        each = "for got, right in zip(actual, expected, strict=True)"
        return block(each, [form.format("got", "right")])

    def train(self) -> Lines:
        run, compared = self.run, self.compared
        is_early = (
            compared.startswith(("loss", "grads", "buffers", "norm", "[")) and not self.evaluates
        )
        step = [
            *self._gradients(),
            *self._norm() * (compared == "norm" or not is_early or run.steps > 1),
        ]
        if is_early and run.steps == 1:
            body = [*step, f"return {compared}"]
        else:
            parts = len(run.optimizer.state)
            start = [f"state = {{name: {[0] * parts} for name in params}}"] * bool(parts)
            counter = "step" if isinstance(run.optimizer, Adam) else "_"
            loop = block(
                f"for {counter} in range(1, {run.steps + 1})", paragraphs(step, self._update())
            )
            batch = "batches[0]" if run.accumulate > 1 else "batch"
            buffers = ", **buffers" * bool(run.buffers)
            evaluation = [f"evaluation = evaluate(**params{buffers}, **{batch})"] * self.evaluates
            body = ["params = dict(params)", *start, *loop, *evaluation, f"return {compared}"]
        functions = ["forward", *["evaluate"] * self.evaluates]
        return function("train", [*functions, *self._parameters(), "cast"], body)

    def _parameters(self) -> list[str]:
        run = self.run
        return [
            "params",
            *["buffers"] * bool(run.buffers),
            "batches" if run.accumulate > 1 else "batch",
        ]

    def _tables(self) -> dict[str, list[TensorType]]:
        """By its name, the layouts of something that each parameter has."""
        pairs = [(self.run.graph.types[x.number], x) for x in self.run.parameters]
        tables = {
            "LAYOUTS": [own for own, _ in pairs],
            "GRADIENT_LAYOUTS": [own.laid_out(x.gradient) for own, x in pairs],
            "STATE_LAYOUTS": [own.laid_out(x.state) for own, x in pairs],
        }
        wholes = [own.laid_out(Layout.broadcast(own.mesh)) for own, _ in pairs]
        return tables | ({"REPLICATED": wholes} if self.run.clip else {})

    def _table(self, name: str) -> str:
        tables = self._tables()
        return next(other for other in tables if tables[other] == tables[name])

    def _other_layouts(self) -> Iterator[str]:
        names, used = [identifier(x.name) for x in self.run.parameters], "\n".join(self.train())
        for name, types in self._tables().items():
            if name != "LAYOUTS" and name in used:
                yield f"{name} = {mapping(zip(names, map(self.layout_of, types), strict=True))}"

    def _gradients(self) -> Lines:
        run, table = self.run, self._table("GRADIENT_LAYOUTS")
        buffers = ", buffers" * bool(run.buffers)
        given = f"forward, params, batch{' | buffers' * bool(run.buffers)}"
        if run.accumulate == 1:
            factor = f", {self.factors[0]:g}" * self.is_scaled
            lines = [f"loss, grads{buffers} = loss_and_grads({given}{factor})"]
        else:
            own = f"cast(grad, {table}[name])" if run.zero > 1 else "grad"
            add = [f"grads[name] = grads[name] + {own} if name in grads else {own}"]
            each = [
                f"part, parts{buffers} = loss_and_grads({given}, factor)",
                "loss = part if loss is None else loss + part",
                *block("for name, grad in parts.items()", add),
            ]
            factors = ", ".join(f"{factor:.12g}" for factor in self.factors)
            head = f"for batch, factor in zip(batches, [{factors}], strict=True)"
            lines = ["loss, grads = None, {}", *block(head, each)]
        unscaled = f" * (1 / {run.loss_scale:g})" * (run.loss_scale != 1)
        lines += [f"loss = loss{unscaled}"] * bool(unscaled)
        if self.compared == "loss" and run.steps == 1:
            return lines
        laid_out = f"cast(grad, {table}[name]){unscaled}"
        return [*lines, f"grads = {{name: {laid_out} for name, grad in grads.items()}}"]

    def _norm(self) -> Lines:
        if not self.run.clip:
            return []
        square = f"cast((grad * grad).sum(), {self._table('REPLICATED')}[name])"
        if self._has_stages:
            loss = self.run.graph.types[self.run.loss]
            square = f"cast({square}, {self.layout_of(loss.laid_out(Layout.broadcast(loss.mesh)))})"
        return [f"norm = {self.module}.sqrt(sum({square} for name, grad in grads.items()))"]

    @property
    def _has_stages(self) -> bool:
        return len({x.mesh for x in self.run.graph.types}) > 1

    def _update(self) -> Lines:
        run, optimizer, table = self.run, self.run.optimizer, self._table("STATE_LAYOUTS")
        lines = []
        if run.clip:
            excess = f"norm.clip(min={run.clip:g}) * (1 / {run.clip:g})"
            sent = f"cast({excess}, {self._table('REPLICATED')}[name])"
            lines.append(f"grad = grad / {sent if self._has_stages else f'({excess})'}")
        lines.append(f"param, grad = cast(params[name], {table}[name]), cast(grad, {table}[name])")
        if isinstance(optimizer, Adam):
            first, second = optimizer.betas
            lines += [
                f"mean = state[name][0] * {first} + grad * (1 - {first})",
                f"square = state[name][1] * {second} + grad * grad * (1 - {second})",
                f"state[name] = [cast(mean, {table}[name]), cast(square, {table}[name])]",
                f"spread = {self.module}.sqrt(square) * (1 - {second}**step) ** -0.5",
                f"rate = {optimizer.rate} / (1 - {first}**step)",
                f"change = mean / (spread + {optimizer.eps}) * -rate",
            ]
        elif optimizer.momentum:
            lines += [
                f"grad = state[name][0] * {optimizer.momentum} + grad",
                f"state[name] = [cast(grad, {table}[name])]",
            ]
        change = "change" if isinstance(optimizer, Adam) else f"grad * -{optimizer.rate}"
        lines.append(f"params[name] = cast(param + {change}, LAYOUTS[name])")
        return block("for name, grad in grads.items()", lines)


def forward_functions(
    loop: LoopWriter, lines: Callable[[dict[int, str], list[int], bool], Lines]
) -> Lines:
    """`lines` give some values from their variables, on sharded tensors or on plain ones."""
    run, names = loop.run, variable_names(loop.run)
    inputs = [names[n] for n in run.names]
    buffers = mapping((identifier(x.name), names[x.successor]) for x in run.buffers)
    wanted = {"forward": [*(x.successor for x in run.buffers), run.loss]}
    if loop.evaluates and run.evaluation is not None:
        wanted["evaluate"] = [run.evaluation]
    made = []
    for (name, numbers), sharded in product(wanted.items(), (False, True)):
        returned = f"return {names[numbers[-1]]}{f', {buffers}' * (len(numbers) > 1)}"
        body = [*lines(names, numbers, sharded), returned]
        made.append(function("sharded_" * sharded + name, inputs, body))
    return paragraphs(*made)
