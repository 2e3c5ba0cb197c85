"""How one definition runs on every engine.

An engine is whatever applies ops to one kind of tensor: the oracle applies them to references,
`sim` to shards, and type inference to bare types. A definition sees each tensor as a `Tracer`, and
whatever it calls on a tracer goes to that tensor's engine.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, TypeVar

from sbpcheck.oracle.tensors.tensor import TensorType


class Typed(Protocol):
    """A tensor of any engine."""

    @property
    def type(self) -> TensorType: ...


T = TypeVar("T", bound=Typed)
# An engine: `apply(name, *operands, **arguments)` runs the op or the primitive of that name.
Apply: TypeAlias = Callable[..., T]


@dataclass(slots=True, eq=False)
class Tracer:
    apply: Apply[Any]
    tensor: Typed

    @property
    def type(self) -> TensorType:
        return self.tensor.type


@dataclass(frozen=True, kw_only=True)
class Operation:
    """What ops and primitives have in common. Their functions take operands, then arguments."""

    name: str
    # From the cotangent, the result and the operands as tracers: each one's gradient, or None.
    gradient: Callable[..., Sequence[Tracer | None]] | None = None

    def bind(self, *operands: Tracer, **arguments: Any) -> Tracer:
        """Run it on its operands' engine. Definitions call its typed wrapper, and not this."""
        apply = operands[0].apply
        return Tracer(apply, apply(self.name, *[x.tensor for x in operands], **arguments))

    def bind_on(self, apply: Apply[Any], **arguments: Any) -> Tracer:
        """The same, for one that has no operands."""
        return Tracer(apply, apply(self.name, **arguments))


def trace(function: Callable[..., Any], apply: Apply[Any], *tensors: Any, **arguments: Any) -> Any:
    """Call a function of tracers with an engine's own tensors, and return those.

    With no tensors to carry it, the function gets the engine itself.
    """
    tracers = [_wrapped(apply, x) for x in tensors] or [apply]
    return _unwrapped(function(*tracers, **arguments))


def _wrapped(apply: Apply[Any], value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(Tracer(apply, tensor) for tensor in value)
    return Tracer(apply, value)


def _unwrapped(value: Any) -> Any:
    if isinstance(value, Tracer):
        return value.tensor
    return None if value is None else tuple(map(_unwrapped, value))


def as_results(made: Any) -> Sequence[Any]:
    """An op's one result, or its several."""
    return made if isinstance(made, tuple) else (made,)
