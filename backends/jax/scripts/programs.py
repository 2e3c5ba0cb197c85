"""A program as a script of JAX alone."""

from collections.abc import Iterator
from dataclasses import replace

import jax

from sbpcheck.backends.jax.scripts.arrays import (
    ARRAYS,
    RULE,
    ShardedArrays,
    helpers_of,
    operand,
    sharding,
)
from sbpcheck.backends.jax.scripts.frame import Frame, mesh_words, setting
from sbpcheck.backends.jax.scripts.steps import STAGE, Steps
from sbpcheck.backends.jax.setups import setting as option_of
from sbpcheck.backends.scripts.forms import Form, forms, is_half, origin_of_answer, watchdog
from sbpcheck.backends.scripts.names import ACTUAL, EXPECTED, Names, describe, distributed
from sbpcheck.backends.scripts.protocol import Script
from sbpcheck.backends.scripts.randomness import is_about_draws, property_checks
from sbpcheck.backends.scripts.sides import both_sides, in_its_pass, in_turn, telling_steps
from sbpcheck.backends.scripts.source import Lines, block, function, paragraphs, targets, text
from sbpcheck.oracle.demos.answers import Answer
from sbpcheck.oracle.demos.descriptions import ProgramDemo
from sbpcheck.oracle.programs.graph import Step
from sbpcheck.oracle.tensors.tensor import TensorType


def program_scripts(demo: ProgramDemo, frame: Frame, timeout: float) -> Iterator[Script]:
    for form in forms(demo.graph.types, demo.graph.setup):
        yield _Writer(demo, frame, form, timeout).script()


