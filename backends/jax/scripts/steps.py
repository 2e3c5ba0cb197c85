"""A graph's steps as lines of JAX. Each is traced alone, so nothing is compiled or aborts."""

import enum
import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import cache, partial
from typing import Any

import jax
import jax.extend
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from sbpcheck.backends.jax import ambiguity, calls, checkpoints, placing
from sbpcheck.backends.jax.scripts.arrays import ARRAYS, sharding, spec_source
from sbpcheck.backends.jax.scripts.frame import Frame
from sbpcheck.backends.jax.steps import check_supported, late_names
from sbpcheck.backends.protocol import UnsupportedError
from sbpcheck.backends.scripts.sides import call_of
from sbpcheck.backends.scripts.source import Lines, block, function
from sbpcheck.backends.scripts.transcription import Dialect, Term, Transcript
from sbpcheck.oracle.programs.graph import Graph, Step
from sbpcheck.oracle.tensors.layout import Layout
from sbpcheck.oracle.tensors.mesh import Mesh
from sbpcheck.oracle.tensors.tensor import TensorType

STAGE = '''\
def stage(mesh, step, *operands):
    """Has `mesh` set in both passes of a step, as it cannot be set inside of `jax.vjp`."""

    def within(call, *given):
        with jax.set_mesh(mesh):
            return call(*given)

    staged = jax.custom_vjp(lambda *x: within(step, *x))
    staged.defvjp(lambda *x: within(jax.vjp, step, *x), within)
    return staged(*operands)'''

# Of the ops whose last call does not say what they are.
_TITLES = {
    "attention": "jax.nn.dot_product_attention",
    "batch_norm": "a batch norm with jax.nn.standardize",
    "checkpoint": "an Orbax checkpoint",
    "cross_entropy": "a cross-entropy loss",
    "embedding": "an embedding lookup",
    "layer_norm": "a layer norm with jax.nn.standardize",
    "mse": "a squared-error loss",
    "nll": "an NLL loss",
    "randint": "jax.random.randint",
}


def public_name(value: object) -> str | None:
    """Of one of JAX's modules, functions or primitives."""
    return _public_names().get(id(value))


@cache
def _public_names() -> dict[int, str]:
    modules = {"lax.linalg": jax.lax.linalg, "jax": jax, "jnp": jax.numpy, "lax": jax.lax}
    kinds = (jax.extend.core.Primitive, jax.stages.Wrapped)
    inside = {
        id(x): f"{text}.{name}"
        for text, module in modules.items()
        for name, x in vars(module).items()
        if inspect.isroutine(x) or isinstance(x, kinds)
    }
    return inside | {id(module): text for text, module in modules.items()}


def transcript_for(frame: Frame) -> Transcript:
    def literal(value: Any) -> str | None:
        kind = type(value).__name__
        if isinstance(value, NamedSharding):
            name = next(n for x, n in frame.names.items() if frame.meshes.native(x) == value.mesh)
            return f"NamedSharding({name}, {spec_source(value.spec)})"
        if isinstance(value, PartitionSpec):
            return spec_source(value)
        if isinstance(value, np.dtype | type):
            return ARRAYS.dtype(np.dtype(value)).replace("jnp.bool", "bool")
        if getattr(jax.lax, kind, None) is type(value):
            return f"lax.{kind}.{value.name}" if isinstance(value, enum.Enum) else f"lax.{value!r}"
        return repr(value.item()) if isinstance(value, np.generic) else public_name(value)

    return Transcript(
        Dialect(
            "jax",
            {"jax.numpy": "jnp", "jax.lax": "lax"},
            is_tensor=lambda value: isinstance(value, jax.Array),
            literal=literal,
            is_handle=lambda value: (
                type(value).__name__.startswith("_IndexUpdate")
                or isinstance(value, jax.extend.core.Primitive)
            ),
        )
    )


