"""Any function of JAX arrays: on one device, on sharded arrays, or on each device's shard."""

import re
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from types import ModuleType
from typing import Any

import jax
import jax.extend
import numpy as np
from jax import Array
from jax._src import xla_bridge

from sbpcheck.backends.arguments import Arguments
from sbpcheck.backends.checking import Attempt, Call, Checking, Database, Layouts
from sbpcheck.backends.jax import local, users_meshes
from sbpcheck.backends.jax.binding import bind
from sbpcheck.backends.jax.caches import Caches
from sbpcheck.backends.jax.devices import device_name
from sbpcheck.backends.jax.differentiation import Made, differentiate, results_in
from sbpcheck.backends.jax.one_device import Reference, traits_of, with_x64
from sbpcheck.backends.jax.refusals import call_refusal
from sbpcheck.backends.jax.translation import Meshes
from sbpcheck.backends.protocol import Backend, Reading
from sbpcheck.oracle.calls.one_device import Inputs, Outcome, Traits, named
from sbpcheck.oracle.calls.signature import CallName
from sbpcheck.oracle.tensors.layout import Layout, P, partials_of
from sbpcheck.oracle.tensors.mesh import Mesh
from sbpcheck.oracle.tensors.tensor import Sharded, TensorType

_NO_DERIVATIVE = re.compile(
    "(Differentiation|Transpose) rule .* not implemented|differentiation does not work"
    "|do(es)? not support (JVP|transpos)|cannot be differentiated"
)
_CONFIG: Any = jax.config
_USERS_X64 = _CONFIG.jax_enable_x64  # before `start` has set it


class JaxChecking(Backend[Array], Checking):
    """The part of the adapter that runs calls."""

    framework = "jax"
    call_modes = ("explicit-jit", "auto-jit")
    _caches: Caches
    _meshes: Meshes
    _named_meshes: Meshes  # of the case under way, with the axes that its function knows
    _latest: tuple[CallName, Reference] | None = None

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
        return bind(args, kwargs)

    def settings(self) -> Mapping[str, Any]:
        return {"x64": bool(_CONFIG.jax_enable_x64)}

    def survives_fork(self) -> bool:
        return not xla_bridge.backends_are_initialized()

    def reduce_for_pickle(self, value: object) -> Any:
        return users_meshes.reduce_for_pickle(value)

    def must_import(self, module: ModuleType) -> bool:
        """Else it is better not to: a module of tests may set up devices of its own."""
        return any(isinstance(x, jax.extend.core.Primitive) for x in vars(module).values())

    def database(self) -> Database:
        with self.importing():  # The import starts JAX's client, so it cannot precede the fork.
            from sbpcheck.backends.jax.database import HARNESSES

        return HARNESSES

    @contextmanager
    def importing(self) -> Iterator[None]:
        """Not as a context of JAX's, so that the module can still switch to 64 bits itself."""
        _CONFIG.update("jax_enable_x64", _USERS_X64)
        try:
            yield
        finally:
            _CONFIG.update("jax_enable_x64", True)

    def on_one_device(self, call: Call, inputs: Inputs, wanted: Sequence[int]) -> Outcome:
        return self._reference(call).run(inputs, tuple(wanted))

    def observe(self, call: Call) -> Traits:
        with suppress(Exception):  # A plain run reports any error.
            return traits_of(self._reference(call).traced())
        return Traits()

    def on_mesh(
        self, call: Call, layouts: Layouts, attempts: Sequence[Attempt], wanted: Sequence[int]
    ) -> Generator[Mapping[str, Any], None, None]:
        self._caches.clear_if_full()
        mesh, names = layouts.mesh, users_meshes.axis_names(layouts.mesh.shape).__getitem__
        self._named_meshes = meshes = Meshes(self._meshes.devices, self._meshes.explicit, names)
        with with_x64(call.settings.get("x64", False)), meshes.entered(mesh):
            place, forward, read = self._parts(call, layouts, attempts[0].inputs)
            whole: Callable[..., Made] = partial(differentiate, forward, tuple(wanted))
            whole = jax.jit(whole) if self.world.mode.endswith("jit") else whole
            for attempt in attempts:
                inputs = list(map(place, attempt.inputs))
                cotangents = list(attempt.cotangents) if wanted else []
                if layouts.out:
                    made = jax.eval_shape(forward, inputs)
                    cotangents = local.cotangents(meshes, layouts, made, cotangents)
                try:
                    results, gradients = whole(inputs, cotangents)
                except Exception:
                    if wanted:  # Unless this raises too, it is the backward pass that failed.
                        jax.eval_shape(forward, inputs)
                        yield {}
                    raise
                yield {key: read(x) for key, x in named(results, inputs).items()}
                yield {key: read(x) for key, x in named(gradients=gradients).items()}

    def call_refusal(self, error: Exception) -> str | None:
        return call_refusal(error)

    def lacks_derivative(self, error: Exception) -> bool:
        return isinstance(error, NotImplementedError) or bool(_NO_DERIVATIVE.search(str(error)))

    def _parts(
        self, call: Call, layouts: Layouts, inputs: Sequence[Sharded]
    ) -> tuple[Callable[[Sharded], Array], Callable[..., list[Array]], Callable[[Array], Reading]]:
        """How to place an input, to get the results, and to read an array."""
        meshes, mesh = self._named_meshes, layouts.mesh
        if layouts.out:
            forward = local.mapped(meshes, call, mesh, [x.type.known_layout for x in inputs])
            return partial(local.place, meshes), forward, partial(self._read_local, mesh)
        return (
            meshes.place,
            lambda tensors: results_in(call.arguments.apply(call.function, tensors)),
            partial(self._read_global, mesh),
        )

    def _read_global(self, mesh: Mesh, x: Array) -> Reading:
        """What has no SBP form, or is on one device alone as a constant is, is read whole."""
        claimed, layout = self._named_meshes.claim(x)
        unknown_sum = layout and layout.partial_axes() and P not in partials_of(x.dtype)
        if claimed == mesh and layout is not None and not unknown_sum:
            return Reading(self._named_meshes.read(x))
        if unknown_sum:  # of bools or complex numbers
            reshard: Callable[..., Array] = jax.reshard
            x = reshard(x, self._named_meshes.sharding(mesh, Layout.broadcast(mesh)))
        whole = dict.fromkeys(mesh.ranks, np.asarray(x))
        return Reading(self._as_replicas(mesh, whole), indirect=claimed.size > 1)

    def _read_local(self, mesh: Mesh, x: Array) -> Reading:
        return Reading(self._as_replicas(mesh, local.shards_of(self._named_meshes, x)))

    def _as_replicas(self, mesh: Mesh, shards: Mapping[int, Any]) -> Sharded:
        spec = TensorType(shards[0].dtype, shards[0].shape, mesh, Layout.broadcast(mesh))
        devices = {rank: device_name(self._meshes.devices[rank]) for rank in shards}
        return Sharded(spec, shards, devices=devices)

    def _reference(self, call: Call) -> Reference:
        if not self._latest or self._latest[0] != call.signature.call:
            self._caches.clear_if_full()
            self._latest = call.signature.call, Reference(call, self._meshes.devices[0])
        return self._latest[1]
