"""One small program of JAX alone for each cause of a failure in JAX's expectations.

    python tests/framework_faults/jax_faults.py [CAUSE ...]

Each runs in a fresh process, with XLA's default options. A name that ends in -0-4 needs jax 0.4,
and one that starts with orbax- needs orbax-checkpoint.
"""

import os
import tempfile
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from alone import Faults
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as Spec

FAULTS = Faults()
AUTO, EXPLICIT, EAGER = "auto-jit", "explicit-jit", "explicit-eager"


def eight_devices(*_):
    os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=8"
    jax.config.update("jax_platforms", "cpu")


def auto(ranks, **options):
    """The mesh of these ranks, whose axes are a, b and c."""
    devices = np.array(jax.devices())[np.array(ranks)]
    return Mesh(devices, ("a", "b", "c")[: devices.ndim], **options)


def explicit(ranks):
    return auto(ranks, axis_types=(jax.sharding.AxisType.Explicit,) * np.ndim(ranks))


def put(values, mesh, *splits, dtype="float32"):
    return jax.device_put(np.array(values, dtype), NamedSharding(mesh, Spec(*splits)))


def summands(first, second):
    """An array that is unreduced over two ranks, whose mesh becomes the current one."""
    jax.set_mesh(mesh := explicit([0, 1]))
    return jnp.einsum(
        "i...,i->...",
        put([first, second], mesh, "a"),
        put([1, 1], mesh, "a"),
        out_sharding=Spec(unreduced={"a"}),
    )


def whole(x):
    return np.asarray(jax.reshard(x, Spec()))


# Wrong results.


@FAULTS.add(
    "update_slice/2/f32:2:S0/f32:1:B/axis=0/start=2/traced=1",
    got="float32[2] 0 1",
    right="float32[2] 0 99",
    mode=AUTO,
)
def update_start_not_clamped():
    mesh = auto([0, 1])
    update = jax.jit(lambda x, new, start: lax.dynamic_update_slice(x, new, [start]))
    return update(put([0, 1], mesh, "a"), put([99], mesh), 2)


@FAULTS.add(
    "slice/2/f32:4x6:S1/axis=-1/start=5/size=2/traced=1",
    got="float32[2] 5 5",
    right="float32[2] 4 5",
    mode=EXPLICIT,
)
def slice_start_not_clamped():
    jax.set_mesh(mesh := explicit([0, 1]))
    return jax.jit(lambda x, start: lax.dynamic_slice(x, [start], [2]))(put(range(6), mesh, "a"), 5)


@FAULTS.add(
    "cast/2x3/f32:12:S0,S0/to=P,P",
    got="float32[8] 1 2 8 10 7 8 0 0",
    right="float32[8] 1 2 3 4 5 6 7 8",
    mode=EAGER,
)
def nested_split_to_unreduced():
    jax.set_mesh(mesh := explicit([[0, 1, 2, 3], [4, 5, 6, 7]]))
    return whole(jax.reshard(put(range(1, 9), mesh, ("a", "b")), Spec(unreduced={"a", "b"})))


@FAULTS.add("astype/2/f32:4x6:P/dtype=i32", got="int32[1] 0", right="int32[1] 1", mode=EXPLICIT)
def astype_of_summands():
    return whole(summands([0.5], [0.5]).astype("int32"))


@FAULTS.add(
    "fill/2/f32:4x6:P/scalar=2", got="float32[2] 4 4", right="float32[2] 2 2", mode=EXPLICIT
)
def fill_unreduced():
    x = summands([1, 2], [3, 4])
    return whole(jax.jit(lambda x: jnp.full_like(x, 2))(x))


@FAULTS.add(
    "randint/2/low=0/high=1000/out=i64:1x2:P",
    got="int32[2] 10 10",
    right="int32[2] 5 5",
    mode=EXPLICIT,
)
def randint_unreduced():
    jax.set_mesh(explicit([0, 1]))
    spec = Spec(unreduced={"a"})
    return whole(
        jax.jit(lambda: jax.random.randint(jax.random.key(0), [2], 5, 6, out_sharding=spec))()
    )


