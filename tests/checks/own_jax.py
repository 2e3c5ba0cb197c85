"""Right and faulty functions of JAX. A builder gives `(fn, args, options)` for one dtype."""

import jax
import jax.numpy as jnp
import numpy as np
from builders import Builders, on_two
from jax.sharding import PartitionSpec

RIGHT, FAULTY = Builders(), Builders()
right, faulty = RIGHT.add, FAULTY.add


def normal(dtype, *shape):
    return jnp.asarray(np.random.RandomState(sum(shape)).randn(*shape), dtype)


@right
def gathered_rows(dtype):
    """JAX types the result as varying, though its copies are equal."""

    def gather(mesh, x):
        return jax.lax.all_gather(jnp.tanh(x), mesh.axis_names[0], tiled=True)

    return gather, [normal(dtype, 4, 3)], on_two("S0", local=True, out="B", reference=jnp.tanh)


@right
def summands_kept(dtype):
    options = on_two(("P", "B"), local=True, out="P", reference=jnp.matmul)
    return lambda mesh, x, w: x @ w, [normal(dtype, 4, 6), normal(dtype, 6, 2)], options


@right
def layer_in_a_pytree(dtype):
    def layer(weights, x, *, scale):
        return jax.nn.gelu(x @ weights["w"]) * scale

    args = [{"w": normal(dtype, 6, 4)}, normal(dtype, 2, 6)]
    return layer, args, on_two(("S1", "B"), ("B", "S0"), ("S0", "S1"), kwargs={"scale": 0.5})


@right
def summands_with_fewer_bits(dtype):
    return lambda x: jax.lax.reduce_precision(x, 8, 5), [normal(dtype, 5, 7)], on_two("P", "B")


@right
def kernel_that_a_gradient_changes(dtype):
    """Only its derivative's rule clears the upper triangle."""
    x = 4 * jnp.eye(3) + normal(jnp.float32, 2, 3, 3) / 4
    return (
        lambda x: jax.lax.linalg.cholesky_p.bind(x.astype("float32")),
        [x.astype(dtype)],
        on_two("S0", "B"),
    )


@faulty
def mean_that_is_a_sum(dtype):
    def mean(x):
        return jax.lax.psum(x.mean(0), "x")

    fn = jax.shard_map(mean, in_specs=PartitionSpec("x"), out_specs=PartitionSpec())
    return fn, [normal(dtype, 4, 3)], on_two("S0")


@faulty
def shards_in_reverse(dtype):
    def swap(mesh, x):
        return jax.lax.ppermute(x, "x", [(0, 1), (1, 0)])

    options = on_two("S0", local=True, out="S0", reference=lambda x: x)
    return swap, [jnp.ones((4, 2), dtype)], options


@faulty
def one_dropout_mask_for_all_shards(dtype):
    def dropout(x):
        return x * jax.random.bernoulli(jax.random.key(0), 0.9, x.shape)

    options = on_two("S0", local=True, out="S0", reference=dropout)
    return lambda mesh, x: dropout(x), [normal(dtype, 16, 8)], options
