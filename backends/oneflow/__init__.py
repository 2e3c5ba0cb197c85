"""`oneflow`: OneFlow's global tensors, on one process for each rank."""

from sbpcheck.backends.oneflow.adapter import OneFlowBackend

__all__ = ["OneFlowBackend"]
