"""For benchmarks: the network's collectives with no cast around them."""

from collections.abc import Callable
from functools import partial

import numpy as np

from sbpcheck.backends.sim.network import Group, Network
from sbpcheck.oracle.tensors.tensor import Sharded


def raw_collective(network: Network, x: Sharded, kind: str, axis: int) -> Callable[[], object]:
    calls = [_in_group(network, x, kind, group) for group in x.type.mesh.groups([axis])]
    return lambda: [call() for call in calls]


def _in_group(network: Network, x: Sharded, kind: str, group: Group) -> Callable[[], object]:
    flat = {rank: x.shards[rank].ravel() for rank in group}
    if kind == "all_reduce":
        return partial(network.all_reduce, group, flat, "sum")
    if kind == "all_gather":
        return partial(network.all_gather, group, flat)
    pieces = {rank: np.split(array, len(group)) for rank, array in flat.items()}
    if kind == "reduce_scatter":
        return partial(network.reduce_scatter, group, pieces, "sum")
    sent = {(s, r): pieces[s][turn] for s in group for turn, r in enumerate(group)}
    shapes = {route: piece.shape for route, piece in sent.items()}
    return partial(network.all_to_all, group, sent, shapes, x.type.dtype)
