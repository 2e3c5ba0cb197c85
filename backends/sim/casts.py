"""Casts that need communication: reduce the summands that must go, then exchange blocks."""

import numpy as np

from sbpcheck.backends.sim.network import Network
from sbpcheck.oracle.dtypes import Array
from sbpcheck.oracle.layout import PAVG, B, Entry, P, Partial, Split
from sbpcheck.oracle.splits import Region, overlap, region_shape, regions, window
from sbpcheck.oracle.tensor import Sharded, TensorType


def redistribute(x: Sharded, target: TensorType, rule: str, network: Network) -> Sharded:
    """`x` in the target's layout and on its mesh."""
    same_mesh = x.type.mesh == target.mesh
    for axis in x.type.known_layout.partial_axes():
        wanted = target.known_layout[axis] if same_mesh else B
        if wanted != x.type.known_layout[axis]:
            x = _reduce(x, axis, wanted, rule, network)
    return x if x.type == target else _exchange(x, target, rule, network)


def _reduce(x: Sharded, axis: int, wanted: Entry, rule: str, network: Network) -> Sharded:
    """Reduce along one mesh axis: to `wanted` if a reduce-scatter gives that, and else to B."""
    layout, mesh = x.type.known_layout, x.type.mesh
    partial = layout[axis]
    assert isinstance(partial, Partial)
    scatters = isinstance(wanted, Split) and wanted not in layout[axis:]
    result = x.type.laid_out(layout.with_entry(axis, wanted if scatters else B))
    before, after = regions(x.type, rule), regions(result, rule)
    by = "sum" if partial.adds else partial.reduction

    shards: dict[int, Array] = {}
    for group in mesh.groups([axis]):
        own = {rank: x.shards[rank] for rank in network.served(group)}
        if own and scatters:
            pieces = {s: [window(own[s], after[r], before[s]) for r in group] for s in own}
            shards |= network.reduce_scatter(group, pieces, by)
        elif own:
            shards |= network.all_reduce(group, own, by)
    if partial == PAVG:
        shards = {r: np.asarray(s / mesh.shape[axis], x.type.dtype) for r, s in shards.items()}
    return Sharded(result, shards)


def _exchange(x: Sharded, target: TensorType, rule: str, network: Network) -> Sharded:
    """Every rank fetches each block that it lacks, from one rank that has it."""
    held, wanted = regions(x.type, rule), regions(target, rule)
    kept = x.type.known_layout.partial_axes()
    # Along a new P axis the first rank gets the value. Copies are valid for the other partials.
    zeroed = [axis for axis in target.known_layout.axes(P) if axis not in kept]
    copies = x.type.mesh.groups(x.type.known_layout.axes(B))

    blocks: dict[tuple[int, int], Region] = {}
    for receiver, position in target.mesh.coordinates.items():
        if any(position[axis] for axis in zeroed):
            continue
        for replicas in copies:
            sender = receiver if receiver in replicas else replicas[receiver % len(replicas)]
            same_summand = all(x.type.mesh.coordinates[sender][a] == position[a] for a in kept)
            if same_summand and (block := overlap(held[sender], wanted[receiver])) is not None:
                blocks[sender, receiver] = block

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
