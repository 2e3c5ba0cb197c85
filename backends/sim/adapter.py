"""The adapter of `sim`. Its native tensor is `Sharded` itself."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib.metadata import version
from typing import Any

from sbpcheck.backends.protocol import Backend, Program
from sbpcheck.backends.sim import engine
from sbpcheck.backends.sim.network import Network
from sbpcheck.oracle.ops import OPS
from sbpcheck.oracle.tape import Tape
from sbpcheck.oracle.tensor import Sharded


class Sim(Backend[Sharded]):
    name = "sim"

    def __init__(self) -> None:
        self._network = Network()
        self._tape: Tape[Sharded] | None = None

    def version(self) -> str:
        return version("sbpcheck")

    def place(self, tensor: Sharded) -> Sharded:
        return tensor

    def read(self, tensor: Sharded) -> Sharded:
        return tensor

    def ops(self) -> Mapping[str, Callable[..., Sharded]]:
        return {name: partial(self._step, name) for name in OPS}

    def backward(
        self,
        program: Program[Sharded],
        inputs: Sequence[Sharded],
        wanted: Sequence[int],
        cotangent: Sharded,
    ) -> tuple[list[Sharded], list[Sharded]]:
        self._tape = tape = Tape(self.apply)
        try:
            outputs = program(inputs)
        finally:
            self._tape = None
        return outputs, tape.gradients(outputs[-1], cotangent, [inputs[n] for n in wanted])

    def apply(self, op: str, *operands: Sharded, **arguments: Any) -> Sharded:
        """Every op goes through here, those of backward too. Override it to plant a fault."""
        return engine.apply(self.split_rule, self._network, op, *operands, **arguments)

    def _step(self, op: str, *operands: Sharded, **arguments: Any) -> Sharded:
        return (self._tape or self).apply(op, *operands, **arguments)
