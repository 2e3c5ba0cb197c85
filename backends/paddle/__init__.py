"""`paddle`: Paddle's auto-parallel tensors in dynamic mode, on one gloo process for each rank."""

import os

# Paddle reads these when it is imported. A rank gets one thread, and its log keeps to warnings.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("GLOG_minloglevel", "1")

from sbpcheck.backends.paddle.adapter import PaddleBackend

__all__ = ["PaddleBackend"]
