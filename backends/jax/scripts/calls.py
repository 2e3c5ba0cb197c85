"""One of JAX's test harnesses as a script of JAX alone."""

import types
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import jax

from sbpcheck.backends.checking import Call
from sbpcheck.backends.jax.binding import is_key
from sbpcheck.backends.jax.differentiation import is_inexact
from sbpcheck.backends.jax.one_device import with_x64
from sbpcheck.backends.jax.scripts.arrays import ARRAYS, ShardedArrays, helpers_of, operand
from sbpcheck.backends.jax.scripts.frame import Frame, mesh_words, setting
from sbpcheck.backends.jax.scripts.steps import public_name, transcript_for
from sbpcheck.backends.scripts.forms import forms, watchdog
from sbpcheck.backends.scripts.names import describe, distinct, distributed
from sbpcheck.backends.scripts.protocol import Script
from sbpcheck.backends.scripts.samples import arguments_of, tensor_names
from sbpcheck.backends.scripts.sides import call_of, in_its_pass
from sbpcheck.backends.scripts.source import Lines, function, paragraphs, text
from sbpcheck.backends.scripts.transcription import Term
from sbpcheck.oracle.demos.answers import Answer
from sbpcheck.oracle.demos.descriptions import CallDemo

_HARNESSES = [
    "# Their import starts JAX's client, so it must come after the devices are set.",
    'harnesses = importlib.import_module("jax._src.internal_test_util.test_harnesses")',
]
# With Explicit axes, the result's type fixes its cotangent's.
_LIKE = """\
def like(cotangent, y):
    sharding = jax.typeof(y).sharding
    if not sharding.mesh.explicit_axes:
        return cotangent
    spec = sharding.spec.update(unreduced=sharding.spec.reduced, reduced=sharding.spec.unreduced)
    return jax.reshard(cotangent, sharding.update(spec=spec))"""


def call_scripts(call: Call, demo: CallDemo, frame: Frame, timeout: float) -> Iterator[Script]:
    """The calls that the harness makes come first. They may not be all that it does."""
    names, harness = tensor_names(call.signature), call.reference.__self__  # type: ignore[attr-defined]
    with with_x64(False):
        results = jax.eval_shape(lambda *x: call.arguments.apply(call.reference, x), *demo.values)
        own = _transcribed(call, harness, frame, names, demo)
    lookup = [
        *_HARNESSES,
        f"name = ({text(harness.fullname)})",
        "harness = next(each for each in harnesses.all_harnesses if each.fullname == name)",
    ]
    by_harness = [f"y = harness.dyn_fun({', '.join(arguments_of(call, names))})"]
    writer, mesh = _Writer(demo, frame, names, results, timeout), demo.fed[0].type.mesh
    usable = [form for form in forms([x.type for x in demo.fed]) if form.reference == "same"]
    for body, form in product(filter(None, [own, by_harness]), usable):
        title = (call_of(own[0]) if len(own) == 1 else "") or f"the primitive {harness.group_name}"
        yield Script(
            writer.code(
                lookup * (body is by_harness), body, ShardedArrays(frame, form, demo.verdict)
            ),
            in_its_pass(title.removesuffix(".bind"), demo.verdict, bool(demo.wanted)),
            [operand(name, x.type) for name, x in zip(names, demo.fed, strict=True)],
            mesh_words(mesh),
            setting(mesh.size),
            frame.mode,
            describe(demo.answers[0], names) if demo.verdict.subject else "",
            ["jax", "jaxlib"],
        )


def _transcribed(call: Call, harness: Any, frame: Frame, names: list[str], demo: CallDemo) -> Lines:
    """What its function calls of JAX's public modules; or nothing, if it does more than that."""
    transcript, lines = transcript_for(frame), list[str]()

    def term(value: Any) -> Any:
        """The harnesses' own functions are made anew, with terms for what they refer to."""
        owner = getattr(value, "__self__", value)  # of a primitive's `bind`
        if name := public_name(owner):
            return transcript.term(value, name + ".bind" * (owner is not value))
        if isinstance(value, partial):
            return partial(term(value.func), *value.args, **value.keywords)
        if (
            not isinstance(value, types.FunctionType)
            or value.__module__ != type(harness).__module__
        ):
            return value
        code, known = value.__code__, value.__globals__
        cells = tuple(types.CellType(term(x.cell_contents)) for x in value.__closure__ or ())
        terms = {name: term(known[name]) for name in code.co_names if name in known}
        return types.FunctionType(code, known | terms, None, value.__defaults__, cells)

    def run(*tracers: Any) -> None:
        terms = map(transcript.term, tracers, names)
        given = call.arguments.apply(lambda *x: harness._args_from_dynargs(x), terms)
        if isinstance(made := term(harness.fun)(*given), Term):
            lines.extend(transcript.lines("y", made))

    with suppress(Exception):
        jax.eval_shape(run, *demo.values)
    return lines


