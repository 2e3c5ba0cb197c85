"""The optimizers, in terms of ops. Their state starts at zero."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from sbpcheck.oracle.ops.calls import Calls

V = TypeVar("V")


@dataclass(frozen=True)
class Sgd:
    rate: float
    momentum: float = 0

    @property
    def state(self) -> tuple[str, ...]:
        return ("momentum",) if self.momentum else ()

    @property
    def sensitivity(self) -> float:
        """By how much its coefficients magnify a relative error in its settings."""
        return 1

    def update(
        self, ops: Calls[V], x: V, gradient: V, state: Sequence[V], step: int
    ) -> tuple[V, list[V]]:
        """The parameter and its state after step number `step`. Before the first, it has none."""
        if state:
            gradient = ops.add(ops.scale(state[0], self.momentum), gradient)
        return self.moved(ops, x, [gradient], step), [gradient] if self.momentum else []

    def moved(self, ops: Calls[V], x: V, state: Sequence[V], step: int) -> V:
        """The parameter after a step, from the state after that step."""
        return ops.add(x, ops.scale(state[0], -self.rate))

    def __str__(self) -> str:
        momentum = f" with momentum {self.momentum:g}" if self.momentum else ""
        return f"SGD at {self.rate:g}{momentum}"


@dataclass(frozen=True)
class Adam:
    rate: float
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8

    @property
    def state(self) -> tuple[str, ...]:
        return "first moment", "second moment"

    @property
    def sensitivity(self) -> float:
        return 1 / (1 - max(self.betas))

    def update(
        self, ops: Calls[V], x: V, gradient: V, state: Sequence[V], step: int
    ) -> tuple[V, list[V]]:
        moments = []
        for n, term in enumerate([gradient, ops.mul(gradient, gradient)]):
            moment = ops.scale(term, 1 - self.betas[n])
            if state:
                moment = ops.add(ops.scale(state[n], self.betas[n]), moment)
            moments.append(moment)
        return self.moved(ops, x, moments, step), moments

    def moved(self, ops: Calls[V], x: V, state: Sequence[V], step: int) -> V:
        first, second = (1 - beta**step for beta in self.betas)
        spread = ops.scale(ops.sqrt(state[1]), 1 / math.sqrt(second))
        direction = ops.div(state[0], ops.shift(spread, self.eps))
        return ops.add(x, ops.scale(direction, -self.rate / first))

    def __str__(self) -> str:
        return f"Adam at {self.rate:g}"


Optimizer: TypeAlias = Sgd | Adam
