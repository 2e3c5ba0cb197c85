"""The adapter of `jax`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial, wraps
from typing import Any

import jax
from jax import Array

from sbpcheck.backends.jax.benchmarking import optimize, raw_collective
from sbpcheck.backends.jax.caches import Caches
from sbpcheck.backends.jax.checking import JaxChecking
from sbpcheck.backends.jax.checkpoints import check_concrete, save_and_restore
from sbpcheck.backends.jax.devices import find_gpus, start_client
from sbpcheck.backends.jax.engine import Engine
from sbpcheck.backends.jax.refusals import is_from_xla, refusal
from sbpcheck.backends.jax.scripts.adapter import JaxScripts
from sbpcheck.backends.jax.setups import OPTIONS, set_up
from sbpcheck.backends.jax.steps import OPS
from sbpcheck.backends.jax.translation import Meshes
from sbpcheck.backends.protocol import Gpus, Program, Sample
from sbpcheck.backends.scripts.protocol import check_own_code
from sbpcheck.oracle.judge.conventions import Conventions
from sbpcheck.oracle.tensors.layout import Layout
from sbpcheck.oracle.tensors.mesh import Mesh
from sbpcheck.oracle.tensors.tensor import Sharded

# Step by step, JAX compiles every primitive by itself, which takes longer than one jit.
_SAMPLES = {
    "explicit-eager": Sample(one_in=10, tags=("mesh_change", "new_partial", "through_files")),
    "auto-eager": Sample(one_in=10, tags=("mesh_change",)),
}


def _as_step(engine: Engine, function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)  # The runner reads from the signature which arguments an op takes.
    def step(*operands: Any, **given: Any) -> Any:
        return engine.step(function, operands, given)

    return step


class JaxBackend(JaxChecking, JaxScripts):
    name = "jax"
    split_rule = "even"
    devices = ("cpu", "cuda")
    modes = default_modes = ("explicit-eager", "auto-jit", "explicit-jit", "auto-eager")
    sampled_modes = _SAMPLES
    strided_splits = runs_side_by_side = survives_errors = True
    safe_imports = ("jax.experimental.multihost_utils", "jaxlib", "orbax")
    setups = tuple(OPTIONS)
    conventions = Conventions(
        large_index={"*": "zero", "gather": "clamp", "nll": "clamp", "cross_entropy": "clamp"},
        negative_index={"*": "wrap"},
        start="clamp",
        layout_invariant_rng=True,
    )

    def __init_subclass__(cls, **options: Any) -> None:
        """An op that a subclass puts in `ops` gets its mesh and its result's sharding like ours."""
        super().__init_subclass__(**options)
        own = cls.ops

        @wraps(own)
        def ops(self: JaxBackend) -> Mapping[str, Callable[..., Any]]:
            found = own(self)
            if not isinstance(found, Mapping):
                return found  # The runner says what is wrong with it.
            return {
                op: _as_step(self._engine, call)
                if callable(call) and call is not self._own_ops.get(op)
                else call
                for op, call in found.items()
            }

        cls.ops = ops  # type: ignore[method-assign]

    def version(self) -> str:
        return jax.__version__

    def gpus(self) -> Gpus:
        return find_gpus()

    def start(self) -> None:
        axes, _, execution = self.world.mode.partition("-")
        self._meshes = Meshes(start_client(self.world), explicit=axes == "explicit")
        self._caches = Caches()
        self._engine = Engine(self._meshes, self._caches, jits=execution == "jit")
        self._own_ops = {op: _as_step(self._engine, partial(self._engine.apply, op)) for op in OPS}
        self._own_ops["checkpoint"] = _as_step(self._engine, self._checkpoint)

    def set_up(self, setup: str) -> AbstractContextManager[object]:
        return set_up(setup)

    def ops(self) -> Mapping[str, Callable[..., Any]]:
        return dict(self._own_ops)

    def seed(self, seed: int, generator: bool) -> None:
        self._engine.keys.seed(seed, generator)

    def place(self, tensor: Sharded) -> Array:
        return self._meshes.place(tensor)

    def read(self, tensor: Array) -> Sharded:
        return self._meshes.read(tensor)

    def forward(self, program: Program[Array], inputs: Sequence[Array]) -> list[Array]:
        return self._engine.prepared(program, inputs)()[0]

    def backward(
        self,
        program: Program[Array],
        inputs: Sequence[Array],
        wanted: Sequence[int],
        cotangent: Array,
    ) -> tuple[list[Array], list[Array]]:
        return self._engine.prepared(program, inputs, wanted, cotangent)()

    def repeatable(
        self, program: Program[Array], inputs: Sequence[Array]
    ) -> Callable[[], list[Array]]:
        optimize()
        call = self._engine.prepared(program, inputs)
        return lambda: call()[0]

    def synchronize(self, tensors: Sequence[Array]) -> None:
        for tensor in tensors:
            tensor.block_until_ready()

    def raw_collective(self, tensor: Array, kind: str, axis: int) -> Callable[[], object]:
        return raw_collective(tensor, kind, axis)

    def _check_own_code(self, ops: Iterable[str]) -> None:
        check_own_code(
            self, JaxBackend, ops, lambda op: self.ops().get(op) is self._own_ops.get(op)
        )

    def detach(self, tensor: Array) -> Array:
        return tensor

    def refusal(self, error: Exception) -> str | None:
        return refusal(error)

    def spoils_ranks(self, error: Exception) -> bool:
        return is_from_xla(error)

    def _checkpoint(self, x: Array, to: Layout, mesh: Mesh | None = None) -> Array:
        check_concrete(x)
        sharding = self._meshes.sharding(mesh or self._meshes.claim(x)[0], to)
        return save_and_restore(x, sharding, self.world.folder)