class Steps:
    def __init__(self, graph: Graph, frame: Frame, differentiates: bool) -> None:
        self._graph, self._frame, self._meshes = graph, frame, frame.meshes
        self._differentiates, self._transcript = differentiates, transcript_for(frame)
        self._calls = self._transcript.load(calls, [ambiguity]).CALLS
        self._placing = self._transcript.load(placing)
        self._types: dict[int, Any] = {}  # of the latest lines' values
        self._sharded = False
        # By variable, the arguments that are no constants of compiled code.
        self.late = {
            self._late_name(number, key): step.keywords[key]
            for number, step in enumerate(graph.values)
            if isinstance(step, Step)
            for key in late_names(step.keywords)
        }
        self.needs_stages = False

    def lines(
        self,
        steps: Sequence[tuple[int, Step]],
        variables: Mapping[int, str],
        kept: Sequence[int],
        sharded: bool,
    ) -> Lines:
        """On plain arrays a move changes nothing, and gets a line only if its value is `kept`."""
        names, lines, self._sharded = dict(variables), list[str](), sharded
        self._types = dict(enumerate(map(self._abstract, self._graph.types)))
        for number, step in steps:
            name, operands = names[number], [names[n] for n in step.operands]
            check_supported(step.op, step.keywords, self._frame.jits)
            if sharded or step.op not in ("cast", "checkpoint"):
                lines += self._on_its_mesh(
                    name, step, operands, self._step(number, name, step, operands)
                )
            elif number in kept:
                lines.append(f"{name} = {operands[0]}")
            else:
                names[number] = operands[0]
        return lines

    def is_unreduced(self, number: int) -> bool:
        """In the latest lines."""
        return bool(getattr(getattr(self._types[number].sharding, "spec", None), "unreduced", ()))

    def as_cotangent(self, cotangent: str, result: str) -> Lines:
        """After the sharded lines."""
        made = self._graph.fed_types[-1]
        types = [self._abstract(made), self._types[len(self._graph.values) - 1]]
        lines, _ = self._traced(
            cotangent, self._placing.as_cotangent, [cotangent, result], types, made.mesh
        )
        return [line for line in lines if line != f"{cotangent} = {cotangent}"]

    def drawing(self, name: str, step: Step, key: str) -> Lines:
        self._sharded = True
        call = partial(
            self._placing.randint, self._meshes, jitted=self._frame.jits, **step.keywords
        )
        types = [jax.random.key(0)]
        return self._traced(name, lambda key: call(key=key), [key], types, step.type.mesh)[0]

    def title(self, number: int, step: Step) -> str:
        """What users call it."""
        if step.op in _TITLES:
            return _TITLES[step.op]
        if step.op == "conv2d":
            return "lax.conv_general_dilated" + " with a bias" * (len(step.operands) > 2)
        self._sharded = step.op == "cast"
        self._types = dict(enumerate(map(self._abstract, self._graph.types)))
        lines = self._step(number, "y", step, ["Array"] * len(step.operands))
        called = call_of(lines[-1]) if len(lines) == 1 or step.op == "cast" else ""
        if step.op == "cast":
            spec = self._meshes.sharding(step.type.mesh, step.type.known_layout).spec
            return (
                f"{called} to {spec_source(spec)}{' on another mesh' * ('mesh' in step.keywords)}"
            )
        if ".at[" in called:
            return f"x.at[...].{called.rpartition('.')[2]}"
        return called if called and "(" not in called else step.op

    def _late_name(self, number: int, key: str) -> str:
        earlier = self._graph.values[:number]
        count = sum(isinstance(x, Step) and key in late_names(x.keywords) for x in earlier)
        return f"{key}{count + 1 if count else ''}"

    def _abstract(self, x: TensorType) -> Any:
        layout = x.layout or Layout.broadcast(x.mesh)
        where = self._meshes.sharding(x.mesh, layout) if self._sharded else None
        return jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=where)  # type: ignore[no-untyped-call, unused-ignore]

    def _step(self, number: int, name: str, step: Step, operands: Sequence[str]) -> Lines:
        if step.op == "checkpoint":
            return self._checkpoint(name, operands[0], step.type)
        given, mesh, lines = step.keywords, self._mesh_of(step), []
        types = [self._types[n] for n in step.operands]
        cast = partial(self._placing.cast, self._meshes, mesh, jitted=self._frame.jits)
        if gradto := given.pop("gradto", None):
            (back,), _ = self._traced("g", partial(cast, to=gradto), ["g"], types, mesh)
            identity = f"jax.custom_gradient(lambda x: (x, lambda g: {back.removeprefix('g = ')}))"
            lines, operands = [f"{name} = {identity}({operands[0]})"], [name]
        late = {key: given.pop(key) for key in late_names(given)}
        given.pop("traced", None)
        if not (op := cast if step.op == "cast" else self._calls.get(step.op)):
            raise UnsupportedError(f"the adapter has no {step.op}")

        def call(*terms: Term) -> Any:
            named = dict(zip(late, terms[len(operands) :], strict=True))
            return op(*terms[: len(operands)], **given, **named)

        names = [*operands, *(self._late_name(number, key) for key in late)]
        types += late.values()
        made, found = self._traced(name, call, names, types, mesh, is_op=step.op != "cast")
        if found is not None and self._meshes.explicit and not step.type.layout:
            self._types[number] = found
        return lines + made

    def _mesh_of(self, step: Step) -> Mesh:
        return (self._graph.operand_types(step) or [step.type])[0].mesh

    def _on_its_mesh(self, name: str, step: Step, operands: Sequence[str], lines: Lines) -> Lines:
        """A program of one mesh has that set as a whole."""
        if not self._sharded or len(self._frame.names) == 1 or "mesh" in step.keywords:
            return lines
        if not self._differentiates:
            return self._frame.within(self._mesh_of(step), lines)
        if not self._meshes.explicit:
            return lines
        self.needs_stages, varying = True, self._graph.ancestors(varying=True)
        leaves = list(
            dict.fromkeys(x for n, x in zip(step.operands, operands, strict=True) if n in varying)
        )
        given = ", ".join(leaves)
        if len(lines) == 1:
            callee, lines = f"lambda {given}: {lines[0].removeprefix(f'{name} = ')}", []
        else:
            callee, lines = f"{name}_of", function(f"{name}_of", leaves, [*lines, f"return {name}"])
        return [
            *lines,
            f"{name} = stage({self._frame.names[self._mesh_of(step)]}, {callee}, {given})",
        ]

    def _checkpoint(self, name: str, x: str, target: TensorType) -> Lines:
        """As `checkpoints.save_and_restore`."""
        if self._frame.jits or self._differentiates:
            raise UnsupportedError(checkpoints.NOT_TRACED)
        where = sharding(self._frame, target)
        lines = [
            "checkpointer = ocp.Checkpointer(ocp.StandardCheckpointHandler())",
            f'checkpointer.save(f"{{folder}}/x", {{"x": {x}}})',
            f"target = jax.ShapeDtypeStruct({x}.shape, {x}.dtype, sharding={where})",
            f'{name} = checkpointer.restore(f"{{folder}}/x", {{"x": target}})["x"]',
        ]
        return block("with tempfile.TemporaryDirectory() as folder", lines)

    def _traced(
        self,
        name: str,
        call: Callable[..., Any],
        names: Sequence[str],
        types: Sequence[Any],
        mesh: Mesh,
        is_op: bool = False,
    ) -> tuple[Lines, Any]:
        """The lines of a call, and the type of its result unless it raises.

        An op, unlike a move, makes the same calls on one device.
        """
        results: list[Term] = []

        def run(*tracers: Any) -> Any:
            results.append(call(*map(self._transcript.term, tracers, names)))
            return results[0].value

        try:
            with self._meshes.entered(mesh) if self._sharded else nullcontext():
                found = jax.eval_shape(run, *types)
        except UnsupportedError:
            raise
        except Exception:  # The script will raise there too.
            found = None
            if is_op and self._sharded:
                self._transcript.finish(lambda: jax.eval_shape(run, *map(_unsharded, types)))
        return self._transcript.lines(name, results[0] if results else None), found


def _unsharded(x: Any) -> Any:
    is_array = isinstance(x, jax.ShapeDtypeStruct)
    return jax.ShapeDtypeStruct(x.shape, x.dtype) if is_array else x  # type: ignore[no-untyped-call, unused-ignore]