@FAULTS.add(
    "max/3/f32:6x9:S0/axis=0/data=nan", got="float32[2] 1 1", right="float32[2] nan nan", mode=AUTO
)
def nan_under_max():
    return jax.jit(lambda x: x.max(0))(put([[np.nan, 1], [1, np.nan]], auto([0, 1]), "a"))


@FAULTS.add("cast/2/i8:4x0x2:B/to=S2", got="(0, 4)", right="(0, 2)", mode=EXPLICIT)
def empty_array_not_split():
    jax.set_mesh(mesh := explicit([0, 1]))
    x = jax.reshard(put(np.zeros((0, 4)), mesh), Spec(None, "a"))
    assert x.sharding.shard_shape(x.shape) == (0, 2)
    return x.addressable_shards[0].data.shape


@FAULTS.add(
    "conv2d/2x2/f32:4x6x4x6:B,S3/f32:6x6x3x3:S0,B/+cast/to=B,B/grad=B,B",
    got="float32[1, 2, 1, 4] 6 6",
    right="float32[1, 2, 1, 4] 3 3 3 3 3 3 3 3",
    mode=AUTO,
)
def conv_doubled():
    mesh = auto([[0, 1], [2, 3]])
    x = put(np.ones((1, 1, 1, 6)), mesh, None, None, None, "b")
    weight = put(np.ones((2, 1, 1, 3)), mesh, "a")
    convolve = partial(lax.conv, window_strides=(1, 1), padding="VALID")
    return jax.jit(convolve, out_shardings=NamedSharding(mesh, Spec()))(x, weight)


@FAULTS.add(
    "attention/2/f64:2x2x2x2:S0/f64:2x2x2x2:B/f64:2x2x2x2:B/scale=0.125",
    got="off by 1e-08",
    right="right to 1e-12",
)
def attention_softmax_in_f32():
    jax.config.update("jax_enable_x64", True)
    zeros, ones = np.zeros((1, 3, 1, 1)), np.ones((1, 3, 1, 1))
    error = abs(jax.nn.dot_product_attention(zeros, zeros, ones) - 1).max()
    return "right to 1e-12" if error < 1e-12 else f"off by {10 ** np.floor(np.log10(error)):g}"


@FAULTS.add(
    "softmax/2/f16:4x4096:S0/axis=-1/+cast/to=B/grad=B",
    got="float16[1] 0.003906",
    right="float16[1] 0",
)
def softmax_gradient_overflows():
    _, pull_back = jax.vjp(jax.nn.softmax, jnp.zeros(256, jnp.float16))
    return pull_back(jnp.ones(256, jnp.float16))[0][:1]


@FAULTS.add(
    "cast/2x2x2/f32:2:B,P,S0/to=S0,P,B",
    got="float32[2] 2 4",
    right="float32[2] 11 22",
    mode=EXPLICIT,
)
def moved_split_mixes_summands():
    jax.set_mesh(mesh := explicit(np.arange(8).reshape(2, 2, 2)))
    rows, ones = put([[1, 2], [10, 20]], mesh, "b", "c"), put([1, 1], mesh, "b")
    x = jnp.einsum("ij,i->j", rows, ones, out_sharding=Spec("c", unreduced={"b"}))
    assert whole(x).tolist() == [11, 22]
    return whole(jax.reshard(x, Spec("a", unreduced={"b"})))


@FAULTS.add(
    "cast/2/f32:1:P/to=B/setup=planner", got="[1.0, 2.0]", right="[3.0, 3.0]", mode=EXPLICIT
)
def gspmd_skips_reduction():
    jax.config.update("jax_use_shardy_partitioner", False)
    jax.set_mesh(mesh := explicit([0, 1]))
    parts = [jax.device_put(np.float32([n + 1]), device) for n, device in enumerate(mesh.devices)]
    x = jax.make_array_from_single_device_arrays(
        (1,), NamedSharding(mesh, Spec(unreduced={"a"})), parts
    )
    return [shard.data.item() for shard in jax.reshard(x, Spec()).addressable_shards]