class _Writer:
    def __init__(self, demo: ProgramDemo, frame: Frame, form: Form, timeout: float) -> None:
        self._demo, self._graph, self._frame, self._form = demo, demo.graph, frame, form
        self._steps = Steps(self._graph, frame, bool(self._graph.grad))
        self._arrays = ShardedArrays(frame, form, demo.verdict)
        self._names, self._watchdog = (
            Names(self._graph, "cotangent"),
            watchdog(demo.verdict, timeout),
        )
        self._numbered = [(n, x) for n, x in enumerate(self._graph.values) if isinstance(x, Step)]

    def script(self) -> Script:
        demo, graph, frame = self._demo, self._graph, self._frame
        if is_about_draws(graph, demo.verdict) and not demo.verdict.aspect:
            definitions, body = self._draws()
        else:
            definitions, body = self._program()
        definitions = paragraphs([STAGE] * self._steps.needs_stages, helpers_of(body), definitions)
        # The adapter always has 64 bits, and so has the form that is closest to it.
        x64 = self._form.local_inputs or any(x.dtype.itemsize == 8 for x in graph.types)
        operands = [
            operand(name, x.type) for name, x in zip(self._names.fed, demo.fed, strict=True)
        ]
        calls = in_turn([self._steps.title(*each) for each in telling_steps(graph)])
        uses_gspmd = graph.setup == "planner" and not option_of(graph.setup)[1]
        partitioner = " and GSPMD" if uses_gspmd else " and Shardy" * bool(graph.setup)
        return Script(
            frame.code(definitions, body, demo.verdict, x64=x64, setup=graph.setup),
            in_its_pass(calls, demo.verdict, bool(graph.grad)),
            operands + [operand("x", step.type) for step in graph.sources[:1]],
            mesh_words(graph.mesh),
            setting(graph.world_size),
            frame.mode + partitioner,
            describe(demo.answers[0], self._names.fed) if demo.verdict.subject else "",
            [
                "jax",
                "jaxlib",
                *["orbax-checkpoint"] * any(x.op == "checkpoint" for x in graph.steps),
            ],
            distrusts_one_device=bool(origin_of_answer(self._form, demo)),
        )

    def _program(self) -> tuple[Lines, Lines]:
        demo, graph, frame = self._demo, self._graph, self._frame
        plain, sharded = (replace(self._names, side=side) for side in (EXPECTED, ACTUAL))
        has_plain = not demo.refusal and (bool(graph.drawn) or self._form.reference != "written")
        wrapper, late = f"jax.jit({{}}{self._jit_options()})" * frame.jits, tuple(self._steps.late)
        sides = both_sides(self._body, self._names, has_plain=has_plain, wrapper=wrapper, more=late)
        actual = [*sides.actual, *sharded.updates(demo.answers)] if self._names.returned else []
        actual = frame.within(graph.mesh, actual) if len(frame.names) == 1 else actual
        if demo.refusal:
            handled = ['print(f"it raises {error!r}")']
            message = f"it must raise, as {demo.refusal}"
            accepted = [f"raise AssertionError({text(message)})"]
            run = [
                *block("try", actual),
                *block("except Exception as error", handled),
                *block("else", accepted),
            ]
            return sides.functions, paragraphs(self._inputs(), run)
        expected = [*sides.expected, *plain.updates(demo.answers)]
        if not has_plain:
            expected = [ARRAYS.assignment(plain.of(x), x.value) for x in demo.answers]
        compared = [
            line
            for x in demo.answers
            for line in self._arrays.compared(sharded.of(x), plain.of(x), x, self._is_unreduced(x))
        ]
        expected = [*origin_of_answer(self._form, demo), *expected]
        run = [*expected * bool(actual), *self._watchdog, *actual]
        return sides.functions * bool(actual), paragraphs(self._inputs(), run, compared)

    def _is_unreduced(self, answer: Answer) -> bool:
        if answer.role == "result":
            return self._steps.is_unreduced(self._graph.outputs[answer.number])
        return any(x.type.known_layout.partial_axes() for x in self._demo.fed)

    def _inputs(self) -> Lines:
        demo, names = self._demo, self._names
        pairs = list(map(self._arrays.inputs, names.fed, demo.values, demo.fed))
        lines = [line for side in (0, 1) for pair in pairs for line in pair[side]]
        for name, fed in zip(names.fed, demo.fed, strict=True):
            if self._form.reference == "f32" and is_half(fed.type):
                lines.append(f"{name} = {name}.astype(jnp.float32)")
        for name, value in self._steps.late.items():
            lines.append(f"{name} = {value if self._frame.jits else f'jnp.asarray({value})'}")
        for seed, (number, step) in enumerate(x for x in self._numbered if x[0] in names.given):
            name, draw = names.plain[number], f"draw{seed + 1 if seed else ''}"
            lines += self._draw_function(draw, step)
            made = f"{distributed(name)} = {self._jitted(draw, step.type)}(jax.random.key({seed}))"
            lines += self._frame.within(
                step.type.mesh, [made, f"{name} = np.array({self._whole(distributed(name), step)})"]
            )
            lines.append(f"{name} = jnp.array({name})")
        return lines

    def _body(self, names: Names, sharded: bool) -> Lines:
        graph, steps = self._graph, [each for each in self._numbered if each[0] not in names.given]
        if not graph.grad:
            return self._steps.lines(steps, names.values, names.results, sharded)
        # Inside of the function that is differentiated, the results have their plain names.
        inner = names.values | {n: names.plain[n] for n in names.results}
        lines = self._steps.lines(steps, inner, names.results, sharded)
        (*others, last), leaves = names.results, [names.values[n] for n in graph.differentiated]
        given = ", ".join(leaves)
        if len(lines) == 1 and not others:
            forward, lines = f"lambda {given}: {lines[0].removeprefix(f'{inner[last]} = ')}", []
        else:
            forward = "sharded_forward" if names.side == ACTUAL else "forward"
            returned = (
                f"return {inner[last]}"
                + f", [{', '.join(inner[n] for n in others)}]" * bool(others)
            )
            lines = function(forward, leaves, [*lines, returned])
        rest = f", [{', '.join(names.values[n] for n in others)}]" * bool(others)
        has_others = ", has_aux=True" * bool(others)
        lines.append(
            f"{names.values[last]}, pullback{rest} = jax.vjp({forward}, {given}{has_others})"
        )
        if sharded and self._frame.meshes.explicit:
            lines += self._steps.as_cotangent(names.cotangent, names.values[last])
        return [*lines, f"{targets(names.gradients)} = pullback({names.cotangent})"]

    def _jit_options(self) -> str:
        graph = self._graph
        asked = [graph.values[n].type for n in self._names.results]
        return self._options([*asked, *map(graph.gradient_type, graph.differentiated)])

    def _options(self, asked: list[TensorType]) -> str:
        options = "" if hasattr(jax, "set_mesh") else ", keep_unused=True"
        if self._frame.meshes.explicit or not any(x.layout for x in asked):
            return options
        shardings = [sharding(self._frame, x) if x.layout else "None" for x in asked]
        return f"{options}, out_shardings=({', '.join(shardings)})"

    def _draw_function(self, name: str, step: Step) -> Lines:
        return function(name, ["key"], [*self._steps.drawing("x", step, "key"), "return x"])

    def _jitted(self, name: str, made: TensorType) -> str:
        return f"jax.jit({name}{self._options([made])})" if self._frame.jits else name

    def _whole(self, x: str, step: Step) -> str:
        return f"jax.reshard({x}, P())" if step.type.known_layout.partial_axes() else x

    def _draws(self) -> tuple[Lines, Lines]:
        step, verdict = self._graph.sources[0], self._demo.verdict
        functions = {"draw": step}
        functions |= (
            {"draw_replicated": step.replicated()} if verdict.symptom == "layout invariance" else {}
        )

        def drawn(seed: int | str | None, replicated: bool) -> str:
            name = "draw_replicated" if replicated else "draw"
            key = f"jax.random.key({seed or 0})"
            key = f"jax.random.split({key})[1]" if seed is None else key
            made = f"{self._jitted(name, functions[name].type)}({key})"
            return f"np.array({self._whole(made, functions[name])})"

        checks = self._frame.within(step.type.mesh, property_checks(step, verdict, RULE, drawn))
        return paragraphs(*map(self._draw_function, functions, functions.values())), [
            *self._watchdog,
            *checks,
        ]
