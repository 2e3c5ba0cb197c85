"""Running a program in one mode: step by step, or as one jit with its backward pass."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import jax
from jax import Array

from sbpcheck.backends.jax.caches import Caches
from sbpcheck.backends.jax.placing import as_cotangent
from sbpcheck.backends.jax.refusals import pulled_back
from sbpcheck.backends.jax.steps import ONE_MESH, Keys, StartAgain, Steps
from sbpcheck.backends.jax.survey import Note
from sbpcheck.backends.jax.translation import Meshes
from sbpcheck.backends.protocol import Program, UnsupportedError
from sbpcheck.oracle.tensors.mesh import Mesh

Results = tuple[list[Array], list[Array]]  # the outputs and the gradients
T = TypeVar("T")


class Engine:
    def __init__(self, meshes: Meshes, caches: Caches, jits: bool) -> None:
        self._meshes, self._caches, self._jits = meshes, caches, jits
        self.keys = Keys()
        # A case draws six times, and its jit of nothing but draws is compiled once.
        self._draws: dict[Hashable, Callable[..., Results]] = {}
        self._steps: Steps | None = None  # the pass that is under way

    def step(self, op: Callable[..., Any], operands: Sequence[Any], given: dict[str, Any]) -> Any:
        """Outside any program, as in an optimizer, a call is a pass of its own."""
        with self._passing(self._steps or Steps(self._meshes, self.keys)) as steps:
            return steps.step(op, operands, given)

    def apply(self, op: str, /, *operands: Any, **given: Any) -> Any:
        """The adapter's own op, inside `step`."""
        assert self._steps
        return self._steps.apply(op, operands, given)

    def prepared(
        self,
        program: Program[Any],
        inputs: Sequence[Array],
        wanted: Sequence[int] = (),
        cotangent: Array | None = None,
    ) -> Callable[[], Results]:
        """A call that runs the program. However often it is made, a jit compiles once."""
        if self._caches.clear_if_full():
            self._draws.clear()
        starts = [self._meshes.claim(x)[0] for x in inputs]
        if self._jits and len(set(starts)) > 1:
            raise UnsupportedError(ONE_MESH)
        home = starts[0] if len(set(starts)) == 1 else None
        whole = partial(self._whole, program, starts, wanted)

        def step_by_step() -> Results:
            nonlocal home
            home, results = self._within(home, lambda mesh: whole(mesh, inputs, cotangent, None))
            return results

        if not self._jits:
            return step_by_step
        home, (steps, leaves, outputs) = self._within(
            home, partial(self._survey, program, starts, inputs)
        )
        late = [make() for make in steps.survey.late]
        jitted = self._jit(partial(whole, home), outputs, [leaves[n] for n in wanted])
        if len(late) == len(outputs) and all(draws := tuple(note.draw for note in outputs)):
            jitted = jitted if inputs else self._draws.setdefault(draws, jitted)

        def call() -> Results:
            with self._meshes.entered(home):
                return jitted(list(inputs), cotangent, late)

        return call

    def _within(self, home: Mesh | None, run: Callable[[Mesh | None], T]) -> tuple[Mesh | None, T]:
        """With `home` as the current mesh, unless a step asks for another."""
        drawn = dict(self.keys.drawn)
        try:
            with self._meshes.entered(home):
                return home, run(home)
        except StartAgain as again:
            home, self.keys.drawn = again.home, drawn
        with self._meshes.entered(home):
            return home, run(home)

    @contextmanager
    def _passing(self, steps: Steps) -> Iterator[Steps]:
        before, self._steps = self._steps, steps
        try:
            yield steps
        finally:
            self._steps = before

    def _survey(
        self,
        program: Program[Any],
        starts: Sequence[Mesh],
        inputs: Sequence[Array],
        home: Mesh | None,
    ) -> tuple[Steps, list[Note], list[Note]]:
        """Trace the forward pass, for the notes on its inputs and on its outputs."""
        steps = Steps(self._meshes, self.keys, home, jitted=True)
        leaves, outputs = list[Note](), list[Note]()

        def forward(*tracers: Array) -> None:
            leaves.extend(map(steps.survey.add, tracers, starts))
            outputs.extend(map(steps.survey.of, program(tracers)))

        with self._passing(steps):
            jax.eval_shape(forward, *inputs)
        return steps, leaves, outputs

    def _jit(
        self, whole: Callable[..., Results], outputs: Sequence[Note], leaves: Sequence[Note]
    ) -> Callable[..., Results]:
        # With no current mesh, a jit that reads only its inputs' shapes forgets their devices.
        options: dict[str, Any] = {"keep_unused": not hasattr(jax, "set_mesh")}
        if not self._meshes.explicit:
            # A constraint binds a value inside the jit. Only this binds what comes out of it.
            options["out_shardings"] = (
                [output.sharding for output in outputs],
                [leaf.gradient_sharding for leaf in leaves],
            )
        return jax.jit(whole, **options)

    def _whole(
        self,
        program: Program[Any],
        starts: Sequence[Mesh],
        wanted: Sequence[int],
        home: Mesh | None,
        /,
        inputs: Sequence[Array],
        cotangent: Array | None,
        late: list[dict[str, Any]] | None,
    ) -> Results:
        received = None if late is None else iter(late)
        steps = Steps(self._meshes, self.keys, home, self._jits, cotangent is not None, received)

        def forward(values: Sequence[Array]) -> list[Array]:
            for value, mesh in zip(values, starts, strict=True):
                steps.survey.add(value, mesh)
            with self._passing(steps):
                return program(values)

        if cotangent is None:
            return forward(inputs), []

        def last_output(*leaves: Array) -> tuple[Array, list[Array]]:
            varied = dict(zip(wanted, leaves, strict=True))
            *others, last = forward([varied.get(n, x) for n, x in enumerate(inputs)])
            return last, others

        last, pull_back, others = jax.vjp(last_output, *(inputs[n] for n in wanted), has_aux=True)
        if self._meshes.explicit:
            cotangent = as_cotangent(cotangent, last)
        return [*others, last], pulled_back(pull_back, cotangent)
