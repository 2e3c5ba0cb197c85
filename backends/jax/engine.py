"""Running a program in one mode: step by step, or as one jit with its backward pass."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from sbpcheck.backends.jax.calls import CALLS
from sbpcheck.backends.jax.placing import as_cotangent, cast, randint
from sbpcheck.backends.jax.refusals import pulled_back
from sbpcheck.backends.jax.survey import StandIn, Survey
from sbpcheck.backends.jax.translation import Meshes
from sbpcheck.backends.protocol import Program, UnsupportedError
from sbpcheck.oracle.tensors.mesh import Mesh

OPS = (*CALLS, "cast", "randint", "partial_fc_sample")
# JAX keeps all that it compiles, and each piece takes memory and several memory maps.
_PROGRAMS_BETWEEN_CLEARINGS = 500

Results = tuple[list[Array], list[Array]]  # the outputs and the gradients


def check_supported(op: str, given: dict[str, Any], jits: bool) -> None:
    if given.get("inplace"):
        raise UnsupportedError("JAX's arrays are immutable")
    if op == "partial_fc_sample":
        raise UnsupportedError("JAX has no op that samples classes")
    if "mesh" in given and jits:
        raise UnsupportedError("a jit runs on one mesh, and jax.device_put moves between them")


def late_names(given: dict[str, Any]) -> list[str]:
    """The arguments that `traced=1` makes run-time values."""
    return [name for name in ("scalar", "start") if given.get("traced") and name in given]


class Engine:
    def __init__(self, meshes: Meshes, jits: bool) -> None:
        self._meshes, self._jits = meshes, jits
        self._keys: dict[bool, Array] = {}
        self._programs = 0
        # A case draws six times, and its jit of nothing but draws is compiled once.
        self._draws: dict[Hashable, Callable[..., Results]] = {}
        # What a call of an op does right now.
        self._handler: Callable[[str, Sequence[Any], dict[str, Any]], Any] = self._alone

    def seed(self, seed: int, generator: bool) -> None:
        """JAX has no global state, so each kind of draw gets a key of its own."""
        self._keys[generator] = jax.random.key(seed)

    def apply(self, op: str, /, *operands: Any, **given: Any) -> Any:
        check_supported(op, given, self._jits)
        return self._handler(op, operands, given)

    def run(
        self,
        program: Program[Any],
        inputs: Sequence[Array],
        wanted: Sequence[int] = (),
        cotangent: Array | None = None,
    ) -> Results:
        return self.prepared(program, inputs, wanted, cotangent)()

    def prepared(
        self,
        program: Program[Any],
        inputs: Sequence[Array],
        wanted: Sequence[int] = (),
        cotangent: Array | None = None,
    ) -> Callable[[], Results]:
        """A call that runs the program. However often it is made, a jit compiles once."""
        self._programs += 1
        if self._programs % _PROGRAMS_BETWEEN_CLEARINGS == 0:
            self._draws.clear()
            jax.clear_caches()  # type: ignore[no-untyped-call, unused-ignore]
        try:
            survey = self._survey(program, inputs)
        finally:
            self._handler = self._alone
        whole: Callable[..., Results] = partial(self._whole, program, survey, wanted)
        if self._jits:
            whole = self._jit(whole, survey, wanted)

        def call() -> Results:
            try:
                with (
                    nullcontext() if survey.changes_mesh else self._meshes.entered(survey.starts[0])
                ):
                    late = survey.late if self._jits else jax.tree.map(jnp.asarray, survey.late)
                    return whole(list(inputs), cotangent, late)
            finally:
                self._handler = self._alone

        return call

    def _survey(self, program: Program[Any], inputs: Sequence[Array]) -> Survey:
        survey = Survey(self._meshes, [StandIn(self._meshes.claim(x)[0]) for x in inputs])
        self._handler = lambda op, operands, given: survey.note(
            op, operands, given, self._late(op, given)
        )
        survey.outputs = program(survey.inputs)
        return survey

    def _late(self, op: str, given: dict[str, Any]) -> dict[str, Any]:
        """A step's arguments that are no constants of the compiled code."""
        if op == "randint":
            kind = bool(given.get("generator"))
            self._keys[kind], key = jax.random.split(self._keys[kind])
            return {"key": key}
        return {name: given[name] for name in late_names(given)}

    def _jit(
        self, whole: Callable[..., Results], survey: Survey, wanted: Sequence[int]
    ) -> Callable[..., Results]:
        # With no current mesh, a jit that reads only its inputs' shapes forgets their devices.
        options: dict[str, Any] = {"keep_unused": not hasattr(jax, "set_mesh")}
        if not self._meshes.explicit:
            # A constraint binds a value inside the jit. Only this binds what comes out of it.
            options["out_shardings"] = (
                [output.sharding for output in survey.outputs],
                [survey.inputs[position].gradient_sharding for position in wanted],
            )
        jitted = jax.jit(whole, **options)
        return self._draws.setdefault(tuple(survey.calls), jitted) if survey.only_draws else jitted

    def _whole(
        self,
        program: Program[Any],
        survey: Survey,
        wanted: Sequence[int],
        /,
        inputs: list[Array],
        cotangent: Array | None,
        late: list[dict[str, Any]],
    ) -> Results:
        steps = zip(survey.starts, late, strict=True)
        # With several meshes each step enters its own, but JAX allows that in no transformation.
        self._handler = partial(self._next, steps, survey.changes_mesh and cotangent is None)
        if cotangent is None:
            return program(inputs), []

        def last_output(*leaves: Array) -> tuple[Array, list[Array]]:
            varied = dict(zip(wanted, leaves, strict=True))
            *others, last = program([varied.get(n, x) for n, x in enumerate(inputs)])
            return last, others

        last, pull_back, others = jax.vjp(last_output, *(inputs[n] for n in wanted), has_aux=True)
        if self._meshes.explicit:
            cotangent = as_cotangent(cotangent, last)
        return [*others, last], pulled_back(pull_back, cotangent)

    def _next(
        self,
        steps: Iterator[tuple[Mesh, dict[str, Any]]],
        enters: bool,
        op: str,
        operands: Sequence[Array],
        given: dict[str, Any],
    ) -> Any:
        mesh, late = next(steps)
        with self._meshes.entered(mesh) if enters and "mesh" not in given else nullcontext():
            return self._call(op, mesh, operands, {**given, **late}, self._jits)

    def _alone(self, op: str, operands: Sequence[Array], given: dict[str, Any]) -> Any:
        """A call outside any program, such as an optimizer's."""
        mesh, _ = self._meshes.claim(operands[0])
        with self._meshes.entered(mesh):
            return self._call(op, mesh, operands, given, jitted=False)

    def _call(
        self, op: str, mesh: Mesh, operands: Sequence[Array], given: dict[str, Any], jitted: bool
    ) -> Any:
        given.pop("traced", None)
        placing: dict[str, Callable[..., Array]] = {
            "cast": partial(cast, self._meshes, mesh, jitted=jitted),
            "randint": partial(randint, self._meshes, jitted=jitted),
        }
        return (placing.get(op) or CALLS[op])(*operands, **given)
