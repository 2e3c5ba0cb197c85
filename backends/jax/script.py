"""A case as a script of JAX alone."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding

from sbpcheck.backends.jax import ambiguity, calls, checkpoints, placing
from sbpcheck.backends.jax.setups import setting
from sbpcheck.backends.jax.steps import check_supported, late_names
from sbpcheck.backends.jax.translation import HAS_EXPLICIT_AXES, Meshes
from sbpcheck.backends.protocol import UnsupportedError
from sbpcheck.backends.scripting import Script, indented, names_of
from sbpcheck.backends.transcription import Dialect, Term, Transcript, array_literal
from sbpcheck.oracle.programs.graph import Graph, Step
from sbpcheck.oracle.tensors.layout import Layout
from sbpcheck.oracle.tensors.mesh import Mesh
from sbpcheck.oracle.tensors.tensor import Sharded, TensorType

_IMPORTS = [
    "import jax, jax.numpy as jnp",
    "from jax.sharding import Mesh, NamedSharding, PartitionSpec as P",
]
_ORBAX_IMPORT = "import orbax.checkpoint as ocp"
_DEFINITIONS = [
    """\
def put(shape, dtype, sharding, shards): return jax.make_array_from_single_device_arrays(shape, sharding, [jax.device_put(np.array(x, dtype), d) for x, d in zip(shards, sharding.mesh.devices.flat)])""",
    """\
