"""Telling JAX's refusals of the user's own call from its internal errors."""

import re
import traceback
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

import jax
from jax import Array, lax

from sbpcheck.backends.jax.placing import cast

_REFUSALS = re.compile(
    "|".join(
        [
            r"(unreduced|reduced|unreduced/reduced) rule for [\w-]+ is not implemented",
            "Incompatible types for matmul arguments",  # stacks that are split in different ways
            "randint only accepts integer dtypes",
            "Cannot save arrays with zero size",  # Orbax
        ]
    )
)
_COTANGENT = re.compile("unexpected JAX type .* for argument to VJP function")
_GRADTO = "Custom VJP bwd rule must produce an output with the same type"
# What only a call can meet. JAX raises these on purpose, as plain errors.
_CALL_REFUSALS = re.compile(
    "|".join(
        [
            "not evenly divisible|evenly divide|should be divisible",
            "is not found in mesh|unbound axis name",
            "must be equal to the mesh|should match the mesh",
            "incompatible devices",
            "in_specs passed to shard_map.* does not match the specs of the input",
            "can only (refer to|contain) (Auto|Explicit|AxisType)|acts as an assert",
            "[Pp]lease (specify|pass|use|provide)|out_sharding",
            "unreduced",
        ]
    )
)
# These take no `out_sharding`, and so must lay out the values that they make on the way themselves.
_COMPOSED = {"_argmax", "dot_product_attention"}


def is_type_error(error: Exception) -> bool:
    """Whether the sharding rules of Explicit axes reject a call. The class is not public."""
    return type(error).__name__ == "ShardingTypeError"


def is_from_xla(error: Exception) -> bool:
    """Whether the compiler or a device raised it, and not JAX's Python."""
    return type(error).__name__ in ("JaxRuntimeError", "XlaRuntimeError")


def lacks_a_layout(error: Exception) -> bool:
    """Whether JAX asks for an `out_sharding`, or finds that its own uses an axis twice."""
    words = ("out_sharding", "illegally sharded result")
    return is_type_error(error) and any(each in str(error) for each in words)


def pulled_back(pull_back: Callable[[Array], Iterable[Array]], cotangent: Array) -> list[Array]:
    """The backward pass, in a frame by which `refusal` knows its errors."""
    return list(pull_back(cotangent))


def differentiated(call: Callable[..., Any], operands: Sequence[Array], accepted: bool) -> Any:
    """A step inside `jax.vjp`. If only its derivative is refused, the user's call was not.

    `accepted` says that JAX has already taken the same call without a derivative.
    """
    try:
        return call(*operands)
    except Exception as error:
        if refusal(error):
            if not accepted:
                call(*map(lax.stop_gradient, operands))
            _raise_from_derivative(error)
        raise


def _raise_from_derivative(error: Exception) -> NoReturn:
    raise error


def refusal(error: Exception) -> str | None:
    message = " ".join(str(error).split())
    frames = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
    if _COTANGENT.match(message):  # Only the outermost pass starts from the user's cotangent.
        return message if frames.count(pulled_back.__code__) < 2 else None
    if message.startswith(_GRADTO):
        return message
    if not (is_type_error(error) or _REFUSALS.match(message)):
        return None
    # JAX writes the derivatives itself. The user's only call in them is the cast of `gradto=`.
    backward = pulled_back.__code__ in frames and cast.__code__ not in frames
    derivative = backward or _raise_from_derivative.__code__ in frames
    inner = lacks_a_layout(error) and any(frame.co_name in _COMPOSED for frame in frames)
    return None if derivative or inner else message


def call_refusal(error: Exception) -> str | None:
    """Any function may have asked for the very thing that is refused."""
    message = " ".join(str(error).split())
    if isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError):
        return f"it needs its arguments' values, and so an eager mode: {type(error).__name__}"
    on_purpose = isinstance(error, ValueError | TypeError) and _CALL_REFUSALS.search(message)
    if on_purpose or is_type_error(error) or isinstance(error, NotImplementedError):
        return message or type(error).__name__
    return refusal(error)
