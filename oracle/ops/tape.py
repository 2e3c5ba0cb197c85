"""The reverse-mode tape that the oracle and `sim` share. The rules are the ops' own."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic

from sbpcheck.oracle.ops.primitives.arithmetic import add
from sbpcheck.oracle.ops.registry import OPS, PRIMITIVES
from sbpcheck.oracle.ops.tracing import Apply, T, trace


class Tape(Generic[T]):
    """Runs ops on an engine and remembers them. The engine returns a new object for each op."""

    def __init__(self, apply: Apply[T]) -> None:
        self._apply = apply
        self._entries: list[tuple[str, Sequence[T], Mapping[str, Any], Any]] = []

    def apply(self, op: str, *operands: T, **arguments: Any) -> T:
        result = self._apply(op, *operands, **arguments)
        self._entries.append((op, operands, arguments, result))
        return result

    def gradients(self, result: T, cotangent: T, inputs: Sequence[T]) -> list[T]:
        """The gradients of `inputs`, each of which `result` must depend on."""
        found = self._backward(result, cotangent, inputs)
        return [found[id(tensor)] for tensor in inputs]

    def _backward(self, result: T, cotangent: T, inputs: Sequence[T]) -> dict[int, T]:
        varying = {id(tensor) for tensor in inputs}
        for op, operands, _, value in self._entries:
            if _last(value).type.kind == "float" and any(
                id(x) in varying for x in _variables(op, operands)
            ):
                varying.add(id(_last(value)))

        found = {id(result): cotangent}
        for op, operands, arguments, value in reversed(self._entries):
            if (key := id(_last(value))) not in found or key not in varying:
                continue
            shares = self._shares(op, found[key], value, operands, arguments)
            for x, share in zip(operands, shares, strict=True):
                if share is not None and id(x) in varying:
                    met = found.get(id(x))
                    found[id(x)] = share if met is None else trace(add, self._apply, met, share)
        return found

    def _shares(
        self, op: str, cotangent: T, value: Any, operands: Sequence[T], arguments: Mapping[str, Any]
    ) -> Sequence[T | None]:
        if rule := (PRIMITIVES.get(op) or OPS[op]).gradient:
            shares: Sequence[T | None] = trace(
                rule, self._apply, cotangent, value, *operands, **arguments
            )
            return shares
        # With no rule of its own, an op has the gradient of its definition.
        inner = Tape(self._apply)
        result = trace(OPS[op].define, inner.apply, *operands, **arguments)
        found = inner._backward(result, cotangent, _variables(op, operands))
        # An operand that is given twice gets its whole gradient once.
        return [found.pop(id(x), None) for x in operands]


class TapeEngine(Generic[T]):
    """Gives an engine the `forward`, `backward` and `detach` of a backend."""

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


def _last(value: Any) -> Any:
    """Of several results, only the last has a gradient."""
    return value[-1] if isinstance(value, tuple) else value


def _variables(op: str, operands: Sequence[T]) -> list[T]:
    constants = OPS[op].constants if op in OPS else ()
    return [x for n, x in enumerate(operands) if n not in constants and x.type.kind == "float"]
