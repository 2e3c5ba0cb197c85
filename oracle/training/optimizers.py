"""The optimizers, in terms of ops. Their state starts at zero."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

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
        self, apply: Callable[..., V], x: V, gradient: V, state: Sequence[V], step: int
    ) -> tuple[V, list[V]]:
        """The parameter and its state after step number `step`. Before the first, it has none."""
        if state:
            gradient = apply("add", apply("mul", state[0], scalar=self.momentum), gradient)
        return self.moved(apply, x, [gradient], step), [gradient] if self.momentum else []

    def moved(self, apply: Callable[..., V], x: V, state: Sequence[V], step: int) -> V:
        """The parameter after a step, from the state after that step."""
        return apply("add", x, apply("mul", state[0], scalar=-self.rate))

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
        self, apply: Callable[..., V], x: V, gradient: V, state: Sequence[V], step: int
    ) -> tuple[V, list[V]]:
        moments = []
        for n, term in enumerate([gradient, apply("mul", gradient, gradient)]):
            moment = apply("mul", term, scalar=1 - self.betas[n])
            if state:
                moment = apply("add", apply("mul", state[n], scalar=self.betas[n]), moment)
            moments.append(moment)
        return self.moved(apply, x, moments, step), moments

    def moved(self, apply: Callable[..., V], x: V, state: Sequence[V], step: int) -> V:
        first, second = (1 - beta**step for beta in self.betas)
        spread = apply("mul", apply("sqrt", state[1]), scalar=1 / math.sqrt(second))
        direction = apply("div", state[0], apply("add", spread, scalar=self.eps))
        return apply("add", x, apply("mul", direction, scalar=-self.rate / first))

    def __str__(self) -> str:
        return f"Adam at {self.rate:g}"


Optimizer: TypeAlias = Sgd | Adam
