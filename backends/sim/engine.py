"""Running a primitive on shards: cast the operands until a signature fits, then compute locally."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from sbpcheck.backends.sim import collectives
from sbpcheck.backends.sim.casts import redistribute
from sbpcheck.backends.sim.network import Network
from sbpcheck.oracle.layout import B, Entry, Layout, Split
from sbpcheck.oracle.primitives import PRIMITIVES
from sbpcheck.oracle.primitives.collectives import COLLECTIVE
from sbpcheck.oracle.primitives.definition import Primitive, Site, splits
from sbpcheck.oracle.tensor import Sharded, TensorType

_Types = tuple[TensorType, ...]


def apply(rule: str, network: Network, name: str, *operands: Sharded, **arguments: Any) -> Sharded:
    op = PRIMITIVES[name]
    types = tuple(operand.type for operand in operands)
    result = op.result(*types, **arguments)
    layout = op.signature(*types, rule=rule, **arguments)
    with np.errstate(all="ignore"):  # inf - inf is NaN, as on any device
        if op is COLLECTIVE:
            return collectives.run(network, *operands, **arguments)
        if layout is None and result.layout:
            # Only a cast names its result's layout, and this one has to move data.
            return redistribute(operands[0], result, rule, network)
        if layout is None:
            types, layout = _cheapest_fit(op, types, rule, arguments)
        ready = [redistribute(x, to, rule, network) for x, to in zip(operands, types, strict=True)]
        result = replace(result, layout=layout)
        with network.agreeing() if op.refuses else nullcontext():
            shards = {
                rank: np.asarray(
                    op.local(
                        Site(rank, rule, types, result, network.order),
                        *(x.shards[rank] for x in ready),
                        **arguments,
                    )
                )
                for rank in network.served(result.mesh.ranks)
            }
    return Sharded(result, shards)


def _cheapest_fit(
    op: Primitive, types: _Types, rule: str, arguments: dict[str, Any]
) -> tuple[_Types, Layout]:
    """Operand types that meet a signature, chosen mesh axis by mesh axis. All B always does."""
    whole = Layout.broadcast(types[0].mesh)
    chosen = tuple(replace(x, layout=whole) for x in types)
    for axis in range(len(whole)):
        for row in sorted(_rows(types, axis), key=lambda row: _cost(types, axis, row)):
            candidate = tuple(
                replace(x, layout=x.known_layout.with_entry(axis, entry))
                for x, entry in zip(chosen, row, strict=True)
            )
            if op.signature(*candidate, rule=rule, **arguments) is not None:
                chosen = candidate
                break
    layout = op.signature(*chosen, rule=rule, **arguments)
    assert layout is not None
    return chosen, layout


def _rows(types: _Types, axis: int) -> Iterator[tuple[Entry, ...]]:
    """Each operand keeps its entry or goes to B. Beside a split, a B may also be cut up."""
    entries = [x.known_layout[axis] for x in types]
    if len(types) > 3:  # Too many to cross, and their signatures want them all alike.
        return iter([tuple(entries), (B,) * len(types)])
    cut = any(isinstance(entry, Split) for entry in entries)
    options = (
        [entry, B] if entry != B else [B, *(splits(x) if cut else ())]
        for x, entry in zip(types, entries, strict=True)
    )
    return product(*options)


def _cost(types: Sequence[TensorType], axis: int, row: Sequence[Entry]) -> tuple[int, int]:
    """Roughly the elements to move, and then the number of entries that change."""
    changed = [x for x, entry in zip(types, row, strict=True) if x.known_layout[axis] != entry]
    return sum(x.size for x in changed if x.known_layout[axis] != B), len(changed)
