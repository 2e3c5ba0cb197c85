"""`dtensor`: PyTorch DTensor, on one process for each rank, over gloo or NCCL."""

import os

# Otherwise an import that asks whether CUDA is there would initialise it, and no fork could use it.
os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")

from sbpcheck.backends.dtensor.adapter import DTensorBackend

__all__ = ["DTensorBackend"]
