"""For benchmarks: MPI's own collectives, on buffers that are made once."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
from mpi4py import MPI

from sbpcheck.oracle.tensors.tensor import Sharded


def raw_collective(x: Sharded, kind: str, axis: int, rank: int) -> Callable[[], object]:
    members = _communicator(tuple(map(tuple, x.type.mesh.groups([axis]))), rank)
    if rank not in x.shards:
        return lambda: None
    own = x.shards[rank].flatten()
    collective, length = {
        "all_reduce": (members.Allreduce, own.size),
        "all_gather": (members.Allgather, own.size * members.size),
        "reduce_scatter": (members.Reduce_scatter_block, own.size // members.size),
        "all_to_all": (members.Alltoall, own.size),
    }[kind]
    return partial(collective, own, np.empty(length, own.dtype))


@cache
def _communicator(groups: tuple[tuple[int, ...], ...], rank: int) -> MPI.Comm:
    """Kept, as a library has only so many. Every rank of the world must ask for it."""
    own = next((number for number, group in enumerate(groups) if rank in group), MPI.UNDEFINED)
    return MPI.COMM_WORLD.Split(own, rank)
