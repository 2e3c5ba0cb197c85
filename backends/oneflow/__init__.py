"""`oneflow`: OneFlow's global tensors, on one process for each rank."""

import importlib.util

from sbpcheck.backends.oneflow.adapter import OneFlowBackend

__all__ = ["OneFlowBackend"]

# Only the ranks import OneFlow, but a missing one must be reported before any of them starts.
if importlib.util.find_spec("oneflow") is None:
    raise ModuleNotFoundError("No module named 'oneflow'", name="oneflow")
