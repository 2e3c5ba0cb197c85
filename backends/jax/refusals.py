"""Telling JAX's deliberate refusals from its internal errors."""

import re
import traceback
from collections.abc import Callable, Iterable

from jax import Array

_REFUSALS = re.compile(
    "|".join(
        [
            r"(unreduced|reduced|unreduced/reduced) rule for [\w-]+ is not implemented",
            "device_indices_map doesn't work with unreduced",
            "unexpected JAX type .* for argument to VJP function",
            "Custom VJP bwd rule must produce an output with the same type",
            # A program on several meshes has no current one inside `jax.vjp`.
            "Using PartitionSpec when you are not under a mesh context is not allowed",
            r"Length of device assignment 1 is not .* enter your `jit` into a mesh context",
            "Incompatible types for matmul arguments",  # stacks that are split in different ways
            r"The precision '\w+' is not supported by dot_general on CPU",  # attention in f16
            "randint only accepts integer dtypes",
        ]
    )
)


def is_type_error(error: Exception) -> bool:
    """Whether the sharding rules of Explicit axes reject a call. The class is not public."""
    return type(error).__name__ == "ShardingTypeError"


def pulled_back(pull_back: Callable[[Array], Iterable[Array]], cotangent: Array) -> list[Array]:
    """The backward pass, in a frame by which `refusal` knows its errors."""
    return list(pull_back(cotangent))


def refusal(error: Exception) -> str | None:
    message = " ".join(str(error).split())
    if not is_type_error(error):
        return message if _REFUSALS.match(message) else None
    # JAX writes the backward pass itself, so if that breaks its rules the user is not to blame.
    frames = (frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__))
    own_mistake = pulled_back.__code__ in frames and "not implemented" not in message
    return None if own_mistake else message
