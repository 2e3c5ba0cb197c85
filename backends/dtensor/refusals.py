"""Telling the errors that torch raises on purpose from its failures."""

import re

import torch._dynamo

# Refusals and internal errors are both RuntimeError, so only the words tell them apart.
_REFUSALS = re.compile(
    "|".join(
        [
            "redistributing to Partial is for internal use only",
            r"only Shard to Partial\(sum\) redistribution is supported",  # the same, in torch 2.14
            "Redistribution from one partial type .* is unsupported",
            "redistribute from .* not supported yet",
            "does not have a sharding strategy registered",
            "does not support _StridedShard",
            # Where the user's call is not in place, one inside it that fails is an error.
            r"^aten\.(add|mul|relu|clamp\w*|copy|fill|scatter_add)_\..*require placement changes",
            "Cannot (flatten|unflatten|shard) unevenly (sharded|distributed) tensor",
            "would remove or reshape sharded dimension",
            "Attempted to flatten (unevenly )?sharded dimension",  # the same, in torch 2.8
            "SyncBatchNorm (layers only work with GPU modules|expected input tensor to be on GPU)",
            r"Number of microbatches \(\d+\) must be greater than or equal to",  # in torch 2.8
            "only support replicate to PartialSUM for now",
            "for tensor parallel convolution",
            "does not support things like hybrid sharding strategies yet",
            "The intermediate results of nll_loss cannot be evenly sharded",
            r"loss_parallel\(\) (expects|only supports|requires exactly|.* is only supported on)",
            r"^Expected \(.*(Shard|Replicate|Partial).*\) but got \(",  # loss_parallel's targets
        ]
    )
)


def reason_of(error: BaseException) -> str | None:
    if isinstance(error, torch._dynamo.exc.TorchDynamoException):
        return _reason_in_graph(error)
    message = str(error).partition("\n")[0]
    if message == "Invalid scalar type":  # i16
        return f"gloo has no collectives for this dtype: {message}"
    if re.search("type is not supported for NCCL|Unconvertible NCCL type", message):  # i16
        return f"NCCL has no collectives for this dtype: {message}"
    return " ".join(message.split()) if _REFUSALS.search(message) else None


def _reason_in_graph(error: BaseException) -> str | None:
    """Dynamo wraps what a traced call raises."""
    if declared := re.search(r"UnsupportedError\(.*?'(.*?)'", str(error)):
        return declared[1]
    inner = getattr(error, "inner_exception", None) or error.__cause__ or error.__context__
    while inner is not None:
        if reason := reason_of(inner):
            return reason
        inner = inner.__cause__ or inner.__context__
    return None