# Errors and crashes.


@FAULTS.add(
    "cast/2x2/f32:5x7:P,B/to=B,P", got="died of signal 6", right="float32[2] 1 2", mode=EXPLICIT
)
def unreduced_changes_axis():
    jax.set_mesh(mesh := explicit([[0, 1], [2, 3]]))
    x = jax.reshard(put([1, 2], mesh), Spec(unreduced={"a"}))
    return whole(jax.reshard(x, Spec(unreduced={"b"})))


@FAULTS.add(
    "cast/2x3/f64:1x2:S1,B/to=P,S1/mesh=3x2/data=strided",
    got="died of signal 6",
    right="float32[1, 2] 1 2",
    mode=EAGER,
)
def unreduced_on_reshaped_mesh():
    here, there = explicit([[0, 1, 2], [3, 4, 5]]), explicit([[0, 1], [2, 3], [4, 5]])
    x = put([[1, 2]], here, None, "a")
    x = jax.device_put(x, NamedSharding(there, Spec(None, "b", unreduced={"a"})))
    jax.set_mesh(there)
    return whole(x)


@FAULTS.add("max/2/f32:4x6:P", got="pspec is dangerous", right="float32[] 6", mode=EXPLICIT)
def unreduced_spec_unpacked():
    return summands([1, 2], [3, 4]).max()


@FAULTS.add(
    "flatten/2/f32:4x6:P", got="pspec[...] is dangerous", right="float32[2] 4 6", mode=EXPLICIT
)
def unreduced_spec_indexed():
    return whole(summands([[1], [2]], [[3], [4]]).reshape(2))


@FAULTS.add(
    "add/2/f32:4x6:P/f32:6:P",
    got="raised NotImplementedError",
    right="float32[2] 7 9",
    mode=EXPLICIT,
)
def unreduced_broadcast():
    return whole(summands([1, 2], [3, 4]) + summands([1], [2]))


@FAULTS.add(
    "cast/2/f32:5x7:B/to=P/mesh=2@2-3",
    got="Received incompatible devices",
    right="float32[2] 1 2",
    mode=EAGER,
)
def unreduced_on_other_devices():
    there = explicit([2, 3])
    x = jax.device_put(put([1, 2], explicit([0, 1])), NamedSharding(there, Spec(unreduced={"a"})))
    jax.set_mesh(there)
    return whole(x)


@FAULTS.add(
    "cast/4/f32:7:P/to=B/mesh=4@3,2,1,0",
    got="Unreduced axes can only refer to",
    right="float32[2] 4 6",
    mode=EAGER,
)
def unreduced_to_permuted_mesh():
    x = summands([1, 2], [3, 4])
    jax.set_mesh(None)
    return jax.device_put(x, NamedSharding(explicit([1, 0]), Spec()))


@FAULTS.add(
    "norm/2/f32:12x4x6:S0/axis=0/ord=inf/+nll/i64:4:S0/reduction=mean/ignore=1/grad=B",
    got="Expected cotangent type",
    right="float32[2, 2] 0 1 1 0",
    mode=EXPLICIT,
)
def gather_cotangent_type():
    jax.set_mesh(mesh := explicit([0, 1]))
    x, indices = put([[1, 2], [3, 4]], mesh), put([[1], [0]], mesh, "a", dtype="int32")
    return jax.grad(lambda x: jnp.take_along_axis(x * 1, indices, 1).sum())(x)


@FAULTS.add(
    "cast/2/f32:1x2:P/to=S1/mesh=2@2-3",
    got="device_indices_map doesn't work",
    right="float32[2] 4 6",
    mode=EAGER,
)
def unreduced_index_map():
    x = summands([1, 2], [3, 4])
    jax.set_mesh(None)
    return jax.device_put(x, NamedSharding(explicit([2, 3]), Spec()))


