"""The reverse-mode tape that the oracle and `sim` share. The rules are the ops' own."""

from collections.abc import Mapping, Sequence
from typing import Any, Generic

from sbpcheck.oracle.ops import OPS
from sbpcheck.oracle.ops.definition import Apply, T


class Tape(Generic[T]):
    """Runs ops on an engine and remembers them. The engine returns a new object for each op."""

    def __init__(self, apply: Apply[T]) -> None:
        self._apply = apply
        self._entries: list[tuple[str, Sequence[T], Mapping[str, Any], T]] = []

    def apply(self, op: str, *operands: T, **arguments: Any) -> T:
        result = self._apply(op, *operands, **arguments)
        self._entries.append((op, operands, arguments, result))
        return result

    def gradients(self, result: T, cotangent: T, inputs: Sequence[T]) -> list[T]:
        """The gradients of `inputs`, each of which `result` must depend on."""
        found = {id(result): cotangent}
        for op, operands, arguments, value in reversed(self._entries):
            if id(value) not in found:
                continue
            shares = OPS[op].gradient(self._apply, found[id(value)], *operands, **arguments)
            for operand, share in zip(operands, shares, strict=True):
                if share is not None:
                    # Paths can only meet behind an op with two float operands, and none has.
                    assert id(operand) not in found, "two gradients of one value must be added"
                    found[id(operand)] = share
        return [found[id(tensor)] for tensor in inputs]
