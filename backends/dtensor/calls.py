"""Each op as users write it in PyTorch. The same calls work on plain tensors."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from sbpcheck.backends.dtensor.translation import to_torch_dtype
from sbpcheck.backends.protocol import UnsupportedError
from sbpcheck.oracle.tensors.dtypes import DType

Axes = tuple[int, ...] | None


def gather(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    if indices.ndim == 1:
        return torch.index_select(x, axis, indices)
    return x[(slice(None),) * (axis % x.ndim) + (indices,)]


def gather_along(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    return torch.gather(x, axis, indices)


def embedding(table: Tensor, indices: Tensor, padding: int | None = None, scale: int = 0) -> Tensor:
    return functional.embedding(indices, table, padding, scale_grad_by_freq=bool(scale))


def scatter_add(x: Tensor, indices: Tensor, updates: Tensor, axis: int, inplace: int = 0) -> Tensor:
    return (x.scatter_add_ if inplace else x.scatter_add)(axis, indices, updates)


def slice_(x: Tensor, axis: int, start: int, size: int, step: int = 1, traced: int = 0) -> Tensor:
    extent = max((size - 1) * step + 1, 0)
    part = x.narrow(axis, torch.tensor(start), extent) if traced else x.narrow(axis, start, extent)
    return (
        part if step == 1 else part[(slice(None),) * (axis % x.ndim) + (slice(None, None, step),)]
    )


def update_slice(x: Tensor, update: Tensor, axis: int, start: int, inplace: int = 0) -> Tensor:
    if inplace:
        x.narrow(axis, start, update.shape[axis]).copy_(update)
        return x
    end = start + update.shape[axis]
    return x.slice_scatter(update, axis, start, None if start < 0 <= end else end)


def squeeze(x: Tensor, axis: Axes = None) -> Tensor:
    if axis is None:
        return x.squeeze()
    return x.squeeze(axis[0]) if len(axis) == 1 else x.squeeze(axis)


def transpose(x: Tensor, perm: Axes = None) -> Tensor:
    if perm is None:
        return x.t() if x.ndim <= 2 else x.permute(*reversed(range(x.ndim)))
    moved = [axis for dim, axis in enumerate(perm) if axis % x.ndim != dim]
    return x.transpose(moved[0], moved[1]) if len(moved) == 2 else x.permute(perm)


def _need_long(targets: Tensor) -> None:
    if targets.dtype != torch.int64:
        raise UnsupportedError("PyTorch's losses take i64 targets only")


def cross_entropy(
    x: Tensor,
    targets: Tensor,
    weights: Tensor | None = None,
    *,
    reduction: str,
    ignore: int = -100,
    smoothing: float = 0.0,
) -> Tensor:
    _need_long(targets)
    return functional.cross_entropy(
        x, targets, weights, ignore_index=ignore, reduction=reduction, label_smoothing=smoothing
    )


def nll(
    x: Tensor, targets: Tensor, weights: Tensor | None = None, *, reduction: str, ignore: int = -100
) -> Tensor:
    _need_long(targets)
    return functional.nll_loss(x, targets, weights, ignore_index=ignore, reduction=reduction)


def _scalar(x: Tensor, scalar: float, traced: int) -> Any:
    """A Python number; or as a run-time value, a plain 0-d tensor."""
    return torch.tensor(scalar, dtype=x.dtype, device=x.device) if traced else scalar


def add(
    x: Tensor, y: Tensor | None = None, scalar: float = 0, inplace: int = 0, traced: int = 0
) -> Tensor:
    return (x.add_ if inplace else x.add)(_scalar(x, scalar, traced) if y is None else y)


def mul(
    x: Tensor, y: Tensor | None = None, scalar: float = 1, inplace: int = 0, traced: int = 0
) -> Tensor:
    return (x.mul_ if inplace else x.mul)(_scalar(x, scalar, traced) if y is None else y)


def bias_add(x: Tensor, bias: Tensor, axis: int = -1) -> Tensor:
    return x + bias[(slice(None),) + (None,) * (x.ndim - 1 - axis % x.ndim)]


def clamp(
    x: Tensor, low: float | None = None, high: float | None = None, inplace: int = 0
) -> Tensor:
    return x.clamp_(low, high) if inplace else x.clamp(low, high)


def astype(x: Tensor, dtype: DType) -> Tensor:
    return x.to(to_torch_dtype(dtype))


def fill(x: Tensor, scalar: float, inplace: int = 0, traced: int = 0) -> Tensor:
    if inplace or traced:
        return (x if inplace else x.detach().clone()).fill_(_scalar(x, scalar, traced))
    return torch.full_like(x, scalar)


def layer_norm(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    axis: int = -1,
    eps: float = 1e-5,
) -> Tensor:
    return functional.layer_norm(x, x.shape[axis:], weight, bias, eps)


def batch_norm(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    mean: Tensor | None = None,
    variance: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    return functional.batch_norm(x, mean, variance, weight, bias, training=mean is None, eps=eps)


def _keeping(keepdims: int) -> dict[str, Any]:
    """A script shows these calls, so they name no argument that is at its default."""
    return {"keepdim": True} if keepdims else {}


def _along(axis: Axes | int) -> dict[str, Any]:
    return {} if axis is None else {"dim": axis}


def _reduction(whole: Callable[..., Tensor], along: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def reduce(x: Tensor, axis: Axes = None, keepdims: int = 0) -> Tensor:
        if axis is None and not keepdims:
            return whole(x)
        axes = tuple(range(x.ndim)) if axis is None else axis
        return along(x, axes[0] if len(axes) == 1 else axes, **_keeping(keepdims))

    return reduce


def _truth(call: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def reduce(x: Tensor, axis: Axes = None, keepdims: int = 0) -> Tensor:
        if x.dtype == torch.uint8:
            raise UnsupportedError("PyTorch documents that all and any of u8 give u8, not bool")
        return _reduction(call, call)(x, axis, keepdims)

    return reduce


def norm(x: Tensor, axis: Axes = None, keepdims: int = 0, ord: float = 2) -> Tensor:
    result: Tensor = torch.linalg.vector_norm(x, ord, **_along(axis), **_keeping(keepdims))
    return result


def classes_of(ndim: int, arguments: dict[str, Any]) -> int:
    """The dimension of a loss that `loss_parallel()` is for."""
    return int(arguments.get("axis", min(1, ndim - 1)) % ndim)


LOSSES = ("cross_entropy", "nll", "log_softmax")


def cumsum(x: Tensor, axis: int) -> Tensor:
    return x.cumsum(axis) if x.is_floating_point() else x.cumsum(axis, dtype=x.dtype)


def attention(
    query: Tensor, key: Tensor, value: Tensor, causal: int = 0, scale: float | None = None
) -> Tensor:
    """On CPUs, what `SDPBackend.MATH` runs: DTensor has no backward for their fused kernel."""
    if query.device.type != "cpu":
        return functional.scaled_dot_product_attention(
            query, key, value, is_causal=bool(causal), scale=scale
        )
    return torch._scaled_dot_product_attention_math(
        query, key, value, is_causal=bool(causal), scale=scale
    )[0]


CALLS: dict[str, Callable[..., Any]] = {
    "gather": gather,
    "gather_along": gather_along,
    "embedding": embedding,
    "scatter_add": scatter_add,
    "slice": slice_,
    "update_slice": update_slice,
    "concat": lambda *parts, axis: torch.cat(parts, axis),
    "reshape": lambda x, shape: x.reshape(shape),
    "reshape_like": lambda x, like: x.reshape_as(like),
    "flatten": lambda x, start=0, end=-1: x.flatten(start, end),
    "squeeze": squeeze,
    "expand_dims": lambda x, axis: x.unsqueeze(axis),
    "transpose": transpose,
    "cross_entropy": cross_entropy,
    "nll": nll,
    "mse": lambda x, target, reduction: functional.mse_loss(x, target, reduction=reduction),
    "log_softmax": lambda x, axis: functional.log_softmax(x, axis),
    "softmax": lambda x, axis: functional.softmax(x, axis),
    "add": add,
    "mul": mul,
    "div": lambda x, y: x / y,
    "sqrt": lambda x: x.sqrt(),
    "bias_add": bias_add,
    "matmul": lambda a, b: a @ b,
    "relu": lambda x, inplace=0: functional.relu(x, bool(inplace)),
    "gelu": lambda x, approximate: functional.gelu(x, approximate=approximate),
    "clamp": clamp,
    "astype": astype,
    "fill": fill,
    "layer_norm": layer_norm,
    "batch_norm": batch_norm,
    "conv2d": lambda *operands, **arguments: functional.conv2d(*operands, **arguments),
    "attention": attention,
    "sum": _reduction(torch.sum, torch.sum),
    "mean": _reduction(torch.mean, torch.mean),
    "max": _reduction(torch.max, torch.amax),
    "min": _reduction(torch.min, torch.amin),
    "argmax": lambda x, axis=None, keepdims=0: x.argmax(**_along(axis), **_keeping(keepdims)),
    "all": _truth(torch.all),
    "any": _truth(torch.any),
    "norm": norm,
    "cumsum": cumsum,
}
