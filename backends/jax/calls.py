"""Each op as users write it in JAX. The same calls work on arrays that are not sharded."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sbpcheck.backends.jax.ambiguity import inherited, of_matmul, of_reshape, settled, splits
from sbpcheck.backends.protocol import UnsupportedError

Axes = tuple[int, ...] | None
# A Python number, or with `traced=1` an array.
Number = Any

# The default fills with NaN, or else is undefined for an index out of range.
_ZERO_OUTSIDE: dict[str, Any] = {"mode": "fill", "fill_value": 0}
_CLAMPED: dict[str, Any] = {"mode": "clip"}


def _take(x: Array, indices: Array, axis: int, outside: dict[str, Any]) -> Array:
    axis %= x.ndim
    return settled(
        partial(x.at[(*[slice(None)] * axis, indices)].get, **outside),
        lambda: inherited([*splits(x)[:axis], *splits(indices), *splits(x)[axis + 1 :]]),
    )


def embedding(table: Array, indices: Array, padding: int | None = None, scale: int = 0) -> Array:
    if scale:
        raise UnsupportedError("JAX has no lookup that scales its gradient by frequency")
    rows = _take(table, indices, 0, _ZERO_OUTSIDE)
    if padding is None:
        return rows
    padded = (indices == padding % len(table)) | (indices == padding % len(table) - len(table))
    return jnp.where(padded[..., None], lax.stop_gradient(rows), rows)


def _coordinates(indices: Array, axis: int) -> tuple[Any, ...]:
    """An index for every dimension: `indices` along the axis, and elsewhere their own position."""
    own = np.indices(indices.shape, sparse=True)
    return tuple(indices if dim == axis % indices.ndim else at for dim, at in enumerate(own))


def _take_along(x: Array, indices: Array, axis: int, outside: dict[str, Any]) -> Array:
    whole = all(indices.shape[d] == x.shape[d] for d in range(x.ndim) if d != axis % x.ndim)

    def call(**chosen: Any) -> Array:
        if whole and not chosen:  # It takes neither shorter indices nor an `out_sharding`.
            return jnp.take_along_axis(x, indices, axis, **outside)
        return x.at[_coordinates(indices, axis)].get(**outside, **chosen)

    return settled(call, lambda: inherited(splits(indices)))


def scatter_add(x: Array, indices: Array, updates: Array, axis: int) -> Array:
    return settled(
        partial(x.at[_coordinates(indices, axis)].add, updates),
        lambda: jax.typeof(x).sharding.spec,
    )


def slice_(x: Array, axis: int, start: Number, size: int, step: int = 1) -> Array:
    axis, extent = axis % x.ndim, max((size - 1) * step + 1, 0)
    if isinstance(start, int):
        first = start + x.shape[axis] if start < 0 else start
        if 0 <= first <= x.shape[axis] - extent:
            return lax.slice_in_dim(x, first, first + extent, step, axis)
    part = lax.dynamic_slice_in_dim(x, start, extent, axis)
    return part if step == 1 else lax.slice_in_dim(part, 0, extent, step, axis)


def update_slice(x: Array, update: Array, axis: int, start: Number) -> Array:
    return lax.dynamic_update_slice_in_dim(x, update, start, axis % x.ndim)


def reshape(x: Array, shape: tuple[int, ...]) -> Array:
    def choose() -> Any:
        rest = x.size // max(abs(math.prod(shape)), 1)
        return of_reshape(x, [rest if length == -1 else length for length in shape])

    return settled(partial(jnp.reshape, x, shape), choose)


def flatten(x: Array, start: int = 0, end: int = -1) -> Array:
    shape = x.shape or (1,)
    first, stop = start % len(shape), end % len(shape) + 1
    return reshape(x, (*shape[:first], math.prod(shape[first:stop]), *shape[stop:]))


def squeeze(x: Array, axis: Axes = None) -> Array:
    return jnp.squeeze(x, axis and tuple(dim for dim in axis if x.shape[dim] == 1))


def nll(
    x: Array,
    targets: Array,
    weights: Array | None = None,
    *,
    reduction: str,
    ignore: int = -100,
    smoothing: float = 0,
) -> Array:
    axis, counted = min(1, x.ndim - 1), targets != ignore
    losses = -_take_along(x, jnp.expand_dims(targets, axis), axis, _CLAMPED).squeeze(axis)
    if weights is not None:
        picked = _take(weights, targets, 0, _CLAMPED)
        losses = losses * picked
    if smoothing:
        weighted = x if weights is None else x * _along(weights, axis, x.ndim)
        losses = (1 - smoothing) * losses - smoothing * weighted.mean(axis)
    losses = jnp.where(counted, losses, 0)
    if reduction != "mean":
        return losses.sum() if reduction == "sum" else losses
    return losses.sum() / (counted if weights is None else jnp.where(counted, picked, 0)).sum()


def cross_entropy(x: Array, targets: Array, weights: Array | None = None, **options: Any) -> Array:
    return nll(jax.nn.log_softmax(x, min(1, x.ndim - 1)), targets, weights, **options)


def mse(x: Array, target: Array, reduction: str) -> Array:
    squares = jnp.square(x - target)
    if reduction == "none":
        return squares
    return squares.sum() if reduction == "sum" else squares.mean()


def _along(vector: Array, axis: int, ndim: int) -> Array:
    """A vector that broadcasts along this axis of a tensor."""
    return jnp.expand_dims(vector, range(1, ndim - axis % ndim))


def matmul(a: Array, b: Array) -> Array:
    return settled(partial(jnp.matmul, a, b), lambda: of_matmul(a, b))


def layer_norm(
    x: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    axis: int = -1,
    eps: float = 1e-5,
) -> Array:
    y = jax.nn.standardize(x, tuple(range(axis % x.ndim, x.ndim)), epsilon=eps)
    y = y if weight is None else y * weight
    return y if bias is None else y + bias


def batch_norm(x: Array, *vectors: Array, eps: float = 1e-5) -> Array:
    weight, bias, mean, variance = [*(_along(v, 1, x.ndim) for v in vectors), *[None] * 4][:4]
    y = jax.nn.standardize(x, (0, *range(2, x.ndim)), mean, variance, eps)
    y = y if weight is None else y * weight
    return y if bias is None else y + bias


def _reduction(call: Callable[..., Array]) -> Callable[..., Array]:
    def reduce(x: Array, axis: Axes | int = None, keepdims: int = 0) -> Array:
        return call(x, axis=axis, keepdims=bool(keepdims))

    return reduce


def _sum(x: Array, **options: Any) -> Array:
    # By itself, that of u8 would be u64, which ids have no name for.
    return jnp.sum(x, dtype=jnp.int64 if x.dtype == jnp.uint8 else None, **options)


def norm(x: Array, axis: Axes = None, keepdims: int = 0, ord: float = 2) -> Array:
    result: Array = jnp.linalg.vector_norm(x, axis=axis, keepdims=bool(keepdims), ord=ord)  # type: ignore[arg-type]
    return result


def conv2d(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    stride: tuple[int, int] = (1, 1),
    padding: tuple[int, int] = (0, 0),
) -> Array:
    call = partial(lax.conv_general_dilated, x, weight, stride, [(n, n) for n in padding])
    y = settled(call, lambda: inherited([splits(x)[0], splits(weight)[0], (), ()]))
    return y if bias is None else y + _along(bias, 1, 4)


def attention(*operands: Array, causal: int = 0, scale: float | None = None) -> Array:
    """JAX has the sequence before the heads."""
    query, key, value = (x.swapaxes(1, 2) for x in operands)
    y = jax.nn.dot_product_attention(query, key, value, scale=scale, is_causal=bool(causal))
    return y.swapaxes(1, 2)


CALLS: dict[str, Callable[..., Any]] = {
    "gather": lambda x, indices, axis: _take(x, indices, axis, _CLAMPED),
    "gather_along": lambda x, indices, axis: _take_along(x, indices, axis, _ZERO_OUTSIDE),
    "embedding": embedding,
    "scatter_add": scatter_add,
    "slice": slice_,
    "update_slice": update_slice,
    "concat": lambda *parts, axis: jnp.concatenate(parts, axis),
    "reshape": reshape,
    "reshape_like": lambda x, like: reshape(x, like.shape),
    "flatten": flatten,
    "squeeze": squeeze,
    "expand_dims": lambda x, axis: jnp.expand_dims(x, axis),
    "transpose": lambda x, perm=None: jnp.transpose(x, perm),
    "cross_entropy": cross_entropy,
    "nll": nll,
    "mse": mse,
    "log_softmax": lambda x, axis: jax.nn.log_softmax(x, axis),
    "softmax": lambda x, axis: jax.nn.softmax(x, axis),
    "add": lambda x, y=None, scalar=0: x + (scalar if y is None else y),
    "mul": lambda x, y=None, scalar=1: x * (scalar if y is None else y),
    "div": lambda x, y: x / y,
    "sqrt": lambda x: jnp.sqrt(x),
    "bias_add": lambda x, bias, axis=-1: x + _along(bias, axis, x.ndim),
    "matmul": matmul,
    "relu": lambda x: jax.nn.relu(x),
    "gelu": lambda x, approximate: jax.nn.gelu(x, approximate == "tanh"),
    "clamp": lambda x, low=None, high=None: jnp.clip(x, low, high),
    "astype": lambda x, dtype: x.astype(dtype),
    "fill": lambda x, scalar: jnp.full_like(x, scalar),
    "layer_norm": layer_norm,
    "batch_norm": batch_norm,
    "conv2d": conv2d,
    "attention": attention,
    "sum": _reduction(_sum),
    "mean": _reduction(jnp.mean),
    "max": _reduction(jnp.max),
    "min": _reduction(jnp.min),
    "argmax": _reduction(jnp.argmax),
    "all": _reduction(jnp.all),
    "any": _reduction(jnp.any),
    "norm": norm,
    "cumsum": lambda x, axis: jnp.cumsum(x, axis),
}
