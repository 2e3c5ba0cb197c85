"""Telling the errors that torch raises on purpose from its failures.

Both are RuntimeError, so only the words tell them apart, and the call that they answer. If the user
asks for a view that DTensor cannot make, that is a refusal. If `matmul` asks, it is a failure.
"""

import re
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch._dynamo
from torch._subclasses.fake_tensor import DataDependentOutputException, DynamicOutputShapeException

from sbpcheck.backends.dtensor.calls import LOSSES
from sbpcheck.backends.dtensor.collectives import COLLECTIVES

VIEWS = ("reshape", "reshape_like", "flatten", "squeeze", "expand_dims", "transpose")
_STATEFUL = (
    "sbpcheck.backends.dtensor.machinery",
    "torch.distributed._functional_collectives",
    "torch.distributed.device_mesh",
    "torch.distributed.distributed_c10d",
)


@dataclass(frozen=True)
class Call:
    """What the user asked for: an op or its gradient. The name is empty if it is not known."""

    op: str = ""
    operands: Sequence[Any] = ()
    arguments: Mapping[str, Any] = field(default_factory=dict)
    backward: bool = False


def _is_in_place(call: Call) -> bool:
    return bool(call.arguments.get("inplace")) or call.op == "fill"  # which may fill a clone


def _splits_a_dimension_twice(call: Call) -> bool:
    for x in call.operands:
        if not hasattr(x, "placements"):  # Within a graph it may, so torch is not blamed.
            return True
        dims = [p.dim for p in x.placements if hasattr(p, "dim")]
        if len(set(dims)) < len(dims):
            return True
    return False


# Each message, and the calls of which it refuses the very thing that they ask for.
_REFUSALS: list[tuple[list[str], Callable[[Call], bool]]] = [
    (
        [
            "redistributing to Partial is for internal use only",
            r"only Shard to Partial\(sum\) redistribution is supported",  # the same, in torch 2.14
            "only support replicate to PartialSUM for now",
        ],
        lambda call: call.op == "cast",
    ),
    (
        # Forward, `redistribute` has accepted the target by then, and its planner chose this step.
        [
            "Redistribution from one partial type .* is unsupported",
            "redistribute from .* not supported yet",
        ],
        lambda call: call.op == "cast" and call.backward,
    ),
    (
        [
            "Cannot (flatten|unflatten|shard) unevenly (sharded|distributed) tensor",
            "would remove or reshape sharded dimension",
            "Attempted to flatten (unevenly )?sharded dimension",  # the same, in torch 2.8
        ],
        lambda call: call.op in VIEWS,
    ),
    (
        [r"^aten\.(add|mul|relu|clamp\w*|copy|fill|scatter_add)_\..*require placement changes"],
        _is_in_place,
    ),
    (["does not support things like hybrid sharding strategies yet"], _splits_a_dimension_twice),
    (
        [r"^Expected \(.*(Shard|Replicate|Partial).*\) but got \("],  # loss_parallel's targets
        lambda call: call.op in LOSSES,
    ),
    (
        [
            "^Tensors (for P2P )?must be (contiguous|non-overlapping)",
            "^(input|output) tensor has to be contiguous",
        ],
        lambda call: call.op in COLLECTIVES,
    ),
    (
        ["checkpointing related operations are not supported for DTensor with partial placements"],
        lambda call: call.op == "checkpoint",
    ),
    (
        # What an op lacks altogether, whichever casts and views it is made of.
        [
            "does not have a sharding strategy registered",
            "does not support _StridedShard",
            "SyncBatchNorm (layers only work with GPU modules|expected input tensor to be on GPU)",
            r"Number of microbatches \(\d+\) must be greater than or equal to",  # in torch 2.8
            "for tensor parallel convolution",
            "The intermediate results of nll_loss cannot be evenly sharded",
            r"loss_parallel\(\) (expects|only supports|requires exactly|.* is only supported on)",
        ],
        lambda call: True,
    ),
]
# What only a call can meet, beyond all of those.
_CALL_REFUSALS = [
    "got mixed torch.Tensor and DTensor",
    "require placement changes",
    "not supported with DTensor",
    "Attempted to unbind along the sharded dimension",
    "in local_map has a mismatched placements",
    "`placements` must have the same length as `device_mesh.ndim`",
]
_ANY_REFUSAL = re.compile("|".join([*_CALL_REFUSALS, *(x for each, _ in _REFUSALS for x in each)]))


@contextmanager
def noting(running: Callable[[], Call]) -> Iterator[None]:
    """Note on an error the call that it answers. An inner note stays."""
    try:
        yield
    except Exception as error:
        vars(error).setdefault("sbpcheck_call", running())
        raise


def leaves_state(error: Exception) -> bool:
    """Whether it was raised inside a collective or a wrapper, which it may have left half done."""
    call: Call = vars(error).get("sbpcheck_call") or Call()
    frames = traceback.walk_tb(error.__traceback__)
    modules = {str(frame.f_globals.get("__name__")) for frame, _ in frames}
    return call.op in COLLECTIVES or any(module.startswith(_STATEFUL) for module in modules)


def reason_of(error: BaseException, call: Call | None = None) -> str | None:
    call = call or vars(error).get("sbpcheck_call") or Call()
    if isinstance(error, torch._dynamo.exc.TorchDynamoException):
        return _reason_in_graph(error, call)
    message = str(error).partition("\n")[0]
    if message == "Invalid scalar type":  # i16
        return f"gloo has no collectives for this dtype: {message}"
    if re.search("type is not supported for NCCL|Unconvertible NCCL type", message):  # i16
        return f"NCCL has no collectives for this dtype: {message}"
    if re.fullmatch(r'"(\w+_cuda|dot)" not implemented for \'\w+\'', message):
        return f"CUDA has no kernel for this dtype: {message}"
    for patterns, asks_for_it in _REFUSALS:
        if re.search("|".join(patterns), message) and asks_for_it(call):
            return " ".join(message.split())
    return None


def reason_of_call(error: BaseException) -> str | None:
    """Any function may have asked for the very thing that is refused."""
    cause: BaseException | None = error
    while cause is not None:  # DTensor wraps what a sharding rule raises.
        whole = re.sub(r"(?s)^arg DTensor.* in local_map", "an arg in local_map", str(cause))
        message = " ".join(whole.strip().partition("\n")[0].split())
        if isinstance(cause, NotImplementedError) or _ANY_REFUSAL.search(message):
            return message or type(cause).__name__
        if isinstance(cause, DataDependentOutputException | DynamicOutputShapeException):
            return f"DTensor cannot plan {cause.func}, whose result depends on the data"
        cause = cause.__cause__
    return reason_of(error)


def _reason_in_graph(error: BaseException, call: Call) -> str | None:
    """Dynamo wraps what a traced call raises."""
    if declared := re.search(r"UnsupportedError\(.*?'(.*?)'", str(error)):
        return declared[1]
    inner = getattr(error, "inner_exception", None) or error.__cause__ or error.__context__
    while inner is not None:
        if reason := reason_of(inner, call):
            return reason
        inner = inner.__cause__ or inner.__context__
    return None
