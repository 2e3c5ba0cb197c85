"""A program as a script of torch alone."""

from collections.abc import Iterator
from dataclasses import replace

from sbpcheck.backends.dtensor.collectives import COLLECTIVES
from sbpcheck.backends.dtensor.scripts import frame
from sbpcheck.backends.dtensor.scripts.collectives import collectives_alone
from sbpcheck.backends.dtensor.scripts.steps import Steps
from sbpcheck.backends.dtensor.scripts.tensors import (
    ARRAYS,
    RULE,
    Tensors,
    memory_functions,
    operand,
    placements,
)
from sbpcheck.backends.protocol import UnsupportedError
from sbpcheck.backends.scripts.forms import Form, forms, is_half, origin_of_answer, watchdog
from sbpcheck.backends.scripts.names import ACTUAL, EXPECTED, Names, describe, distributed
from sbpcheck.backends.scripts.protocol import Script
from sbpcheck.backends.scripts.randomness import is_about_draws, property_checks
from sbpcheck.backends.scripts.sides import both_sides, in_its_pass, in_turn, telling_steps
from sbpcheck.backends.scripts.source import Lines, block, function, paragraphs, targets, text
from sbpcheck.oracle.demos.descriptions import ProgramDemo
from sbpcheck.oracle.judge.verdict import Status
from sbpcheck.oracle.programs.graph import Step

_SETUPS = {
    "flattened": "once the mesh has been flattened",
    "sliced": "on a slice of a mesh",
    "async": "with async_op=True",
    "planner": "under the min-cost planner",
}


def program_scripts(demo: ProgramDemo, compiler: str | None, timeout: float) -> Iterator[Script]:
    for form in forms(demo.graph.types, demo.graph.setup):
        yield _Writer(demo, form, compiler, timeout).script()


