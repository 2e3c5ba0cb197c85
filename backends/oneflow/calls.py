"""Each op as users write it in OneFlow. `flow._C` has those that it exports nowhere else."""

from collections.abc import Callable
from typing import Any

import oneflow as flow

from sbpcheck.backends.oneflow.translation import Tensor, to_flow_dtype
from sbpcheck.backends.protocol import UnsupportedError

Axes = tuple[int, ...] | None
functional = flow.nn.functional


def embedding(table: Tensor, indices: Tensor, padding: int | None = None, scale: int = 0) -> Tensor:
    return functional.embedding(indices, table, padding, scale_grad_by_freq=bool(scale))


def scatter_add(x: Tensor, indices: Tensor, updates: Tensor, axis: int, inplace: int = 0) -> Tensor:
    return (x.scatter_add_ if inplace else x.scatter_add)(axis, indices, updates)


def partial_fc_sample(weight: Tensor, labels: Tensor, samples: int) -> Tensor:
    raise UnsupportedError("distributed_partial_fc_sample has a kernel for CUDA only")


def _span(x: Tensor, axis: int, start: int, extent: int, step: int = 1) -> tuple[slice, ...]:
    end = None if start < 0 <= start + extent else start + extent
    return (slice(None),) * (axis % len(x.shape)) + (slice(start, end if extent else start, step),)


def slice_(x: Tensor, axis: int, start: int, size: int, step: int = 1) -> Tensor:
    if step == 1:
        return x.narrow(axis, start, size)
    return x[_span(x, axis, start, max((size - 1) * step + 1, 0), step)]


def update_slice(x: Tensor, update: Tensor, axis: int, start: int, inplace: int = 0) -> Tensor:
    y = x if inplace else x.clone()
    y[_span(x, axis, start, update.shape[axis])] = update
    return y


def squeeze(x: Tensor, axis: Axes = None) -> Tensor:
    return flow.squeeze(x) if axis is None else flow.squeeze(x, axis)


def transpose(x: Tensor, perm: Axes = None) -> Tensor:
    return flow.permute(x, tuple(reversed(range(x.ndim))) if perm is None else perm)


def cross_entropy(
    x: Tensor,
    targets: Tensor,
    weights: Tensor | None = None,
    *,
    reduction: str,
    ignore: int = -100,
    smoothing: float = 0,
) -> Tensor:
    return functional.cross_entropy(x, targets, weights, ignore, reduction, float(smoothing))


def nll(
    x: Tensor, targets: Tensor, weights: Tensor | None = None, *, reduction: str, ignore: int = -100
) -> Tensor:
    return flow._C.nll_loss(x, targets, weights, ignore, reduction)  # all that NLLLoss does


def _scalar(x: Tensor, scalar: float, traced: int) -> Any:
    """A Python number; or as a run-time value, a replicated 0-d tensor."""
    if not traced:
        return scalar
    whole = [flow.sbp.broadcast] * len(x.sbp)
    return flow.full((1,), scalar, dtype=x.dtype, placement=x.placement, sbp=whole).reshape(())


def add(
    x: Tensor, y: Tensor | None = None, scalar: float = 0, inplace: int = 0, traced: int = 0
) -> Tensor:
    return (x.add_ if inplace else x.add)(_scalar(x, scalar, traced) if y is None else y)


def mul(
    x: Tensor, y: Tensor | None = None, scalar: float = 1, inplace: int = 0, traced: int = 0
) -> Tensor:
    return (x.mul_ if inplace else x.mul)(_scalar(x, scalar, traced) if y is None else y)


def clamp(
    x: Tensor, low: float | None = None, high: float | None = None, inplace: int = 0
) -> Tensor:
    return (flow.clamp_ if inplace else flow.clamp)(x, low, high)


def fill(x: Tensor, scalar: float, inplace: int = 0, traced: int = 0) -> Tensor:
    if inplace or traced:
        return (x if inplace else x.detach().clone()).fill_(_scalar(x, scalar, traced))
    return flow.full_like(x, scalar)


def layer_norm(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    axis: int = -1,
    eps: float = 1e-5,
) -> Tensor:
    return functional.layer_norm(x, tuple(x.shape)[axis:], weight, bias, eps)


def batch_norm(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    mean: Tensor | None = None,
    variance: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    return functional.batch_norm(x, mean, variance, weight, bias, training=mean is None, eps=eps)


def _reduction(whole: Callable[..., Tensor], along: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def reduce(x: Tensor, axis: Axes = None, keepdims: int = 0) -> Tensor:
        if axis is None and not keepdims:
            return whole(x)
        return along(x, list(range(x.ndim) if axis is None else axis), bool(keepdims))

    return reduce


def argmax(x: Tensor, axis: int | None = None, keepdims: int = 0) -> Tensor:
    if axis is None and keepdims:
        raise UnsupportedError("OneFlow documents that argmax ignores keepdim without a dim")
    return flow.argmax(x, axis, bool(keepdims))


def norm(x: Tensor, axis: Axes = None, keepdims: int = 0, ord: float = 2) -> Tensor:
    return flow.linalg.vector_norm(x, ord, axis, bool(keepdims))


CALLS: dict[str, Callable[..., Any]] = {
    "gather": lambda x, indices, axis: flow._C.gather(x, indices, axis % x.ndim),
    "gather_along": lambda x, indices, axis: flow.gather(x, axis, indices),
    "embedding": embedding,
    "scatter_add": scatter_add,
    "partial_fc_sample": partial_fc_sample,
    "slice": slice_,
    "update_slice": update_slice,
    "concat": lambda *parts, axis: flow.cat(parts, axis),
    "reshape": lambda x, shape: flow.reshape(x, shape),
    "reshape_like": lambda x, like: flow._C.reshape_like(x, like),
    "flatten": lambda x, start=0, end=-1: flow.flatten(x, start, end),
    "squeeze": squeeze,
    "expand_dims": lambda x, axis: flow.unsqueeze(x, axis),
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
    "bias_add": lambda x, bias, axis=-1: flow._C.bias_add(x, bias, axis % x.ndim),
    "matmul": lambda a, b: flow.matmul(a, b),
    "relu": lambda x, inplace=0: functional.relu(x, bool(inplace)),
    "gelu": lambda x, approximate: functional.gelu(x, approximate=approximate),
    "clamp": clamp,
    "astype": lambda x, dtype: x.to(to_flow_dtype(dtype)),
    "fill": fill,
    "layer_norm": layer_norm,
    "batch_norm": batch_norm,
    "conv2d": lambda *operands, **arguments: functional.conv2d(*operands, **arguments),
    "sum": _reduction(flow.sum, flow.sum),
    "mean": _reduction(flow.mean, flow.mean),
    "max": _reduction(flow.max, flow.amax),
    "min": _reduction(flow.min, flow.amin),
    "argmax": argmax,
    "all": _reduction(flow.all, flow.all),
    "any": _reduction(flow.any, flow.any),
    "norm": norm,
    "cumsum": lambda x, axis: flow.cumsum(x, axis, dtype=x.dtype),  # or integers become i64
}
