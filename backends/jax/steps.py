"""One pass through a program: each call of an op, on its mesh and with its run-time arguments."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from sbpcheck.backends.jax.calls import CALLS
from sbpcheck.backends.jax.placing import cast, randint
from sbpcheck.backends.jax.refusals import differentiated
from sbpcheck.backends.jax.stages import stage
from sbpcheck.backends.jax.survey import Survey
from sbpcheck.backends.jax.translation import Meshes
from sbpcheck.backends.protocol import UnsupportedError
from sbpcheck.oracle.tensors.mesh import Mesh

OPS = (*CALLS, "cast", "randint", "partial_fc_sample")
ONE_MESH = "a jit runs on one mesh, and jax.device_put moves between them"


def check_supported(op: str, given: dict[str, Any], jits: bool) -> None:
    if given.get("inplace"):
        raise UnsupportedError("JAX's arrays are immutable")
    if op == "partial_fc_sample":
        raise UnsupportedError("JAX has no op that samples classes")
    if "mesh" in given and jits:
        raise UnsupportedError(ONE_MESH)


def late_names(given: dict[str, Any]) -> list[str]:
    """The arguments that `traced=1` makes run-time values."""
    return [name for name in ("scalar", "start") if given.get("traced") and name in given]


class StartAgain(BaseException):
    """A step needs another current mesh, or none, and that cannot be set in a transformation."""

    def __init__(self, home: Mesh | None) -> None:
        self.home = home


@dataclass
class Keys:
    """JAX has no global state, so each kind of draw has a key of its own, and a count."""

    roots: dict[bool, Array] = field(default_factory=dict)
    drawn: dict[bool, int] = field(default_factory=dict)

    def seed(self, seed: int, generator: bool) -> None:
        self.roots[generator], self.drawn[generator] = jax.random.key(seed), 0

    def next(self, generator: bool) -> Callable[[], dict[str, Any]]:
        """It makes the key when called, so no key that is kept is traced or bound to a mesh."""
        self.drawn[generator] += 1
        return partial(_split_key, self.roots[generator], self.drawn[generator])


def _split_key(root: Array, times: int) -> dict[str, Any]:
    for _ in range(times):
        root, key = jax.random.split(root)
    return {"key": key}


@dataclass
class Steps:
    meshes: Meshes
    keys: Keys
    home: Mesh | None = None  # the current mesh of the whole pass; or else each step sets its own
    jitted: bool = False
    differentiates: bool = False
    late: Iterator[dict[str, Any]] | None = None  # as a jit has received them

    def __post_init__(self) -> None:
        self.survey = Survey(self.meshes)
        self._in_step = False

    def step(self, op: Callable[..., Any], operands: Sequence[Any], given: dict[str, Any]) -> Any:
        """A call of an op's function, which may be an override that calls other ops."""
        mesh, nested = self.survey.begin(operands, given), self._in_step
        self._in_step = True
        try:
            call = partial(op, **given)
            result = call(*operands) if nested else self._on(mesh, call, operands, "mesh" in given)
        finally:
            self._in_step = nested
        self.survey.end(result, mesh, given)
        return result

    def _on(
        self, mesh: Mesh, call: Callable[..., Any], operands: Sequence[Any], leaves_mesh: bool
    ) -> Any:
        if self.jitted and leaves_mesh:
            raise UnsupportedError(ONE_MESH)
        if self.jitted and not self.home:
            raise StartAgain(mesh)
        if self.home and leaves_mesh:
            raise StartAgain(None)
        if not self.differentiates:
            with self.meshes.entered(None if self.home or leaves_mesh else mesh):
                return call(*operands)
        if self.meshes.explicit and not self.home and not leaves_mesh:
            call = partial(stage, self.meshes.native(mesh), call)
        return differentiated(call, operands, accepted=self.jitted)  # by the jit's survey

    def apply(self, op: str, operands: Sequence[Array], given: dict[str, Any]) -> Any:
        """The adapter's own op."""
        check_supported(op, given, self.jitted)
        mesh = self.survey.begin(operands, given)
        arguments = given | self._late(op, given)
        arguments.pop("traced", None)
        if op == "cast":
            return cast(self.meshes, mesh, *operands, jitted=self.jitted, **arguments)
        if op == "randint":
            numbers = randint(self.meshes, jitted=self.jitted, **arguments)
            self.survey.add(numbers, mesh).draw = tuple(given.items())
            return numbers
        return CALLS[op](*operands, **arguments)

    def _late(self, op: str, given: dict[str, Any]) -> dict[str, Any]:
        """The arguments that are no constants of the compiled code."""
        numbers = {name: given[name] for name in late_names(given)}
        if op != "randint" and not numbers:
            return {}
        if self.late is not None:
            return next(self.late)
        make = self.keys.next(bool(given.get("generator"))) if op == "randint" else numbers.copy
        self.survey.late.append(make)
        return {name: jnp.asarray(value) for name, value in make().items()}