@dataclass(frozen=True)
class _Writer:
    demo: CallDemo
    frame: Frame
    names: list[str]
    results: Any  # their types, as the call returns them
    timeout: float

    def code(self, lookup: Lines, body: Lines, arrays: ShardedArrays) -> str:
        demo, names, mesh = self.demo, self.names, self.demo.fed[0].type.mesh
        pairs = list(map(arrays.inputs, names, demo.values, demo.fed))
        cotangents = distinct(["cotangent"] * len(demo.cotangents))
        inputs = [line for pair in pairs for line in pair[0]]
        inputs += [*map(ARRAYS.assignment, cotangents, demo.cotangents)]
        inputs += [line for pair in pairs for line in pair[1]]
        callee = "with_gradients" if demo.wanted else "f"
        sharded = f"jax.jit({callee})" if self.frame.jits else callee

        def called(side: str, callee: str, tensors: list[str]) -> str:
            made = [side, *(self._gradient(side, n) for n in demo.wanted)]
            return f"{', '.join(made)} = {callee}({', '.join([*tensors, *cotangents])})"

        run = [
            called("expected", f"jax.jit({callee})", names),
            *watchdog(demo.verdict, self.timeout),
            *self.frame.within(mesh, [called("actual", sharded, list(map(distributed, names)))]),
        ]
        compared = [line for answer in demo.answers for line in self._compared(answer, arrays)]
        definitions = paragraphs(
            helpers_of(inputs),
            lookup,
            function("f", names, [*body, "return y"]),
            self._backward(cotangents),
        )
        whole = paragraphs(inputs, run, compared)
        return self.frame.code(definitions, whole, demo.verdict, x64=False)

    def _leaves(self) -> list[tuple[str, Any]]:
        found, _ = jax.tree_util.tree_flatten_with_path(self.results)
        return [(jax.tree_util.keystr(path), x) for path, x in found]

    def _backward(self, cotangents: list[str]) -> Lines:
        if not (leaves := [self.names[n] for n in self.demo.wanted]):
            return []
        given, is_explicit = ", ".join(leaves), self.frame.meshes.explicit
        forward = "f" if leaves == self.names else f"lambda {given}: f({', '.join(self.names)})"
        paths = [path for path, x in self._leaves() if is_inexact(x)]
        if paths == [""]:
            lines, ends = [f"y, pullback = jax.vjp({forward}, {given})"], ["y"]
        else:
            picked = [
                f"y = f({', '.join(self.names)})",
                f"return [{', '.join(f'y{path}' for path in paths)}], y",
            ]
            lines = [
                *function("floats", leaves, picked),
                "",
                f"ends, pullback, y = jax.vjp(floats, {given}, has_aux=True)",
            ]
            ends = [f"ends[{n}]" for n in range(len(paths))]
        starts = [
            f"like({x}, {y})" if is_explicit else x for x, y in zip(cotangents, ends, strict=True)
        ]
        start = starts[0] if paths == [""] else f"[{', '.join(starts)}]"
        lines.append(f"return y, *pullback({start})")
        return paragraphs(
            [_LIKE] * is_explicit, function("with_gradients", [*self.names, *cotangents], lines)
        )

    def _gradient(self, side: str, position: int) -> str:
        return (
            f"{side}_{self.names[position]}_grad" if len(self.demo.wanted) > 1 else f"{side}_grad"
        )

    def _compared(self, answer: Answer, arrays: ShardedArrays) -> Lines:
        if answer.role == "argument":
            pair = [distributed(self.names[answer.number]), self.names[answer.number]]
        elif answer.role == "gradient":
            pair = [self._gradient(side, answer.number) for side in ("actual", "expected")]
        else:
            path, x = self._leaves()[answer.number]
            pair = [f"{side}{path}" for side in ("actual", "expected")]
            if is_key(x):
                got, right = (f"jax.random.key_data({each})" for each in pair)
                return [arrays.close(got, right, answer)]
        unreduced = any(x.type.known_layout.partial_axes() for x in self.demo.fed)
        picked = [f"got = {pair[0]}"] * (not pair[0].isidentifier())
        return picked + arrays.compared("got" if picked else pair[0], pair[1], answer, unreduced)
