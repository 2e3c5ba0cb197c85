"""Each op as users write it in Paddle. The same calls work on plain tensors."""

from collections.abc import Callable
from typing import Any

import paddle
from paddle import Tensor
from paddle.nn import functional

from sbpcheck.backends.protocol import UnsupportedError

Axes = tuple[int, ...] | None


def _along(x: Tensor, axis: int, index: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * (axis % x.ndim), index)


def gather(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    if indices.ndim <= 1:
        return paddle.gather(x, indices, axis=axis)
    return x[_along(x, axis, indices)]


def gather_along(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    return paddle.take_along_axis(x, indices, axis, broadcast=False)


def embedding(table: Tensor, indices: Tensor, padding: int | None = None, scale: int = 0) -> Tensor:
    if padding is not None:
        raise UnsupportedError("Paddle documents that a lookup of the padding row gives zeros")
    return functional.embedding(indices, table, scale_grad_by_freq=bool(scale))


def scatter_add(x: Tensor, indices: Tensor, updates: Tensor, axis: int, inplace: int = 0) -> Tensor:
    put = x.put_along_axis_ if inplace else x.put_along_axis
    return put(indices, updates, axis, reduce="add", broadcast=False)


def _ends(x: Tensor, axis: int, start: int, extent: int, traced: int) -> tuple[Any, Any]:
    """Where a slice starts and ends: as Python numbers, or if traced as plain 0-d tensors."""
    # From a negative start, an end of 0 would mean the beginning.
    end = x.shape[axis] if start < 0 <= start + extent else start + extent
    return (paddle.to_tensor(start), paddle.to_tensor(end)) if traced else (start, end)


def slice_(x: Tensor, axis: int, start: int, size: int, step: int = 1, traced: int = 0) -> Tensor:
    first, last = _ends(x, axis, start, max((size - 1) * step + 1, 0), traced)
    return x[_along(x, axis, slice(first, last, step))]


def update_slice(
    x: Tensor, update: Tensor, axis: int, start: int, inplace: int = 0, traced: int = 0
) -> Tensor:
    first, last = _ends(x, axis, start, update.shape[axis], traced)
    if inplace:
        x[_along(x, axis, slice(first, last))] = update
        return x
    return paddle.slice_scatter(x, update, [axis % x.ndim], [first], [last], [1])


def transpose(x: Tensor, perm: Axes = None) -> Tensor:
    return x.T if perm is None else x.transpose(list(perm))


def cross_entropy(
    x: Tensor,
    targets: Tensor,
    weights: Tensor | None = None,
    *,
    reduction: str,
    ignore: int = -100,
    smoothing: float = 0.0,
) -> Tensor:
    if smoothing and (weights is not None or ignore != -100 or x.ndim > 2 or reduction == "none"):
        raise UnsupportedError(
            "Paddle smooths by soft labels, which have other rules for weights, ignoring and shape"
        )
    classes = 1 if x.ndim > 2 else -1
    return functional.cross_entropy(
        x, targets, weights, ignore, reduction, axis=classes, label_smoothing=smoothing
    )


def nll(
    x: Tensor, targets: Tensor, weights: Tensor | None = None, *, reduction: str, ignore: int = -100
) -> Tensor:
    if x.ndim < 2 or targets.dtype != paddle.int64:
        raise UnsupportedError("Paddle's nll_loss takes a batch, and i64 targets only")
    return functional.nll_loss(x, targets, weights, ignore, reduction)


def add(
    x: Tensor, y: Tensor | None = None, scalar: float = 0, inplace: int = 0, traced: int = 0
) -> Tensor:
    if y is None and not traced:
        return x.scale_(bias=scalar) if inplace else x + scalar
    y = paddle.to_tensor(scalar, x.dtype) if y is None else y
    return x.add_(y) if inplace else x + y


def mul(
    x: Tensor, y: Tensor | None = None, scalar: float = 1, inplace: int = 0, traced: int = 0
) -> Tensor:
    if y is None and not traced:
        return x.scale_(scalar) if inplace else x * scalar
    y = paddle.to_tensor(scalar, x.dtype) if y is None else y
    return x.multiply_(y) if inplace else x * y


def bias_add(x: Tensor, bias: Tensor, axis: int = -1) -> Tensor:
    later = list(range(1, x.ndim - axis % x.ndim))
    return x + (bias.unsqueeze(later) if later else bias)


def clamp(
    x: Tensor, low: float | None = None, high: float | None = None, inplace: int = 0
) -> Tensor:
    return x.clip_(low, high) if inplace else x.clip(low, high)


def fill(x: Tensor, scalar: float, inplace: int = 0, traced: int = 0) -> Tensor:
    if inplace and traced:
        raise UnsupportedError("Paddle's fill_ takes a Python number only")
    if inplace:
        return x.fill_(scalar)
    return paddle.full_like(x, paddle.to_tensor(scalar, x.dtype) if traced else scalar)


def layer_norm(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    axis: int = -1,
    eps: float = 1e-5,
) -> Tensor:
    # Paddle keeps these two flat, however many dimensions they cover.
    weight, bias = (t if t is None or t.ndim == 1 else t.flatten() for t in (weight, bias))
    return functional.layer_norm(x, list(x.shape[axis:]), weight, bias, eps)


def batch_norm(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    mean: Tensor | None = None,
    variance: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    training = mean is None
    if training:  # It needs running statistics to update, which a layer keeps as plain tensors.
        mean, variance = paddle.zeros([x.shape[1]], x.dtype), paddle.ones([x.shape[1]], x.dtype)
    return functional.batch_norm(x, mean, variance, weight, bias, training, epsilon=eps)


def _reduction(call: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def reduce(x: Tensor, axis: Axes = None, keepdims: int = 0) -> Tensor:
        return call(x, axis=_axes(axis), keepdim=bool(keepdims))

    return reduce


def sum_(x: Tensor, axis: Axes = None, keepdims: int = 0) -> Tensor:
    if x.dtype in (paddle.uint8, paddle.int8, paddle.int16):
        raise UnsupportedError("Paddle documents that sums widen i32, but not u8, i8 and i16")
    return _reduction(paddle.sum)(x, axis, keepdims)


def _extreme(usual: Callable[..., Tensor], sharing: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """`max` and `min` give each winner the whole gradient, and only `amax` and `amin` share it."""
    return _reduction(lambda x, **how: (usual if x.stop_gradient else sharing)(x, **how))


def _axes(axis: Axes) -> int | list[int] | None:
    if axis is None:
        return None
    return axis[0] if len(axis) == 1 else list(axis)


def norm(x: Tensor, axis: Axes = None, keepdims: int = 0, ord: float = 2) -> Tensor:
    return paddle.linalg.vector_norm(x, float(ord), _axes(axis), bool(keepdims))


def attention(
    query: Tensor, key: Tensor, value: Tensor, causal: int = 0, scale: float | None = None
) -> Tensor:
    """Paddle has the sequence before the heads."""
    swapped = [x.transpose([0, 2, 1, 3]) for x in (query, key, value)]
    y = functional.scaled_dot_product_attention(*swapped, is_causal=bool(causal), scale=scale)
    return y.transpose([0, 2, 1, 3])


CALLS: dict[str, Callable[..., Any]] = {
    "gather": gather,
    "gather_along": gather_along,
    "embedding": embedding,
    "scatter_add": scatter_add,
    "slice": slice_,
    "update_slice": update_slice,
    "concat": lambda *parts, axis: paddle.concat(list(parts), axis),
    "reshape": lambda x, shape: x.reshape(list(shape)),
    "reshape_like": lambda x, like: x.reshape(like.shape),
    "flatten": lambda x, start=0, end=-1: x.flatten(start, end),
    "squeeze": lambda x, axis=None: x.squeeze(_axes(axis)),
    "expand_dims": lambda x, axis: x.unsqueeze(axis),
    "transpose": transpose,
    "cross_entropy": cross_entropy,
    "nll": nll,
    "mse": lambda x, target, reduction: functional.mse_loss(x, target, reduction),
    "log_softmax": lambda x, axis: functional.log_softmax(x, axis),
    "softmax": lambda x, axis: functional.softmax(x, axis),
    "add": add,
    "mul": mul,
    "div": lambda x, y: x / y,
    "sqrt": lambda x: x.sqrt(),
    "bias_add": bias_add,
    "matmul": lambda a, b: a @ b,
    "relu": lambda x, inplace=0: functional.relu_(x) if inplace else functional.relu(x),
    "gelu": lambda x, approximate: functional.gelu(x, approximate == "tanh"),
    "clamp": clamp,
    "astype": lambda x, dtype: x.astype(dtype.name),
    "fill": fill,
    "layer_norm": layer_norm,
    "batch_norm": batch_norm,
    "conv2d": lambda *operands, **arguments: functional.conv2d(*operands, **arguments),
    "attention": attention,
    "sum": sum_,
    "mean": _reduction(paddle.mean),
    "max": _extreme(paddle.max, paddle.amax),
    "min": _extreme(paddle.min, paddle.amin),
    "argmax": lambda x, axis=None, keepdims=0: paddle.argmax(x, axis, bool(keepdims)),
    "all": _reduction(paddle.all),
    "any": _reduction(paddle.any),
    "norm": norm,
    "cumsum": lambda x, axis: paddle.cumsum(x, axis, dtype=x.dtype),
}
