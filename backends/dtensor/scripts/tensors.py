"""The lines that make DTensors, and those that compare them with plain tensors."""

from collections.abc import Iterable
from dataclasses import dataclass

from torch.distributed.tensor import Partial, Placement, Shard
from torch.distributed.tensor.placement_types import _StridedShard

from sbpcheck.backends.dtensor.translation import contiguous_strides, to_placements
from sbpcheck.backends.scripts.forms import Form, held_as, reduced_parts
from sbpcheck.backends.scripts.literals import Arrays
from sbpcheck.backends.scripts.names import distributed
from sbpcheck.backends.scripts.protocol import Operand
from sbpcheck.backends.scripts.source import Lines, block, sliced, type_name
from sbpcheck.oracle.demos.answers import Answer, Tolerance
from sbpcheck.oracle.judge.verdict import Status, Verdict
from sbpcheck.oracle.tensors.dtypes import Array
from sbpcheck.oracle.tensors.layout import B
from sbpcheck.oracle.tensors.splits import regions
from sbpcheck.oracle.tensors.tensor import Sharded, TensorType

RULE = "chunk"
ARRAYS = Arrays("torch", "tensor", "to", ("float32", "int64", "bool", "complex64"))
# Those of `torch.testing.assert_close`.
_DEFAULTS: dict[str, Tolerance] = {
    "float16": (1e-3, 1e-5),
    "bfloat16": (1.6e-2, 1e-5),
    "float32": (1.3e-6, 1e-5),
    "float64": (1e-7, 1e-7),
    "complex64": (1.3e-6, 1e-5),
    "complex128": (1e-7, 1e-7),
}
_MEMORY = {
    "with_gaps": """\
def with_gaps(x):
    return torch.stack([torch.zeros_like(x), x], -1)[..., 1]""",
    "column_major": """\
def column_major(x):
    order = list(reversed(range(x.ndim)))
    return x.permute(order).clone(memory_format=torch.contiguous_format).permute(order)""",
}


def placement_list(each: Iterable[Placement]) -> str:
    return f"[{', '.join(map(_placement, each))}]"


def placements(tensor: TensorType) -> str:
    return placement_list(to_placements(tensor.known_layout, tensor.mesh, tensor.shape))


def _placement(native: Placement) -> str:
    if isinstance(native, _StridedShard):
        return f"_StridedShard({native.dim}, split_factor={native.split_factor})"
    if isinstance(native, Shard):
        return f"Shard({native.dim})"
    if isinstance(native, Partial):
        return "Partial()" if native.reduce_op == "sum" else f'Partial("{native.reduce_op}")'
    return "Replicate()"


def operand(name: str, tensor: TensorType) -> Operand:
    layout = placements(tensor)
    alone = layout[1:-1] if tensor.mesh.ndim == 1 else layout
    return Operand(name, type_name(tensor), alone, set(tensor.known_layout) == {B})


def in_memory(local: str, fed: Sharded) -> str:
    """The source of a copy that has the strides of `fed`."""
    return f"{_memory(fed)}({local})" if fed.strides else f"{local}.clone()"


def memory_functions(fed: Iterable[Sharded]) -> Lines:
    """Those that `in_memory` calls."""
    return list(dict.fromkeys(_MEMORY[_memory(x)] for x in fed if x.strides))


def _memory(fed: Sharded) -> str:
    return "with_gaps" if min(fed.strides or [1]) > 1 else "column_major"


def tolerance_arguments(tolerance: Tolerance) -> str:
    return f", rtol={tolerance[0]:g}, atol={tolerance[1]:g}"


