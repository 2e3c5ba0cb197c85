"""A case as a script of torch alone."""

import ast
import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from sbpcheck.backends.dtensor import calls, checkpoints, collectives, setups
from sbpcheck.backends.dtensor.compiling import COMPILERS
from sbpcheck.backends.dtensor.translation import (
    contiguous_strides,
    to_placements,
    to_torch,
    to_torch_dtype,
)
from sbpcheck.backends.protocol import UnsupportedError
from sbpcheck.backends.scripting import Script, indented, names_of
from sbpcheck.backends.transcription import Dialect, Term, Transcript, array_literal
from sbpcheck.oracle.programs.graph import Graph, Step
from sbpcheck.oracle.tensors.dtypes import Array
from sbpcheck.oracle.tensors.layout import Entry, Layout, Partial, Split, Strided
from sbpcheck.oracle.tensors.mesh import Mesh
from sbpcheck.oracle.tensors.tensor import Shape, Sharded, TensorType

_TORCH = Dialect(
    "torch",
    {"torch.nn.functional": "F"},
    is_tensor=lambda value: isinstance(value, torch.Tensor),
    literal=lambda value: '"cpu"' if isinstance(value, torch.device) else None,
)
_IMPORTS = [
    "import torch, torch.distributed as dist, torch.nn.functional as F",
    "from torch.distributed.tensor import DeviceMesh, DTensor, Partial, Replicate, Shard",
]
_READ = """\
def read(x):
    names = {"R": "copy", "P(avg)": "mean"} | {f"P({op})": op for op in ("sum", "max", "min")} | {f"S({d})": d for d in range(8)}
    mesh, layout = x.device_mesh.mesh, [names.get(str(p)) for p in x.placements]
    plain = None not in layout and not (x.dtype == torch.bool and "sum" in layout)
    local = (x.to_local() if plain else x.full_tensor()).detach().clone()
    shards = {dist.get_rank() if plain else 0: (local.float() if x.dtype == torch.bfloat16 else local).numpy()}
    return f"{str(x.dtype)[6:]}{list(x.shape)} on {sorted(mesh.flatten().tolist())}", mesh.tolist() if plain else 0, layout if plain else [], shards"""
# A strided shard that nests within the later axes is a plain one, with the mesh's axes reordered.
_READ_STRIDED = """\
    later = lambda axis, dim: [x.device_mesh.size(n) for n, p in enumerate(x.placements) if n > axis and getattr(p, "dim", None) == dim]
    strided = [n for n, p in enumerate(x.placements) if isinstance(p, _StridedShard) and later(n, p.dim) and p.split_factor == np.prod(later(n, p.dim))]
    order = [n for n in range(mesh.ndim) if n not in strided] + strided[::-1]
    mesh, layout = mesh.permute(order), [x.placements[n].dim if n in strided else layout[n] for n in order]
"""
_STRIDED_IMPORT = "from torch.distributed.tensor.placement_types import _StridedShard"
_CHECKPOINT_IMPORT = "import torch.distributed.checkpoint as dcp"
_PLANNER = "dist.tensor._redistribute.use_min_cost_redistribution_plan()"
_MEMORY = {
    "strided": "torch.stack([{0}] * 2, -1)[..., 1]",
    "transposed": "{0}.permute({1}).contiguous().permute({1})",
}


def write(
    graph: Graph, values: Sequence[Array], fed: Sequence[Sharded], seed: int, mode: str
) -> Script:
    return _Writer(graph, seed, COMPILERS.get(mode)).script(values, fed)


