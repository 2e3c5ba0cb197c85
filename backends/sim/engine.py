"""Running an op on shards: cast the operands until a signature fits, then compute locally."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from sbpcheck.backends.sim.casts import redistribute
from sbpcheck.backends.sim.network import Network
from sbpcheck.oracle.layout import B, Layout
from sbpcheck.oracle.ops import PRIMITIVES
from sbpcheck.oracle.ops.definition import Primitive, Site
from sbpcheck.oracle.tensor import Sharded, TensorType


def apply(rule: str, network: Network, name: str, *operands: Sharded, **arguments: Any) -> Sharded:
    op = PRIMITIVES[name]
    types = tuple(operand.type for operand in operands)
    result = op.result(*types, **arguments)
    with np.errstate(invalid="ignore"):  # inf - inf is NaN, as on any device
        if result.layout and op.signature(*types, **arguments) is None:
            # Only a cast names its result's layout, and this one has to move data.
            return redistribute(operands[0], result, rule, network)
        types, layout = min(_fits(op, types, arguments), key=lambda fit: _cost(types, fit[0]))
        ready = [redistribute(x, to, rule, network) for x, to in zip(operands, types, strict=True)]
        result = replace(result, layout=layout)
        shards = {
            rank: op.local(
                Site(rank, rule, types, result), *(x.shards[rank] for x in ready), **arguments
            )
            for rank in result.mesh.ranks
        }
    return Sharded(result, shards)


def _fits(
    op: Primitive, types: Sequence[TensorType], arguments: dict[str, Any]
) -> Iterator[tuple[tuple[TensorType, ...], Layout]]:
    """Each way to meet a signature by casting some entries to B. All B always does."""
    for candidate in product(*map(_relaxations, types)):
        if (layout := op.signature(*candidate, **arguments)) is not None:
            yield candidate, layout


def _relaxations(tensor: TensorType) -> list[TensorType]:
    choices = (dict.fromkeys([entry, B]) for entry in tensor.known_layout)
    return [replace(tensor, layout=Layout(entries)) for entries in product(*choices)]


def _cost(before: Sequence[TensorType], after: Sequence[TensorType]) -> int:
    """Roughly the elements to move: a tensor's size for each of its entries that changes."""
    return sum(
        old.size
        for old, new in zip(before, after, strict=True)
        for was, now in zip(old.known_layout, new.known_layout, strict=True)
        if was != now
    )
