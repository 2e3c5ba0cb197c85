"""Typed calls of the ops that optimizers and the training loop run on a backend's own tensors."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from sbpcheck.oracle.tensors.layout import Layout
from sbpcheck.oracle.tensors.mesh import Mesh

V = TypeVar("V")


@dataclass(frozen=True)
class Calls(Generic[V]):
    apply: Callable[..., V]  # It takes an op by the name that it has in ids and adapters.

    def cast(self, x: V, to: Layout) -> V:
        return self.apply("cast", x, to=to)

    def replicate_on(self, x: V, mesh: Mesh) -> V:
        """Cast it to B on another mesh."""
        return self.apply("cast", x, to=Layout.broadcast(mesh), mesh=mesh)

    def add(self, x: V, y: V) -> V:
        return self.apply("add", x, y)

    def shift(self, x: V, term: float) -> V:
        return self.apply("add", x, scalar=term)

    def mul(self, x: V, y: V) -> V:
        return self.apply("mul", x, y)

    def scale(self, x: V, factor: float) -> V:
        return self.apply("mul", x, scalar=factor)

    def div(self, x: V, y: V) -> V:
        return self.apply("div", x, y)

    def sqrt(self, x: V) -> V:
        return self.apply("sqrt", x)

    def sum(self, x: V) -> V:
        return self.apply("sum", x)

    def clamp(self, x: V, low: float) -> V:
        return self.apply("clamp", x, low=low)