class _Writer:
    """The ops run on plain tensors of the global values, which is all that steers them."""

    def __init__(self, graph: Graph, seed: int, compiler: str | None) -> None:
        self._graph, self._seed, self._compiler = graph, seed, compiler
        each = dict.fromkeys(value.type.mesh for value in graph.values)
        self._meshes = {mesh: f"mesh{n or ''}" for n, mesh in enumerate(each)}  # their variables
        self._transcript = Transcript(_TORCH)
        self._calls = self._transcript.load(calls).CALLS
        self._imports, self._definitions = list(_IMPORTS), [_READ]
        self._before: list[str] = []  # what stays outside a compiled graph
        self._splits: list[str] = []  # for each loss, the source of whether its classes are split

    def script(self, values: Sequence[Array], fed: Sequence[Sharded]) -> Script:
        graph, names = self._graph, names_of(self._graph)
        body = [
            'os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"',
            f'dist.init_process_group("gloo", f"file://{{FOLDER.name}}/store", rank=rank, world_size={graph.world_size})',
            *(line for mesh in self._meshes for line in self._mesh(mesh)),
        ]
        for name, tensor in zip(names, fed, strict=True):
            leaf = name in (f"x{n}" for n in graph.differentiated)
            body.append(f"{name} = {self._placed(tensor)}{'.requires_grad_()' * leaf}")
        terms = {
            n: self._transcript.term(to_torch(value.copy()), f"x{n}")
            for n, value in zip(graph.inputs, values, strict=False)
        }
        steps = [line for n, step in enumerate(graph.values) for line in self._step(n, step, terms)]
        outputs = [f"x{n}" for n in graph.outputs]
        if self._compiler:
            given, made = ", ".join(names[: len(graph.inputs)]), ", ".join(outputs)
            call = f'{made} = torch.compile(steps, backend="{self._compiler}", fullgraph=True)({given})'
            steps = [f"def steps({given}):", *indented([*steps, f"return {made}"])]
            steps += self._in_parallel([call], self._splits)
        backward, gradients = self._backward(terms) if graph.grad else ([], [])
        work = [*self._before, *steps, *backward]
        body += [f"with {_PLANNER}:", *indented(work)] if graph.setup == "planner" else work
        return Script(self._imports, self._definitions, body, outputs + gradients, graph.world_size)

    def _mesh(self, mesh: Mesh) -> list[str]:
        """The lines of `setups.device_mesh`."""
        name, setup = self._meshes[mesh], self._graph.setup
        setups.settings(setup)  # It raises if this version of torch lacks the setup.
        ranks, names = np.reshape(mesh.ranks, mesh.shape).tolist(), setups.axis_names(mesh, setup)
        if setup == "sliced":
            return [
                f'{name} = DeviceMesh("cpu", [{ranks}], mesh_dim_names={("outer", *names)})[{names}]'
            ]
        named = f", mesh_dim_names={names}" * bool(setup)
        flatten = [f'{name}._flatten("flat")'] * (setup == "flattened")
        return [f'{name} = DeviceMesh("cpu", {ranks}{named})', *flatten]

    def _placements(self, tensor: TensorType) -> str:
        layout = tensor.known_layout
        if layout.is_strided() and _STRIDED_IMPORT not in self._imports:
            self._imports.append(_STRIDED_IMPORT)
            self._definitions[0] = _READ.replace("    plain =", f"{_READ_STRIDED}    plain =")
        placements = to_placements(layout, tensor.mesh, tensor.shape)
        return f"[{', '.join(map(_placement, layout, placements))}]"

    def _placed(self, tensor: Sharded) -> str:
        spec, world = tensor.type, range(self._graph.world_size)
        nothing = "[]" if spec.ndim else "0"  # as `off_mesh_shape`
        shards = [array_literal(tensor.shards[r]) if r in tensor.shards else nothing for r in world]
        local = f"torch.tensor([{', '.join(shards)}][rank], dtype={to_torch_dtype(spec.dtype)})"
        if tensor.strides:
            local = _MEMORY["strided" if min(tensor.strides) > 1 else "transposed"].format(
                local, f"tuple(range({self._ndim(spec)}))[::-1]"
            )
        return self._from_local(local, spec, tensor.strides or contiguous_strides(spec.shape))

    def _from_local(self, local: str, spec: TensorType, strides: Shape) -> str:
        where = f"{self._meshes[spec.mesh]}, {self._placements(spec)}"
        return f"DTensor.from_local({local}, {where}, shape={spec.shape}, stride={strides})"

    def _ndim(self, spec: TensorType) -> str:
        """A rank off the mesh gives an empty vector, unless the tensor is 0-d."""
        everyone = spec.mesh.size == self._graph.world_size or not spec.ndim
        return str(spec.ndim) if everyone else f"({spec.ndim} if rank in {spec.mesh.ranks} else 1)"

    def _step(self, number: int, step: object, terms: dict[int, Term]) -> list[str]:
        if not isinstance(step, Step):
            return []
        name, operands = f"x{number}", [terms[n] for n in step.operands]
        zeros = torch.zeros(step.type.shape, dtype=to_torch_dtype(step.type.dtype))
        terms[number] = self._transcript.term(zeros, name)
        if step.op in self._calls:
            lines = self._transcribed(name, step.op, operands, step.keywords)
            return self._loss(step, lines) if step.op in calls.LOSSES else lines
        if step.op == "cast":
            return list(self._cast(name, operands[0].text, step))
        if step.op == "checkpoint":
            return self._checkpoint(name, operands[0].text, step.type)
        if step.op == "randint":
            return self._randint(name, **step.keywords)
        if step.op in collectives.COLLECTIVES and not self._compiler:
            return list(self._collective(name, step.op, operands[0].text, **step.keywords))
        raise UnsupportedError(f"the adapter has no {step.op} in this mode")

    def _cast(self, name: str, x: str, step: Step) -> Iterator[str]:
        if "mesh" in step.keywords:
            raise UnsupportedError("DTensor redistributes within one DeviceMesh")

        def call(tensor: str, layout: Layout) -> str:
            where = self._placements(step.type.laid_out(layout))
            waiting = ", async_op=True" * (self._graph.setup == "async")
            return f"{tensor}.redistribute(placements={where}{waiting})"

        yield f"{name} = {call(x, step.keywords['to'])}"
        if gradto := step.keywords.get("gradto"):
            forced = f"lambda flowing, _: ({call('flowing[0]', gradto)},)"
            yield f"{name}.grad_fn and {name}.grad_fn.register_hook({forced})"

    def _checkpoint(self, name: str, x: str, target: TensorType) -> list[str]:
        if self._compiler:
            raise UnsupportedError(checkpoints.EAGER_ONLY)
        if _CHECKPOINT_IMPORT not in self._imports:
            self._imports.append(_CHECKPOINT_IMPORT)
        shapes = [checkpoints.local_shape(target, rank) for rank in range(self._graph.world_size)]
        stale = (
            f"torch.full({shapes}[rank], {checkpoints.STALE}, dtype={to_torch_dtype(target.dtype)})"
        )
        folder = f'checkpoint_id=f"{{FOLDER.name}}/{name}"'
        return [
            f"{name} = {self._from_local(stale, target, contiguous_strides(target.shape))}",
            f'dcp.save({{"x": {x}}}, {folder})',
            f'dcp.load({{"x": {name}}}, {folder})',
        ]

    def _transcribed(self, name: str, op: str, operands: Sequence[Term], given: Any) -> list[str]:
        try:
            result = self._calls[op](*operands, **given)
        except (IndexError, RuntimeError):  # One device refuses it, or lacks a kernel.
            result = None
        return self._transcript.lines(name, result)

    def _loss(self, step: Step, lines: list[str]) -> list[str]:
        x = self._graph.values[step.operands[0]].type
        classes = calls.classes_of(x.ndim, step.keywords)
        known = x.layout and (step.operands[0] in self._graph.inputs or not self._compiler)
        if known or self._compiler:
            self._splits += ["True"] * bool(known and Split(classes) in x.known_layout)
            wanted = known and Split(classes) in x.known_layout and not self._compiler
            return self._in_parallel(lines, ["True"] if wanted else [])
        self._splits.append(split := f"split{step.operands[0]}")
        test = f"{split} = any(p.is_shard({classes}) for p in x{step.operands[0]}.placements)"
        return [test, *self._in_parallel(lines, [split])]

    def _in_parallel(self, lines: list[str], splits: Sequence[str]) -> list[str]:
        if not splits:
            return lines
        context = "torch.distributed.tensor.parallel.loss_parallel()"
        self._imports[0] = f"{_IMPORTS[0]}, torch.distributed.tensor.parallel, contextlib"
        if "True" not in splits:
            context += f" if {' or '.join(splits)} else contextlib.nullcontext()"
        return [f"with {context}:", *indented(lines)]

    def _randint(
        self, name: str, low: int, high: int, out: TensorType, generator: int = 0
    ) -> list[str]:
        if out.known_layout.partial_axes() or out.mesh != self._graph.mesh:
            raise UnsupportedError("DTensor's *_like factories turn Partial into Replicate")
        where = f"device_mesh=mesh, placements={self._placements(out)}"
        like = f"dist.tensor.empty({out.shape}, dtype={to_torch_dtype(out.dtype)}, {where})"
        self._before += [] if self._before else [f"generator = torch.manual_seed({self._seed})"]
        self._before.append(f"like_{name} = {like}")
        source = ", generator=generator" * generator
        return [f"{name} = torch.randint_like(like_{name}, {low}, {high}{source})"]

    def _collective(self, name: str, op: str, x: str, groups: Any, **given: Any) -> Iterator[str]:
        if op == "new_group":
            if "called" in given:
                raise UnsupportedError("torch.distributed names its groups itself")
            for members in groups:
                ranks = members[0] if "bare" in given else list(members)
                yield f"dist.new_group({ranks}, backend={given.get('via')!r})"
            yield f"{name} = {x}"
            return
        for source in map(_source_of, (collectives.copy_of, getattr(collectives, op))):
            if source not in self._definitions:
                self._definitions.append(source)
        named = "".join(f", {key}={value!r}" for key, value in given.items())
        yield f"local = copy_of({x}.to_local())"
        yield f"for members, group in [(each, dist.new_group(list(each))) for each in {groups}]:"
        yield f"    rank in members and {op}(local[0], members, group{named})"
        yield f"{name} = DTensor.from_local(local, {x}.device_mesh, [Shard(0)])"

    def _backward(self, terms: dict[int, Term]) -> tuple[list[str], list[str]]:
        """Its lines, and the variables of the gradients and of the updated inputs."""
        graph = self._graph
        leaves = [terms[n] for n in graph.differentiated]
        gradients = [self._transcript.term(x.value, f"grad_{x.text}") for x in leaves]
        made, given = (", ".join(x.text for x in each) for each in (gradients, leaves))
        call = f"[{made}] = torch.autograd.grad(x{len(graph.values) - 1}, [{given}], cotangent)"
        lines = self._in_parallel([call], self._splits)
        results = [x.text for x in gradients]
        for x, gradient in zip(leaves, gradients, strict=True) if graph.sgd else ():
            (new,) = graph.updates(
                [x], [gradient], lambda op, *x, **how: self._calls[op](*x, **how)
            )
            results.append(f"new_{x.text}")
            lines += self._transcript.lines(results[-1], new)
        return lines, results


def _placement(entry: Entry, native: Any) -> str:
    if isinstance(entry, Strided):
        return f"_StridedShard({entry.dim}, split_factor={native.split_factor})"
    return f'Partial("{entry.reduction}")' if isinstance(entry, Partial) else repr(native)


def _source_of(function: Any) -> str:
    """Without its annotations."""
    (definition,) = ast.parse(inspect.getsource(function)).body
    assert isinstance(definition, ast.FunctionDef)
    definition.returns = None
    for argument in definition.args.args:
        argument.annotation = None
    return ast.unparse(definition)
