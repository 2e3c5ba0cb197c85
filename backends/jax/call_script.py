"""A script that runs one of JAX's test harnesses, on one device and on sharded arrays."""

from collections.abc import Sequence
from string import Template

import numpy as np

from sbpcheck.backends.call_source import arguments_source, trials_source
from sbpcheck.backends.checking import Attempt, Call
from sbpcheck.backends.transcription import array_literal
from sbpcheck.oracle.calls.one_device import Inputs
from sbpcheck.oracle.calls.signature import AXIS_NAMES
from sbpcheck.oracle.tensors.dtypes import Array
from sbpcheck.oracle.tensors.tensor import TensorType

_SCRIPT = Template("""\
from math import inf, nan

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

jax.config.update("jax_num_cpu_devices", $size)

from jax._src.internal_test_util.test_harnesses import all_harnesses

HARNESS = next(h for h in all_harnesses if (h.group_name, h.name) == $harness)
SPECS = [$specs]
WANTED = $wanted  # the arrays whose gradients are compared
# Each has the whole arrays, each device's shard of the unreduced ones, and the cotangents.
TRIALS = [
$trials
]


def run(arrays, cotangents):
    def call(*leaves):
        x = [dict(zip(WANTED, leaves)).get(n, array) for n, array in enumerate(arrays)]
        made = jax.tree.leaves(HARNESS.dyn_fun($arguments))
        return [y for y in made if jax.numpy.issubdtype(y.dtype, np.inexact)], made

    if not WANTED:
        return call()[1]
    inexact, pull_back, results = jax.vjp(call, *(arrays[n] for n in WANTED), has_aux=True)
    return [*results, *pull_back(list(map(like, cotangents, inexact)))]


def like(cotangent, y):
    if not (made := jax.typeof(y).sharding).mesh.explicit_axes:
        return cotangent
    due = made.spec.update(unreduced=made.spec.reduced, reduced=made.spec.unreduced)
    return jax.reshard(cotangent, made.update(spec=due))


def place(x, summands, spec):
    if not summands:
        return jax.device_put(x, NamedSharding(mesh, spec))
    shards = list(map(jax.device_put, summands, jax.devices()))
    return jax.make_array_from_single_device_arrays(x.shape, NamedSharding(mesh, spec), shards)


def whole(y):
    if jax.dtypes.issubdtype(y.dtype, jax.dtypes.prng_key):
        y = jax.random.key_data(y)
    unreduced = getattr(getattr(y.sharding, "spec", None), "unreduced", ())
    return np.asarray(jax.reshard(y, NamedSharding(mesh, P())) if unreduced else y)


mesh = Mesh(np.array(jax.devices())[np.array($mesh)], $names, axis_types=(AxisType.$kind,) * $axes)
for arrays, summands, cotangents in TRIALS:
    expected = jax.jit(run)(arrays, cotangents)
    with jax.set_mesh(mesh):
        actual = $run(list(map(place, arrays, summands, SPECS)), cotangents)
    for got, right in zip(actual, expected):
        np.testing.assert_allclose(whole(got), whole(right), rtol=1e-3, atol=1e-4, strict=True)
""")


def write(
    call: Call,
    attempts: Sequence[Attempt],
    wholes: Sequence[Inputs],
    wanted: Sequence[int],
    mode: str,
) -> str:
    types = [x.type for x in attempts[0].inputs]
    mesh, (kind, _, execution) = types[0].mesh, mode.partition("-")
    return _SCRIPT.substitute(
        size=mesh.size,
        harness=(call.signature.call.name, call.settings["harness"]),
        specs=", ".join(map(_spec, types)),
        wanted=list(wanted),
        trials=trials_source(attempts, wholes, bool(wanted), _array),
        arguments=arguments_source(call),
        mesh=np.reshape(mesh.ranks, mesh.shape).tolist(),
        names=tuple(AXIS_NAMES[: mesh.ndim]),
        kind=kind.title(),
        axes=mesh.ndim,
        run="jax.jit(run)" if execution == "jit" else "run",
    )


def _spec(x: TensorType) -> str:
    layout = x.known_layout
    splits = [tuple(AXIS_NAMES[axis] for axis in layout.nesting(dim)) for dim in range(x.ndim)]
    parts = [repr(names or None) for names in splits]
    if unreduced := [repr(AXIS_NAMES[axis]) for axis in layout.partial_axes()]:
        parts.append(f"unreduced={{{', '.join(unreduced)}}}")
    return f"P({', '.join(parts)})"


def _array(x: Array) -> str:
    if x.dtype.kind == "c":
        return f"{_array(x.real)} + 1j * {_array(x.imag)}"
    return f"np.array({array_literal(x)}, {x.dtype.name!r})"