@dataclass(frozen=True)
class Tensors:
    form: Form
    verdict: Verdict
    world_size: int

    def inputs(
        self, name: str, x: Array, fed: Sharded, mesh: str, *, grad: bool, is_changed: bool
    ) -> tuple[Lines, Lines]:
        """The lines of the plain tensor, and those of the DTensor."""
        spec, leaf = fed.type, ".requires_grad_()" * grad
        plain, where = [ARRAYS.assignment(name, x, leaf)], f"{mesh}, {placements(spec)}"
        layout = spec.known_layout
        if not (self.form.local_inputs or layout.partial_axes() or fed.strides):
            return plain, [
                f"{distributed(name)} = distribute_tensor({name}{'.clone()' * is_changed}, {where})"
            ]

        if set(layout) == {B} and spec.mesh.size == self.world_size:
            local, lines = name, list[str]()
        else:
            shards, lines = ARRAYS.shards(name, x, fed, RULE)
            local = f"{shards}[{self._position(spec)}]"
        if fed.strides or not layout.partial_axes():
            local = in_memory(local + ".detach()" * (grad and not layout.partial_axes()), fed)
        if spec.mesh.size < self.world_size and spec.ndim:
            local += f" if rank in {spec.mesh.ranks} else {name}.new_empty(0)"
        is_even = all(length % spec.parts(dim) == 0 for dim, length in enumerate(spec.shape))
        if fed.strides or not is_even or spec.mesh.size < self.world_size or layout.is_strided():
            where += f", shape={name}.shape, stride={fed.strides or contiguous_strides(spec.shape)}"
        return plain, [*lines, f"{distributed(name)} = DTensor.from_local({local}, {where}){leaf}"]

    def compared(self, actual: str, expected: str, answer: Answer, mesh: str) -> Lines:
        spec, aspect, held = answer.type, self.verdict.aspect, held_as(answer, self.verdict, RULE)
        if aspect in ("shape", "dtype"):
            lines = [f"assert {actual}.{aspect} == {expected}.{aspect}, {actual}.{aspect}"]
        elif aspect == "mesh":
            lines = [f"assert {actual}.device_mesh == {mesh}, {actual}.device_mesh"]
        elif aspect == "layout" and spec.layout:
            lines = [self._has_placements(actual, spec)]
        elif aspect == "layout" and self.form.local_results:
            same = "assert len(set(seen)) == 1, seen"
            return [*self._gathered("seen", f"{actual}.placements"), same]
        elif not (held and self.form.local_results):
            whole = "to_local" if spec.layout and set(spec.layout) == {B} else "full_tensor"
            lines = [self.close(f"{actual}.{whole}()", expected, answer)]
        elif held.known_layout.partial_axes():
            parts = reduced_parts(held, expected, "torch", RULE)
            gathering = self._gathered("shards", f"{actual}.to_local().detach().clone()")
            return [*gathering, *(self.close(*part, answer) for part in parts)]
        else:
            lines = self._own_shard(actual, expected, answer, held)
        if self.verdict.status == Status.PASS and spec.layout and not self.verdict.indirect:
            lines.insert(0, self._has_placements(actual, spec))
        on_all = spec.mesh.size == self.world_size
        return lines if on_all else block(f"if rank in {spec.mesh.ranks}", lines)

    def close(self, actual: str, expected: str, answer: Answer) -> str:
        default = _DEFAULTS.get(answer.value.dtype.name, (0.0, 0.0))
        tolerance = answer.tolerance(default)
        options = tolerance_arguments(tolerance) * (tolerance != default)
        options += ", check_dtype=False" * (self.form.reference == "f32")
        options += ", equal_nan=True" * bool((answer.value != answer.value).any())
        return f"torch.testing.assert_close({actual}, {expected}{options})"

    def _own_shard(self, actual: str, expected: str, answer: Answer, held: TensorType) -> Lines:
        spans = regions(held, RULE)
        parts = [sliced(expected, spans[rank], held.shape) for rank in held.mesh.ranks]
        if set(parts) == {expected}:
            return [self.close(f"{actual}.to_local()", expected, answer)]
        own = f"shards[{self._position(held)}]"
        return [f"shards = [{', '.join(parts)}]", self.close(f"{actual}.to_local()", own, answer)]

    def _has_placements(self, actual: str, spec: TensorType) -> str:
        return f"assert list({actual}.placements) == {placements(spec)}, {actual}.placements"

    def _gathered(self, name: str, own: str) -> Lines:
        return [f"{name} = [None] * {self.world_size}", f"dist.all_gather_object({name}, {own})"]

    def _position(self, spec: TensorType) -> str:
        """The source of this rank's place in the mesh. A rank outside of it gets any place."""
        ranks = spec.mesh.ranks
        if ranks == tuple(range(self.world_size)):
            return "rank"
        inside = f"{list(ranks)}.index(rank)"
        return inside if len(ranks) == self.world_size or spec.ndim else "0"
