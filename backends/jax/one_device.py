"""A call's reference, on one device."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
from jax import Array

from sbpcheck.backends.checking import Call
from sbpcheck.backends.jax.differentiation import differentiate, results_in
from sbpcheck.backends.jax.translation import Meshes
from sbpcheck.oracle.calls.one_device import Inputs, Outcome, Traits, named
from sbpcheck.oracle.calls.signature import AXIS_NAMES
from sbpcheck.oracle.tensors.dtypes import kind_of
from sbpcheck.oracle.tensors.mesh import Mesh


def with_x64(enabled: bool) -> AbstractContextManager[object]:
    home: Any = jax if hasattr(jax, "enable_x64") else jax.experimental
    context: AbstractContextManager[object] = home.enable_x64(enabled)
    return context


class Reference:
    """Code that names mesh axes, as `shard_map` does, runs on a mesh of this one device."""

    def __init__(self, call: Call, device: Any) -> None:
        self._call, self._x64 = call, bool(call.settings.get("x64"))
        axes = max([2, *(Mesh.parse(mesh).ndim for mesh in call.signature.meshes)])
        alone, names = Mesh.parse([1] * axes), AXIS_NAMES.__getitem__
        scopes: list[Callable[[], AbstractContextManager[object]]] = [nullcontext]
        scopes += [
            partial(Meshes([device], explicit, names).entered, alone) for explicit in (False, True)
        ]
        self._scope: Callable[[], AbstractContextManager[object]] = nullcontext
        self._run: Callable[..., Any] = partial(differentiate, self._forward)
        for scope in scopes:
            self._scope = scope
            with suppress(Exception):
                self.traced()
                self._run = jax.jit(self._run, static_argnums=0)
                return
        self._scope = nullcontext  # It needs its arguments' values, or it fails in any case.

    def traced(self) -> Any:
        with self._entered(self._x64):
            return jax.make_jaxpr(partial(self._forward))(self._call.arguments.examples).jaxpr

    def run(self, inputs: Inputs, wanted: tuple[int, ...]) -> Outcome:
        with self._entered(self._x64 or any(x.dtype == np.float64 for x in inputs.values)):
            values = list(map(jnp.asarray, inputs.values))
            results, gradients = self._run(wanted, values, list(inputs.cotangents))
        made = named(results, inputs.values, gradients)
        return {key: np.asarray(x) for key, x in made.items()}

    def _forward(self, tensors: Sequence[Array]) -> list[Array]:
        return results_in(self._call.arguments.apply(self._call.reference, tensors))

    @contextmanager
    def _entered(self, x64: bool) -> Iterator[None]:
        with with_x64(x64), self._scope():
            yield


def traits_of(jaxpr: Any) -> Traits:
    """A key gives the same numbers in any layout, so no function of JAX's `draws`."""
    steps = list(_steps(jaxpr))
    dtypes = {getattr(x.aval, "dtype", None) for step in steps for x in step.outvars}
    floats = tuple(x.name for x in dtypes if isinstance(x, np.dtype) and kind_of(x) == "float")
    names = {step.primitive.name for step in steps}
    seeded = any(name.startswith(("random_", "rng_")) for name in names)
    tiny = (
        x for x in dtypes if isinstance(x, np.dtype) and x.name.startswith(("float8", "float4"))
    )
    kept = [step.params["mantissa_bits"] for step in steps if "mantissa_bits" in step.params]
    kept += [jnp.finfo(dtype).nmant for dtype in tiny]  # type: ignore[no-untyped-call, unused-ignore]
    return Traits(
        floats,
        seeded=seeded,
        free_signs=bool(names & {"eig", "eigh", "qr", "svd"}),
        bits=1 + int(min(kept, default=52)),
    )


def _steps(jaxpr: Any) -> Iterator[Any]:
    yield from jaxpr.eqns
    for inner in jax.extend.core.subjaxprs(jaxpr):
        yield from _steps(inner)
