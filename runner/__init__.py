"""A conformance suite and exact reference oracle for distributed tensors."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sbpcheck.api import Report, check, check_checkpoint, check_model, register, registered

__all__ = ["Report", "check", "check_checkpoint", "check_model", "register", "registered"]


def __getattr__(name: str) -> object:
    """The runner is imported on first use, so that the oracle and the adapters do without it."""
    if name not in __all__:
        raise AttributeError(f"module 'sbpcheck' has no attribute {name!r}")
    return getattr(importlib.import_module("sbpcheck.api"), name)
