"""An engine for the loop, from nothing but a way to apply an op."""

from collections.abc import Callable, Sequence
from typing import Any, Generic

from sbpcheck.oracle.ops.primitives.definition import Apply, T
from sbpcheck.oracle.ops.tape import Tape


class TapeEngine(Generic[T]):
    def __init__(self, apply: Apply[T]) -> None:
        self._apply = apply
        self._tape: Tape[T] | None = None

    def apply(self, op: str, *operands: T, **arguments: Any) -> T:
        return (self._tape.apply if self._tape else self._apply)(op, *operands, **arguments)

    def forward(self, program: Callable[[Sequence[T]], list[T]], inputs: Sequence[T]) -> list[T]:
        return program(inputs)

    def backward(
        self,
        program: Callable[[Sequence[T]], list[T]],
        inputs: Sequence[T],
        wanted: Sequence[int],
        cotangent: T,
    ) -> tuple[list[T], list[T]]:
        self._tape = tape = Tape(self._apply)
        try:
            outputs = program(inputs)
        finally:
            self._tape = None
        return outputs, tape.gradients(outputs[-1], cotangent, [inputs[n] for n in wanted])

    def detach(self, tensor: T) -> T:
        return tensor
