"""One small program of JAX alone for each cause that only the suite `opdb` finds.

    python tests/framework_faults/opdb_jax_faults.py [CAUSE ...]

Each runs in a fresh process, with XLA's default options.
"""

import jax
import jax.numpy as jnp
import numpy as np
from alone import Faults
from jax import lax
from jax._src.lax import windowed_reductions
from jax_faults import AUTO, EXPLICIT, auto, eight_devices, explicit, put, summands, whole

FAULTS = Faults()


# Wrong results.


@FAULTS.add(
    "opdb/reduce_window_max/2/f32:2x4:S0/sample=10/backward=1",
    got="float32[4] 0 0 1 1",
    right="float32[4] 0 1 1 1",
    mode=AUTO,
)
def max_pool_gradient_lost():
    def pooled(x):
        return lax.reduce_window(x, -np.inf, lax.max, [2], [1], "VALID").sum()

    return jax.jit(jax.grad(pooled))(put([1, 2, 3, 4], auto([0, 1]), "a"))


@FAULTS.add(
    "opdb/pad/3/f32:2x3:P/f32:0d:B/sample=2/backward=1",
    got="float32[2] 3 20",
    right="float32[2] 3 10",
    mode=EXPLICIT,
)
def pad_unreduced():
    x = summands([1], [2])
    return whole(jax.jit(lambda x: lax.pad(x, 10.0, [(0, 1, 0)]))(x))


@FAULTS.add(
    "opdb/select_n/2/i32:18:P/f32:18:P/f32:18:P/f32:18:P/sample=3/backward=1",
    got="float32[1] 600",
    right="float32[1] 300",
    mode=EXPLICIT,
)
def select_n_unreduced():
    cases = [summands([value], [2 * value]) for value in (1, 10, 100)]
    return whole(jax.jit(lax.select_n)(np.int32([2]), *cases))


@FAULTS.add(
    "opdb/dynamic_update_slice/2/f32:3:P/f32:1:P/uint32:1:P/sample=8/backward=1",
    got="float32[3] 0 30 0",
    right="float32[3] 0 0 30",
    mode=EXPLICIT,
)
def unreduced_start():
    x, new = summands([0, 0, 0], [0, 0, 0]), summands([10], [20])
    two = summands(1, 1).astype("uint32")
    return whole(jax.jit(lax.dynamic_update_slice)(x, new, [two]))


# Errors and crashes.


@FAULTS.add(
    "opdb/select_and_gather_add/2/f32:4x6:S1/f32:4x6:B/sample=2/backward=1",
    got="died of signal 6",
    right="float32[2] 1 2",
    mode=AUTO,
)
def dilated_pool_aborts():
    def pooled(x):
        return lax.reduce_window(x, -np.inf, lax.max, [2], [1], "VALID", base_dilation=[2])

    x = put([1, 2], auto([0, 1]), "a")
    return jax.jit(lambda x: jax.jvp(pooled, [x], [x])[1])(x)


@FAULTS.add(
    "opdb/pad/2/f32:2x3:P/f32:0d:B/sample=0/backward=1",
    got="Expected cotangent type",
    right="float32[] 0",
    mode=EXPLICIT,
)
def pad_cotangent_type():
    def total(x, value):
        return jax.reshard(lax.pad(x, value * 1, [(0, -1, 0)]), jax.P()).sum()

    return jax.jit(jax.grad(total, (0, 1)))(summands([1, 2], [3, 4]), 10.0)[1]


@FAULTS.add(
    "opdb/select_and_scatter_add/2/f32:2x1x6:S0/f32:2x4x6:B/sample=3/backward=1",
    got="Expected cotangent type",
    right="float32[2] 1 1",
    mode=EXPLICIT,
)
def window_cotangent_type():
    jax.set_mesh(mesh := explicit([0, 1]))
    x, scatter = put([1, 2, 3, 4], mesh), windowed_reductions._select_and_scatter_add
    total = jax.grad(lambda source: scatter(source * 1, x, lax.ge_p, [2], [2], [(0, 0)]).sum())
    return jax.jit(total)(put([1, 2], mesh, "a"))


@FAULTS.add(
    "opdb/custom_linear_solve/2/f32:4x4:S0/f32:4:B/sample=0/backward=1",
    got="cotangent type does not match",
    right="float32[2] 1 1",
    mode=EXPLICIT,
)
def solve_cotangent_type():
    jax.set_mesh(mesh := explicit([0, 1]))

    def total(a, b):  # The matrix is the identity, so each right side is its own solution.
        return lax.custom_linear_solve(lambda x: a @ x, b, lambda _, b: b, lambda _, b: b).sum()

    return jax.jit(jax.grad(total, (0, 1)))(put(np.eye(2), mesh, "a"), put([1, 2], mesh))[1]


@FAULTS.add(
    "opdb/svd/2/f32:2x3x53:S0/sample=13/backward=1",
    got="Incompatible types for broadcasting",
    right="float32[2, 1, 1] 1 1",
    mode=EXPLICIT,
)
def svd_gradient_drops_sharding():
    jax.set_mesh(mesh := explicit([0, 1]))
    total = jax.grad(lambda x: lax.linalg.svd(x, full_matrices=False)[1].sum())
    return jax.jit(total)(put([[[1]], [[2]]], mesh, "a"))


@FAULTS.add(
    "opdb/fft/2/f32:14x15x16x17:P/sample=0/backward=1",
    got="Expected last op to be sdy.sharding_constraint",
    right="float32[2] 10 -2",
    mode=EXPLICIT,
)
def fft_unreduced():
    return whole(jax.jit(jnp.fft.rfft)(summands([1, 2], [3, 4]))).real


if __name__ == "__main__":
    FAULTS.main(eight_devices)
