"""The ops of the suite `collective`, as calls of the network on each rank's row."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sbpcheck.backends.sim.network import Arrays, Group, Network
from sbpcheck.oracle.ops.primitives.collectives import Groups
from sbpcheck.oracle.tensors.tensor import Sharded


def run(network: Network, x: Sharded, *, kind: str, groups: Groups, **arguments: Any) -> Sharded:
    shards = {rank: shard.copy() for rank, shard in x.shards.items()}
    for group in groups:
        if rows := {rank: shards[rank][0, ...] for rank in network.served(group)}:
            for rank, row in _CALLS[kind](network, group, rows, **arguments).items():
                shards[rank][0] = row
    return Sharded(x.type, shards)


def _all_gather(network: Network, group: Group, rows: Arrays, by: str) -> Arrays:
    own = {rank: row[group.index(rank), ...] for rank, row in rows.items()}
    return {rank: np.stack(slots) for rank, slots in network.all_gather(group, own).items()}


def _reduce_scatter(network: Network, group: Group, rows: Arrays, by: str) -> Arrays:
    pieces = {rank: list(map(np.asarray, row)) for rank, row in rows.items()}
    for rank, reduced in network.reduce_scatter(group, pieces, by).items():
        rows[rank][group.index(rank)] = reduced
    return rows


def _all_to_all(network: Network, group: Group, rows: Arrays, by: str) -> Arrays:
    row = next(iter(rows.values()))
    sent = {(s, r): rows[s][i, ...] for s in rows for i, r in enumerate(group)}
    shapes = {(s, r): row.shape[1:] for s in group for r in group}
    got = network.all_to_all(group, sent, shapes, row.dtype)
    return {rank: np.stack([got[sender, rank] for sender in group]) for rank in rows}


_CALLS: dict[str, Callable[..., Arrays]] = {
    "all_reduce": lambda network, group, rows, by: network.all_reduce(group, rows, by),
    "all_gather": _all_gather,
    "reduce_scatter": _reduce_scatter,
    "all_to_all": _all_to_all,
    "broadcast": lambda network, group, rows, by, root: network.broadcast(group, rows, group[root]),
    "reduce": lambda network, group, rows, by, root: network.reduce(group, rows, by, group[root]),
    "send": lambda network, group, rows, by, root, peer: network.send(
        group, rows, group[root], group[peer]
    ),
}
