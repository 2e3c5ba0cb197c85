"""Casts that need communication, along their routes."""

import numpy as np

from sbpcheck.backends.sim.network import Network
from sbpcheck.oracle.plans.routes import Exchange, Reduction, route
from sbpcheck.oracle.tensors.dtypes import Array
from sbpcheck.oracle.tensors.layout import PAVG
from sbpcheck.oracle.tensors.splits import region_shape, regions, window
from sbpcheck.oracle.tensors.tensor import Sharded, TensorType


def redistribute(x: Sharded, target: TensorType, rule: str, network: Network) -> Sharded:
    """`x` in the target's layout and on its mesh."""
    for leg in route(x.type, target, rule) if x.type != target else ():
        x = (
            _reduce(x, leg, rule, network)
            if isinstance(leg, Reduction)
            else _exchange(x, leg, rule, network)
        )
    return x


def _reduce(x: Sharded, leg: Reduction, rule: str, network: Network) -> Sharded:
    before, after = regions(x.type, rule), regions(leg.result, rule)
    by = "sum" if leg.partial.adds else leg.partial.reduction
    parts = x.shards
    if leg.partial == PAVG:  # Divided first, as a sum can overflow where the mean does not.
        size = x.type.mesh.shape[leg.axis]
        parts = {rank: np.asarray(part / size, x.type.dtype) for rank, part in parts.items()}

    shards: dict[int, Array] = {}
    for group in x.type.mesh.groups([leg.axis]):
        own = {rank: parts[rank] for rank in network.served(group)}
        if own and leg.scatters:
            pieces = {s: [window(own[s], after[r], before[s]) for r in group] for s in own}
            shards |= network.reduce_scatter(group, pieces, by)
        elif own:
            shards |= network.all_reduce(group, own, by)
    return Sharded(leg.result, shards)


def _exchange(x: Sharded, leg: Exchange, rule: str, network: Network) -> Sharded:
    target, blocks = leg.result, leg.blocks
    held, wanted = regions(x.type, rule), regions(target, rule)
    group = sorted({*held, *wanted})
    sent = {
        (s, r): window(x.shards[s], at, held[s]) for (s, r), at in blocks.items() if s in x.shards
    }
    shapes = {route: region_shape(block) for route, block in blocks.items()}
    got = network.all_to_all(group, sent, shapes, target.dtype) if network.served(group) else {}
    receivers = network.served(target.mesh.ranks)
    shards = {rank: np.zeros(region_shape(wanted[rank]), target.dtype) for rank in receivers}
    for (sender, receiver), array in got.items():
        window(shards[receiver], blocks[sender, receiver], wanted[receiver])[...] = array
    return Sharded(target, shards)
