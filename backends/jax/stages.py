"""Gradients across several meshes. Explicit axes need a current mesh, and `jax.vjp` can set none.

So each step is differentiated by itself with its mesh set, as the stages of a pipeline are.
"""

from collections.abc import Callable
from typing import Any

import jax

from sbpcheck.backends.jax.refusals import pulled_back


def stage(mesh: Any, call: Callable[..., Any], *operands: Any) -> Any:
    """`call(*operands)`, with `mesh` current in both passes."""
    varying = [n for n, x in enumerate(operands) if isinstance(x, jax.core.Tracer)]
    constants = {n: x for n, x in enumerate(operands) if n not in varying}

    def of_varying(*leaves: Any) -> Any:
        by_position = constants | dict(zip(varying, leaves, strict=True))
        return call(*(by_position[n] for n in range(len(by_position))))

    def forward(*leaves: Any) -> Any:
        with jax.set_mesh(mesh):
            return jax.vjp(of_varying, *leaves)

    def backward(pull_back: Any, cotangent: Any) -> tuple[Any, ...]:
        with jax.set_mesh(mesh):
            return tuple(pulled_back(pull_back, cotangent))

    staged: Any = jax.custom_vjp(lambda *leaves: forward(*leaves)[0])
    staged.defvjp(forward, backward)
    return staged(*(operands[n] for n in varying))
