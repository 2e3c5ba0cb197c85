"""`mpi`: `sim` with one process for each rank, whose shards move through a real MPI library."""

import mpi4py

# Only a worker may join MPI, and it is stopped with a signal.
mpi4py.rc.initialize = mpi4py.rc.finalize = False

from sbpcheck.backends.mpi.adapter import MpiBackend  # noqa: E402

__all__ = ["MpiBackend"]