def read(x):
    form, spec = f"{x.dtype}{list(x.shape)} on {sorted(d.id for d in x.devices())}", getattr(x.sharding, "spec", None)
    dims = [list(np.ravel(axes or ())) for axes in getattr(spec, "partitions", spec) or ()]
    names = x.sharding.mesh.axis_names if spec is not None else ()
    strided = [axis for axes in dims for n, axis in enumerate(axes) if axis < max(axes[: n + 1])]
    order = [axis for axis in names if axis not in strided] + sorted(strided, reverse=True)
    if spec is None or any(axes != sorted(axes, key=order.index) for axes in dims):
        return form, 0, [], {0: np.asarray(x)}
    how = dict.fromkeys(getattr(spec, "unreduced", ()), "sum") | {axis: d for d, axes in enumerate(dims) for axis in axes}
    return form, x.sharding.mesh.device_ids.transpose([*map(names.index, order)]).tolist(), [how.get(axis, "copy") for axis in order], {s.device.id: np.asarray(s.data) for s in x.addressable_shards}""",
]
# As `stages.stage`.
_STAGE = """\
def stage(mesh, step, *operands):
    def within(call, *given):
        with jax.set_mesh(mesh):
            return call(*given)
    staged = jax.custom_vjp(lambda *x: within(step, *x))
    staged.defvjp(lambda *x: within(jax.vjp, step, *x), within)
    return staged(*operands)"""


def write(graph: Graph, fed: Sequence[Sharded], seed: int, meshes: Meshes, jits: bool) -> Script:
    return _Writer(graph, seed, meshes, jits).script(fed)


class _Writer:
    """Each op is traced alone, on its operands' types. Nothing is compiled, so nothing aborts."""

    def __init__(self, graph: Graph, seed: int, meshes: Meshes, jits: bool) -> None:
        self._graph, self._meshes, self._jits = graph, meshes, jits
        each = dict.fromkeys(value.type.mesh for value in graph.values)
        self._names = {mesh: f"mesh{n or ''}" for n, mesh in enumerate(each)}
        self._transcript = Transcript(
            Dialect(
                "jax",
                {"jax.numpy": "jnp"},
                is_tensor=lambda value: isinstance(value, jax.Array),
                literal=self._literal,
                is_handle=lambda value: type(value).__name__.startswith("_IndexUpdate"),
            )
        )
        self._calls = self._transcript.load(calls, [ambiguity]).CALLS
        self._placing = self._transcript.load(placing)
        self._types: dict[str, Any] = {}  # by variable
        self._late: dict[str, str] = {}  # by variable, the source of a run-time argument
        self._seed = seed  # for every draw, so that layouts can be compared

    def script(self, fed: Sequence[Sharded]) -> Script:
        graph, names = self._graph, names_of(self._graph)
        flags = f"--xla_force_host_platform_device_count={graph.world_size}"
        settings = (
            f'os.environ.update(JAX_PLATFORMS="cpu", JAX_ENABLE_X64="1", XLA_FLAGS="{flags}")'
        )
        body = [*map(self._mesh, self._names), *map(self._placed, names, fed)]
        if graph.setup:
            option, value = setting(graph.setup)
            body.insert(0, f'jax.config.update("{option}", {value})')
        steps = [
            line
            for number, step in enumerate(graph.values)
            for line in (self._step(f"x{number}", step) if isinstance(step, Step) else ())
        ]
        results = [f"x{n}" for n in graph.outputs]
        gradients = [f"grad_x{n}" for n in graph.differentiated]
        steps = self._with_backward(steps, results, gradients) if graph.grad else steps
        body += [f"{name} = {source}" for name, source in self._late.items()]
        if self._jits:
            given, made = ", ".join([*names, *self._late]), ", ".join(results + gradients)
            body += [f"def steps({given}):", *indented([*steps, f"return [{made}]"])]
            steps = [f"[{made}] = jax.jit(steps{self._jit_options()})({given})"]
        body += steps if len(self._names) > 1 else self._within(graph.mesh, steps)
        updates = self._updates()
        body += self._within(graph.mesh, [line for lines in updates.values() for line in lines])
        results += [*gradients, *updates]
        definitions = _DEFINITIONS + [_STAGE] * any(" = stage(" in line for line in body)
        orbax = [_ORBAX_IMPORT] * any(step.op == "checkpoint" for step in graph.steps)
        return Script([settings, *_IMPORTS, *orbax], definitions, body, results, processes=1)

    def _literal(self, value: Any) -> str | None:
        if isinstance(value, NamedSharding):
            name = next(
                n for mesh, n in self._names.items() if self._meshes.native(mesh) == value.mesh
            )
            return f"NamedSharding({name}, {self._literal(value.spec)})"
        if isinstance(value, jax.sharding.PartitionSpec):
            return repr(value).replace("PartitionSpec", "P")
        if isinstance(value, np.dtype | type):
            return f"jnp.{np.dtype(value).name.replace('bool', 'bool_')}"
        return None

    def _mesh(self, mesh: Mesh) -> str:
        native, ranks = self._meshes.native(mesh), np.reshape(mesh.ranks, mesh.shape).tolist()
        kind = f"jax.sharding.AxisType.{'Explicit' if self._meshes.explicit else 'Auto'}"
        kinds = f", axis_types=({kind},) * {mesh.ndim}" * HAS_EXPLICIT_AXES
        devices = f"np.array(jax.devices())[np.array({ranks})]"
        return f"{self._names[mesh]} = Mesh({devices}, {native.axis_names}{kinds})"

    def _within(self, mesh: Mesh, lines: list[str]) -> list[str]:
        name = self._names[mesh]
        head = f"with jax.set_mesh({name}):" if hasattr(jax, "set_mesh") else f"with {name}:"
        return [head, *indented(lines)] if lines else []

    def _abstract(self, x: TensorType) -> Any:
        sharding = self._meshes.sharding(x.mesh, x.layout or Layout.broadcast(x.mesh))
        return jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding)  # type: ignore[no-untyped-call, unused-ignore]

    def _placed(self, name: str, tensor: Sharded) -> str:
        spec = tensor.type
        self._types[name] = made = self._abstract(spec)
        shards = ", ".join(array_literal(tensor.shards[rank]) for rank in spec.mesh.ranks)
        given = ", ".join(map(self._transcript.literal, (spec.shape, spec.dtype, made.sharding)))
        return f"{name} = put({given}, [{shards}])"

    def _step(self, name: str, step: Step) -> list[str]:
        given, operands = step.keywords, [f"x{n}" for n in step.operands]
        check_supported(step.op, given, self._jits)
        mesh = (self._graph.operand_types(step) or [step.type])[0].mesh
        if step.op == "checkpoint":
            lines = self._checkpoint(name, step)
            return lines if len(self._names) == 1 or "mesh" in given else self._within(mesh, lines)
        lines = []
        if gradto := given.pop("gradto", None):
            back = partial(self._placing.cast, self._meshes, mesh, jitted=self._jits, to=gradto)
            self._types["g"] = self._types[f"{name}_in"] = self._types[operands[0]]
            (change,) = self._traced("g", back, ["g"], step.type, mesh)
            lines.append(
                f"{name}_in = jax.custom_gradient(lambda x: (x, lambda g: {change[4:]}))({operands[0]})"
            )
            operands = [f"{name}_in"]
        late = {key: given.pop(key) for key in late_names(given)}
        given.pop("traced", None)
        for key, value in late.items():
            self._types[f"{name}_{key}"] = value
            self._late[f"{name}_{key}"] = repr(value) if self._jits else f"jnp.asarray({value})"
        if step.op == "randint":
            late["key"] = self._types[f"{name}_key"] = jax.random.key(0)
            self._late[f"{name}_key"] = f"jax.random.split(jax.random.key({self._seed}))[1]"
        own: dict[str, Callable[..., Any]] = {
            "cast": partial(self._placing.cast, self._meshes, mesh, jitted=self._jits),
            "randint": partial(self._placing.randint, self._meshes, jitted=self._jits),
        }
        if not (op := own.get(step.op) or self._calls.get(step.op)):
            raise UnsupportedError(f"the adapter has no {step.op}")

        def call(*terms: Term) -> Any:
            named = dict(zip(late, terms[len(operands) :], strict=True))
            return op(*terms[: len(operands)], **given, **named)

        lines += self._traced(
            name, call, operands + [f"{name}_{key}" for key in late], step.type, mesh
        )
        if len(self._names) == 1 or "mesh" in given:
            return lines
        if not self._graph.grad:
            return self._within(mesh, lines)
        return self._stage(name, step, mesh, lines) if self._meshes.explicit else lines

    def _checkpoint(self, name: str, step: Step) -> list[str]:
        """As `checkpoints.save_and_restore`."""
        if self._jits or self._graph.grad:
            raise UnsupportedError(checkpoints.NOT_TRACED)
        self._types[name] = made = self._abstract(step.type)
        shape, dtype, sharding = map(
            self._transcript.literal, (made.shape, made.dtype, made.sharding)
        )
        target = f"jax.ShapeDtypeStruct({shape}, {dtype}, sharding={sharding})"
        folder = f'f"{{FOLDER.name}}/{name}"'
        return [
            "checkpointer = ocp.Checkpointer(ocp.StandardCheckpointHandler())",
            f'checkpointer.save({folder}, {{"x": x{step.operands[0]}}})',
            f'{name} = checkpointer.restore({folder}, {{"x": {target}}})["x"]',
        ]

    def _stage(self, name: str, step: Step, mesh: Mesh, lines: list[str]) -> list[str]:
        varying = self._graph.ancestors(varying=True)
        leaves = ", ".join(f"x{n}" for n in dict.fromkeys(step.operands) if n in varying)
        return [
            f"def step_{name}({leaves}):",
            *indented([*lines, f"return {name}"]),
            f"{name} = stage({self._names[mesh]}, step_{name}, {leaves})",
        ]

    def _traced(
        self, name: str, call: Callable[..., Any], names: list[str], made: TensorType, mesh: Mesh
    ) -> list[str]:
        results: list[Term] = []

        def run(*tracers: Any) -> Any:
            results.append(call(*map(self._transcript.term, tracers, names)))
            return results[0].value

        try:
            with self._meshes.entered(mesh):
                found = jax.eval_shape(run, *(self._types[each] for each in names))
        except UnsupportedError:
            raise
        except Exception:  # The script will raise there too.
            found = None
        chosen = found is not None and self._meshes.explicit and not made.layout
        self._types[name] = found if chosen else self._abstract(made)
        return self._transcript.lines(name, results[0] if results else None)

    def _with_backward(
        self, steps: list[str], results: list[str], gradients: list[str]
    ) -> list[str]:
        graph, (*others, last) = self._graph, results
        leaves, rest = ", ".join(f"x{n}" for n in graph.differentiated), f"[{', '.join(others)}]"
        lines = [f"def forward({leaves}):", *indented([*steps, f"return {last}, {rest}"])]
        lines.append(f"{last}, pull_back, {rest} = jax.vjp(forward, {leaves}, has_aux=True)")
        if len(steps) == 1:
            only = steps[0].removeprefix(f"{last} = ")
            lines = [f"{last}, pull_back = jax.vjp(lambda {leaves}: {only}, {leaves})"]
        if self._meshes.explicit:
            made = graph.fed_types[-1]
            names = ["cotangent", last]
            renamed = self._traced("cotangent", self._placing.as_cotangent, names, made, made.mesh)
            lines += [line for line in renamed if line != "cotangent = cotangent"]
        return [*lines, f"[{', '.join(gradients)}] = pull_back(cotangent)"]

    def _jit_options(self) -> str:
        graph, options = self._graph, "" if hasattr(jax, "set_mesh") else ", keep_unused=True"
        asked = [graph.values[n].type for n in graph.outputs]
        asked += map(graph.gradient_type, graph.differentiated)
        if self._meshes.explicit or not any(x.layout for x in asked):
            return options
        shardings = [x.layout and self._abstract(x).sharding for x in asked]
        return f"{options}, out_shardings={self._transcript.literal(shardings)}"

    def _updates(self) -> dict[str, list[str]]:
        """By the variable of each updated input, its lines."""
        graph, lines = self._graph, {}

        def update(x: Term, gradient: Term) -> Any:
            return graph.updates(
                [x], [gradient], lambda op, *x, **given: self._calls[op](*x, **given)
            )[0]

        for number in graph.differentiated if graph.sgd else ():
            x, spec = f"x{number}", graph.values[number].type
            self._types[f"grad_{x}"] = self._types[x]
            lines[f"new_{x}"] = self._traced(f"new_{x}", update, [x, f"grad_{x}"], spec, spec.mesh)
        return lines
