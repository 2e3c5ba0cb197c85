"""`dtensor`: PyTorch DTensor, on one gloo process for each rank."""

from sbpcheck.backends.dtensor.adapter import DTensorBackend

__all__ = ["DTensorBackend"]
