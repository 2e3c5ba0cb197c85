"""Right and faulty JAX functions, for `sbpcheck.check(fn, *args, **options)`.

Written from the contract of `check` alone, without a look at the judge.
Each builder takes a dtype and returns `(fn, args, options)`.
"""

import jax
import jax.numpy as jnp
import numpy as np
from builders import Builders
from jax import lax
from jax.sharding import PartitionSpec as P

RIGHT, FAULTY = Builders(), Builders()
right, faulty = RIGHT.add, FAULTY.add


def normal(seed, shape, dtype, mean=0.0, std=1.0):
    return jnp.asarray(np.random.default_rng(seed).normal(mean, std, shape), dtype)


def by_hand(reference, layouts, out):
    """The options for a function that does its own collectives."""
    return {
        "local": True,
        "reference": reference,
        "layouts": layouts,
        "out": out,
        "meshes": ("2", "3"),
    }


@right
def binary_cross_entropy(dtype):
    """A wide mean over a dict of probabilities and bool targets, finite only between 0 and 1."""

    def fn(batch):
        probs, targets = batch["probs"], batch["targets"]
        return -jnp.mean(jnp.where(targets, jnp.log(probs), jnp.log1p(-probs)))

    rng = np.random.default_rng(1)
    batch = {
        "probs": jnp.asarray(rng.uniform(0.02, 0.95, (168, 24)), dtype),
        "targets": jnp.asarray(rng.random((168, 24)) < 0.3),
    }
    layouts = [("S0", "S0"), ("S1", "S1"), ("S0", "B"), ("S0,S1", "S0,S1")]
    return fn, (batch,), {"layouts": layouts}


@right
def masked_max_with_ties(dtype):
    """The gap to each row's maximum, among tied values and under a closed-over mask of -inf."""
    keep = np.tril(np.ones((12, 12), bool), 2)

    def fn(x):
        masked = jnp.where(keep, x, -jnp.inf)
        return masked - masked.max(1, keepdims=True)

    x = jnp.asarray(np.random.default_rng(2).integers(-2, 3, (12, 12)), dtype)
    return fn, (x,), {"layouts": [("S0",), ("S1",), ("S0,S1",)], "grad": False}


@right
def mapped_relu_mlp(dtype):
    """An MLP in a shard_map on two axes, where rounded summands can cross the kink of relu."""

    def whole(x, up, down):
        return jax.nn.relu(x @ up) @ down

    def shard(x, up, down):
        return lax.psum(jax.nn.relu(lax.psum(x @ up, "x")) @ down, "y")

    def fn(x, up, down):
        specs = (P(None, "x"), P("x", "y"), P("y", None))
        return jax.shard_map(shard, in_specs=specs, out_specs=P())(x, up, down)

    args = (
        normal(3, (24, 16), dtype),
        normal(4, (16, 32), dtype, std=0.25),
        normal(5, (32, 8), dtype, std=0.2),
    )
    layouts = [("S1,B", "S0,S1", "B,S0")]
    return fn, args, {"reference": whole, "layouts": layouts, "meshes": ("2x2",)}


@right
def vocab_parallel_loss(dtype):
    """Each token's cross entropy over a split vocabulary, and zero where the label is -1."""

    def whole(logits, labels):
        hot = labels[:, None] == jnp.arange(logits.shape[1])
        return -jnp.where(hot, jax.nn.log_softmax(logits), 0).sum(1)

    def fn(mesh, logits, labels):
        width = logits.shape[1]
        hot = labels[:, None] == lax.axis_index("x") * width + jnp.arange(width)
        shifted = logits - lax.pmax(lax.stop_gradient(logits).max(1, keepdims=True), "x")
        total = lax.psum(jnp.exp(shifted).sum(1), "x")
        picked = lax.psum(jnp.where(hot, shifted, 0).sum(1), "x")
        return jnp.where(labels >= 0, jnp.log(total) - picked, 0)

    labels = np.random.default_rng(6).integers(0, 24, 10)
    labels[7:] = -1
    args = (normal(7, (10, 24), dtype, std=2.0), jnp.asarray(labels, jnp.int32))
    return fn, args, by_hand(whole, [("S1", "B")], "B")


@faulty
def maximum_called_replicated(dtype):
    """A shard_map that lacks a pmax and claims replicas, where only the first one is right."""

    def whole(x):
        return jnp.abs(x).max(0)

    def fn(x):
        return jax.shard_map(whole, in_specs=P("x"), out_specs=P(), check_vma=False)(x)

    x = normal(8, (12, 8), dtype).at[0].set(5.0)
    return fn, (x,), {"reference": whole, "layouts": [("S0",)], "meshes": ("2",), "grad": False}


@faulty
def relu_of_summands(dtype):
    """A shard_map with relu before the psum, which examples with no negative product hide."""

    def whole(x, w):
        return jax.nn.relu(x @ w)

    def shard(x, w):
        return lax.psum(whole(x, w), "x")

    def fn(x, w):
        return jax.shard_map(shard, in_specs=(P(None, "x"), P("x")), out_specs=P())(x, w)

    signs = jnp.asarray([1, -1] * 6, dtype)
    x, w = jnp.abs(normal(12, (6, 12), dtype)), jnp.abs(normal(13, (12, 8), dtype))
    args = (x * signs, w * signs[:, None])
    return fn, args, {"reference": whole, "layouts": [("S1", "S0")], "meshes": ("2", "3")}


@faulty
def batch_statistics_without_gradient(dtype):
    """Centres a batch by the right mean, but lets no gradient through the pmean."""

    def whole(x, scale):
        return (x - x.mean(0)) * scale

    def fn(mesh, x, scale):
        return (x - lax.stop_gradient(lax.pmean(x.mean(0), "x"))) * scale

    args = (normal(9, (12, 16), dtype), normal(10, (16,), dtype, mean=1.0, std=0.2))
    return fn, args, by_hand(whole, [("S0", "B")], "S0")


@faulty
def positions_restart_in_each_shard(dtype):
    """Counts positions from zero in each shard, which the example's table of zeros hides."""

    def whole(x, table):
        return x + table[: x.shape[0]]

    def fn(mesh, x, table):
        return whole(x, table)

    args = (normal(11, (12, 8), dtype), jnp.zeros((16, 8), dtype))
    return fn, args, {**by_hand(whole, [("S0", "B")], "S0"), "grad": False}
