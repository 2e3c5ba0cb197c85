"""Which built-in backend takes a user's tensors. This imports no framework."""

import sys

from sbpcheck.oracle.errors import InputError

# By the framework's package: its backend, its tensor class, and the module with `tree_leaves`.
_FRAMEWORKS = {
    "torch": ("dtensor", "Tensor", "torch.utils._pytree"),
    "jax": ("jax", "Array", "jax.tree_util"),
}
CALL_BACKENDS = [backend for backend, _, _ in _FRAMEWORKS.values()]
MODEL_BACKEND = "dtensor"
NO_TENSOR = "args has no torch tensor and no JAX array; give example tensors after fn"


def backend_of_framework(package: str) -> str:
    return _FRAMEWORKS[package][0]


def backend_for(arguments: object) -> str:
    """The caller has imported the framework whose tensors these are."""
    found = [
        backend
        for package, (backend, kind, trees) in _FRAMEWORKS.items()
        if trees in sys.modules
        and any(
            isinstance(leaf, getattr(sys.modules[package], kind))
            for leaf in sys.modules[trees].tree_leaves(arguments)
        )
    ]
    if len(found) > 1:
        raise InputError("args has both torch tensors and JAX arrays; give those of one framework")
    if not found:
        raise InputError(NO_TENSOR)
    return found[0]