@FAULTS.add(
    "argmax/2/f32:4x6:S1", got="This reshape is not supported", right="int32[] 1", mode=EXPLICIT
)
def argmax_needs_out_sharding():
    jax.set_mesh(mesh := explicit([0, 1]))
    return jnp.argmax(put([[1, 4], [2, 3]], mesh, None, "a"))


@FAULTS.add(
    "attention/2/f32:4x6x4x8:S3/f32:4x6x4x8:S3/f32:4x6x4x8:B",
    got="Please specify the output sharding",
    right="float32[1, 1, 1, 1] 1",
    mode=EXPLICIT,
)
def attention_needs_out_sharding():
    jax.set_mesh(mesh := explicit([0, 1]))
    query, keys = put(np.ones((1, 1, 1, 1)), mesh), put(np.ones((1, 2, 1, 1)), mesh, None, "a")
    return jax.nn.dot_product_attention(query, keys, keys)


@FAULTS.add(
    "attention/2/f16:2x2x2x2:S0/f16:2x2x2x2:B/f16:2x2x2x2:B/scale=0.125",
    got="'F16_F16_F32' is not supported",
    right="float16[1, 1, 1, 1] 1",
    mode=AUTO,
)
def attention_f16_precision():
    x = jnp.ones((1, 1, 1, 1), "float16")
    assert jax.nn.dot_product_attention(x, x, x).item() == 1
    return jax.jit(jax.nn.dot_product_attention)(x, x, x)


@FAULTS.add(
    "cast/1/f32:1:B/to=P/setup=planner",
    got="Expected last op to be sdy.sharding_constraint",
    right="float32[2] 1 2",
    mode=EXPLICIT,
)
def gspmd_unreduced_result():
    jax.config.update("jax_use_shardy_partitioner", False)
    jax.set_mesh(mesh := explicit([0, 1]))
    return whole(jax.reshard(put([1, 2], mesh), Spec(unreduced={"a"})))


@FAULTS.add(
    "checkpoint/2/f32:6x6:P/to=B",
    got="device_indices_map doesn't work",
    right="float32[2] 4 6",
    mode=EAGER,
)
def orbax_unreduced():
    import orbax.checkpoint as ocp

    x = summands([1, 2], [3, 4])
    target = jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=NamedSharding(x.sharding.mesh, Spec()))
    checkpointer = ocp.Checkpointer(ocp.StandardCheckpointHandler())
    with tempfile.TemporaryDirectory() as folder:
        checkpointer.save(f"{folder}/state", {"x": x})
        return checkpointer.restore(f"{folder}/state", {"x": target})["x"]


# Only in jax 0.4.


@FAULTS.add(
    "concat/2x2/f32:4x6:S0,B/f32:2x6:B,B/axis=0",
    got="float32[6] 2 4 6 8 10 12",
    right="float32[6] 1 2 3 4 5 6",
    mode=AUTO,
)
def concat_doubles_0_4():
    mesh = auto([[0, 1], [2, 3]])
    return jax.jit(jnp.concatenate)([put([1, 2, 3, 4], mesh, "a"), put([5, 6], mesh)])


@FAULTS.add(
    "gather/2/f32:4x6:S1/i64:0:B/axis=0", got="on 1 of 2", right="on 2 of 2", mode="auto-eager"
)
def empty_lookup_leaves_mesh_0_4():
    mesh = auto([0, 1])
    with jax.set_mesh(mesh) if hasattr(jax, "set_mesh") else mesh:
        rows = put([[1, 2]], mesh, None, "a")[put([], mesh, dtype="int32")]
    return f"on {len(rows.devices())} of 2"


@FAULTS.add(
    "update_slice/2/f32:2:S0/f32:1:B/axis=0/start=2/traced=1",
    got="compare with different element types",
    right="float32[2] 0 99",
    mode=AUTO,
)
def update_start_i64_0_4():
    jax.config.update("jax_enable_x64", True)
    mesh = auto([0, 1])
    update = jax.jit(lambda x, new, start: lax.dynamic_update_slice(x, new, [start]))
    return update(put([0, 1], mesh, "a"), put([99], mesh), 1)


if __name__ == "__main__":
    FAULTS.main(eight_devices)
