"""The lines that make sharded arrays, and those that compare them with plain ones."""

from dataclasses import dataclass
from typing import Any

from sbpcheck.backends.jax.scripts.frame import Frame, axis_name
from sbpcheck.backends.jax.translation import to_spec
from sbpcheck.backends.scripts.forms import Form, held_as, reduced_parts
from sbpcheck.backends.scripts.literals import Arrays
from sbpcheck.backends.scripts.names import distributed
from sbpcheck.backends.scripts.protocol import Operand
from sbpcheck.backends.scripts.source import Lines, block, type_name
from sbpcheck.oracle.demos.answers import Answer
from sbpcheck.oracle.judge.verdict import Status, Verdict
from sbpcheck.oracle.tensors.dtypes import Array
from sbpcheck.oracle.tensors.layout import B
from sbpcheck.oracle.tensors.tensor import Sharded, TensorType

RULE = "even"
ARRAYS = Arrays("jnp", "array", "astype", ("bool",))
_EXACT = (0.0, 0.0)
_FROM_SHARDS = """\
def from_shards(shape, shards, sharding):
    shards = list(map(jax.device_put, shards, sharding.mesh.devices.flat))
    return jax.make_array_from_single_device_arrays(shape, sharding, shards)"""


def helpers_of(lines: Lines) -> Lines:
    return [_FROM_SHARDS] * any("from_shards(" in line for line in lines)


def spec_source(spec: Any) -> str:
    def entry(axes: Any) -> str:
        return repr(axes).replace("'", '"')

    parts = [*map(entry, getattr(spec, "partitions", spec))]
    for kind in ("unreduced", "reduced"):
        if axes := sorted(getattr(spec, kind, ())):
            parts.append(f"{kind}={{{', '.join(map(entry, axes))}}}")
    return f"P({', '.join(parts)})"


def sharding(frame: Frame, tensor: TensorType) -> str:
    native = frame.meshes.sharding(tensor.mesh, tensor.known_layout)
    return f"NamedSharding({frame.names[tensor.mesh]}, {spec_source(native.spec)})"


def operand(name: str, tensor: TensorType) -> Operand:
    layout = spec_source(to_spec(tensor.known_layout, axis_name))
    return Operand(name, type_name(tensor), layout, set(tensor.known_layout) == {B})


@dataclass(frozen=True)
class ShardedArrays:
    frame: Frame
    form: Form
    verdict: Verdict

    def inputs(self, name: str, x: Array, fed: Sharded) -> tuple[Lines, Lines]:
        """The lines of the plain array, and those of the sharded one."""
        spec, plain = fed.type, [ARRAYS.assignment(name, x)]
        where = sharding(self.frame, spec)
        if not (self.form.local_inputs or spec.known_layout.partial_axes()):
            return plain, [f"{distributed(name)} = jax.device_put({name}, {where})"]
        shards, lines = ARRAYS.shards(name, x, fed, RULE)
        return plain, [
            *lines,
            f"{distributed(name)} = from_shards({name}.shape, {shards}, {where})",
        ]

    def compared(self, actual: str, expected: str, answer: Answer, may_be_unreduced: bool) -> Lines:
        spec, aspect, held = answer.type, self.verdict.aspect, held_as(answer, self.verdict, RULE)
        mesh = self.frame.names[spec.mesh]
        unreduced = bool(held.known_layout.partial_axes()) if held else may_be_unreduced
        if aspect in ("shape", "dtype"):
            return [f"assert {actual}.{aspect} == {expected}.{aspect}, {actual}.{aspect}"]
        if aspect == "mesh":
            return [f"assert {actual}.devices() == set({mesh}.devices.flat), {actual}.sharding"]
        lines = []
        if spec.layout and (aspect == "layout" or self.verdict.status == Status.PASS):
            asked = sharding(self.frame, spec)
            is_same = f"{actual}.sharding.is_equivalent_to({asked}, {spec.ndim})"
            lines.append(f"assert {is_same}, {actual}.sharding")
            if aspect == "layout":
                return lines
        if not self.form.local_results or (unreduced and not held):
            whole = f"jax.reshard({actual}, NamedSharding({mesh}, P()))" if unreduced else actual
            return [*lines, self.close(whole, expected, answer)]
        if held and unreduced:
            shards = f"{{x.device.id: np.array(x.data) for x in {actual}.addressable_shards}}"
            parts = reduced_parts(held, expected, "np", RULE)
            return [*lines, f"shards = {shards}", *(self.close(*part, answer) for part in parts)]
        own = self.close("shard.data", f"{expected}[shard.index]", answer)
        return lines + block(f"for shard in {actual}.addressable_shards", [own])

    def close(self, actual: str, expected: str, answer: Answer) -> str:
        relative, absolute = tolerance = answer.tolerance(_EXACT)
        if answer.value.dtype.name == "bfloat16":  # numpy's functions for testing lack that.
            actual, expected = (f"np.float32({x})" for x in (actual, expected))
        if tolerance == _EXACT:
            return f"np.testing.assert_array_equal({actual}, {expected})"
        options = f"rtol={relative:g}, atol={absolute:g}"
        return f"np.testing.assert_allclose({actual}, {expected}, {options})"