class _Writer:
    def __init__(self, demo: ProgramDemo, form: Form, compiler: str | None, timeout: float) -> None:
        self._demo, self._graph, self._compiler = demo, demo.graph, compiler
        each = dict.fromkeys(x.mesh for x in self._graph.types)
        self._meshes = {mesh: f"mesh{n + 1 if n else ''}" for n, mesh in enumerate(each)}
        self._steps = Steps(self._graph, self._meshes, bool(compiler))
        self._tensors = Tensors(form, demo.verdict, self._graph.world_size)
        self._names = Names(self._graph, "grad_output")
        self._watchdog = watchdog(demo.verdict, timeout)
        # One device has no collectives, and the oracle cannot know what a backend draws.
        collectives = any(step.op in COLLECTIVES for step in self._graph.steps)
        is_written = form.reference == "written" or collectives
        self._has_plain = bool(self._graph.drawn) or not is_written
        self._origin = [] if collectives else origin_of_answer(form, demo)
        self._functions = memory_functions(demo.fed)

    def script(self) -> Script:
        demo, graph, size = self._demo, self._graph, self._graph.world_size
        operands = [
            operand(name, x.type) for name, x in zip(self._names.fed, demo.fed, strict=True)
        ]
        operands += [operand("x", step.type) for step in graph.sources[:1]]
        meshes = [
            line
            for mesh, name in self._meshes.items()
            for line in frame.mesh_lines(name, mesh, size, graph.setup)
        ]
        if all(step.op in COLLECTIVES for step in graph.steps) and not self._compiler:
            made, compared = collectives_alone(demo, self._tensors, self._watchdog)
            body = ["", *(self._refusing(made) if demo.refusal else made), *compared]
            operands = []
        elif is_about_draws(graph, demo.verdict) and demo.verdict.aspect in ("", "replicas"):
            body = paragraphs(meshes, self._draws())
        else:
            body = paragraphs(meshes, *self._program())
        strides = next((x.strides for x in demo.fed if x.strides), None)
        modes = [
            _SETUPS.get(graph.setup, ""),
            f'under torch.compile(backend="{self._compiler}")' * bool(self._compiler),
            "with inputs that are not contiguous" * bool(strides),
        ]
        calls = in_turn([self._steps.title(step) for _, step in telling_steps(graph)])
        return Script(
            frame.on_ranks(size, body, self._functions),
            in_its_pass(calls, demo.verdict, bool(graph.grad)),
            operands,
            frame.mesh_words(graph.mesh) if operands else f"{size} ranks, with a row on each",
            frame.setting(size),
            ", ".join(filter(None, modes)),
            describe(demo.answers[0], self._names.fed) if demo.verdict.subject else "",
            ["torch"],
            distrusts_one_device=bool(self._origin),
        )

    def _program(self) -> Iterator[Lines]:
        demo, names = self._demo, self._names
        yield from self._inputs()
        has_plain = self._has_plain and not demo.refusal
        if self._compiler:
            wrapper = self._compiled("{}")
            forward = replace(names, graph=replace(self._graph, grad=None, sgd=0))
            sides = both_sides(self._forward, forward, has_plain=has_plain, wrapper=wrapper)
            expected = sides.expected + self._backward(replace(names, side=EXPECTED)) * has_plain
            actual = self._steps.in_parallel(
                sides.actual + self._backward(replace(names, side=ACTUAL))
            )
        else:
            sides = both_sides(self._body, names, has_plain=has_plain)
            expected, actual = sides.expected, sides.actual
        self._functions += sides.functions
        plain, sharded = (replace(names, side=side) for side in (EXPECTED, ACTUAL))
        actual = [*actual, *sharded.updates(demo.answers)]
        if self._graph.setup == "planner":
            actual = block("with use_min_cost_redistribution_plan()", actual)
        if demo.refusal:
            yield [*self._watchdog, *self._refusing(actual)]
            return
        written = [ARRAYS.assignment(plain.of(x), x.value) for x in demo.answers]
        yield [
            *self._origin,
            *([*expected, *plain.updates(demo.answers)] if has_plain else written),
            *self._watchdog,
            *actual,
            *frame.meeting(demo.verdict),
        ]
        yield [
            line
            for x in demo.answers
            for line in self._tensors.compared(
                sharded.of(x), plain.of(x), x, self._meshes[x.type.mesh]
            )
        ]

    def _compiled(self, function: str) -> str:
        return f'torch.compile({function}, backend="{self._compiler}", fullgraph=True)'

    def _inputs(self) -> Iterator[Lines]:
        demo, graph, names = self._demo, self._graph, self._names
        leaves = [names.plain[n] for n in graph.differentiated]
        is_changed = bool(graph.overwritten) or any(x.role == "argument" for x in demo.answers)
        plain, sharded = list[str](), list[str]()
        for name, x, fed in zip(names.fed, demo.values, demo.fed, strict=True):
            mesh, grad = self._meshes[fed.type.mesh], name in leaves
            own = self._tensors.inputs(name, x, fed, mesh, grad=grad, is_changed=is_changed)
            plain, sharded = plain + own[0], sharded + own[1]
            if self._tensors.form.reference == "f32" and is_half(fed.type):
                sharded.append(f"{name} = {name}.detach().float(){'.requires_grad_()' * grad}")
        steps = ((names.plain[n], graph.values[n]) for n in names.given)
        drawn = [(name, step) for name, step in steps if isinstance(step, Step)]
        sharded += ["torch.manual_seed(0)"] * bool(drawn)
        for name, step in drawn:
            sharded += self._drawing(distributed(name), step)
            sharded += [f"{name} = {distributed(name)}.full_tensor()"]
        yield [*plain, *sharded]

    def _body(self, names: Names, sharded: bool) -> Lines:
        forward, backward = self._forward(names, sharded), self._backward(names)
        return forward + (self._steps.in_parallel(backward) if backward else [])

    def _forward(self, names: Names, sharded: bool) -> Lines:
        steps = [(n, x) for n, x in enumerate(self._graph.values) if isinstance(x, Step)]
        steps = [(n, step) for n, step in steps if n not in names.given]
        return self._steps.lines(steps, names.values, names.results, sharded)

    def _backward(self, names: Names) -> Lines:
        if not (leaves := [names.values[n] for n in self._graph.differentiated]):
            return []
        last = names.values[len(self._graph.values) - 1]
        given = f"{last}, [{', '.join(leaves)}], {names.cotangent}"
        return [f"{targets(names.gradients)} = torch.autograd.grad({given})"]

    def _refusing(self, lines: Lines) -> Lines:
        """A rank that raises waits for the others to do so too, if they may not."""
        waits = ["dist.monitored_barrier(timeout=timedelta(seconds=10))"]
        handled = [
            'print(f"rank {rank} raises {error!r}")',
            *waits * (self._demo.verdict.status == Status.DIVERGED),
        ]
        message = f"one device raises, as {self._demo.refusal}, but this rank does not"
        accepted = [f"raise AssertionError({text(message)})"]
        if len(self._demo.involved) < self._graph.world_size:
            accepted = block(f"if rank in {list(self._demo.involved)}", accepted)
        return [
            *block("try", lines),
            *block("except Exception as error", handled),
            *block("else", accepted),
        ]

    def _drawing(self, name: str, step: Step) -> Lines:
        low, high, out = (step.keywords[key] for key in ("low", "high", "out"))
        if out.known_layout.partial_axes():
            raise UnsupportedError("DTensor's *_like factories turn Partial into Replicate")
        where = f"device_mesh={self._meshes[out.mesh]}, placements={placements(out)}"
        call = "torch.randint_like"
        if self._compiler:
            call = self._compiled(f"lambda *args: {call}(*args)")
        generator = ", generator=torch.default_generator" * ("generator" in step.keywords)
        return [
            f"like = dist.tensor.empty({out.shape}, dtype={ARRAYS.dtype(out.dtype)}, {where})",
            f"{name} = {call}(like, {low}, {high}{generator})",
        ]

    def _draws(self) -> Lines:
        demo, step = self._demo, self._graph.sources[0]
        if demo.refusal:
            return self._refusing(self._drawing("x", step))
        seeding = block("if seed is not None", ["torch.manual_seed(seed)"])
        draw = function(
            "draw", ["seed"], [*seeding, *self._drawing("x", step), "return x.full_tensor()"]
        )
        if demo.verdict.aspect == "replicas":
            size = self._graph.world_size
            checks = [f"seen = [None] * {size}", "dist.all_gather_object(seen, draw(0).tolist())"]
            checks += [f"values = [seen[each] for each in {step.type.mesh.ranks}]"]
            checks += ["assert all(value == values[0] for value in values), values"]
        else:
            checks = property_checks(step, demo.verdict, RULE, lambda seed, _: f"draw({seed})")
            if step.type.mesh.size < self._graph.world_size:
                checks = block(f"if rank in {step.type.mesh.ranks}", checks)
        return paragraphs(draw, [*self._watchdog, *checks])
