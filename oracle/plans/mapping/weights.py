"""What a program's collectives weigh between two ranks: Paddle's volumes, not the bytes moved."""

import math
from collections.abc import Sequence

import numpy as np

from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.limits import MAX_RANKS
from sbpcheck.oracle.plans.collectives import Collective
from sbpcheck.oracle.tensors.dtypes import DTYPES, Array, parse_dtype

_ROOTED = ("broadcast", "reduce", "send")
KINDS = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all", *_ROOTED)
_SHORT = {long: short for short, long in DTYPES.items()}


def weights_of(collectives: Sequence[Collective], world_size: int) -> Array:
    """In bytes, from each rank to each other."""
    if not 1 <= world_size <= MAX_RANKS:
        raise InputError(f"the program has {world_size} ranks; use 1 to {MAX_RANKS}")
    weights = np.zeros((world_size, world_size))
    for number, collective in enumerate(collectives, 1):
        try:
            _add(weights, collective)
        except InputError as error:
            raise InputError(f"collective {number}: {error}") from None
    np.fill_diagonal(weights, 0)
    return weights


def _add(weights: Array, collective: Collective) -> None:
    kind, ranks = collective.kind.strip().lower().replace("-", "_"), list(collective.ranks)
    root, peer = collective.root, collective.peer
    if kind not in KINDS:
        raise InputError(f"{collective.kind!r} is no collective; use one of {', '.join(KINDS)}")
    if not ranks or len(set(ranks)) < len(ranks) or not all(0 <= r < len(weights) for r in ranks):
        raise InputError(f"its ranks are {ranks}; name each once, from 0 to {len(weights) - 1}")
    if (kind in _ROOTED and root not in ranks) or (kind == "send" and peer not in ranks):
        raise InputError(f"a {kind} needs a root{' and a peer' * (kind == 'send')} among its ranks")
    size = _bytes(collective)
    if kind == "broadcast":
        weights[root, ranks] += size
    elif kind == "reduce":
        weights[ranks, root] += size
    elif kind == "send":
        weights[root, peer] += size
    else:  # Of the other two, each member gets one piece.
        weights[np.ix_(ranks, ranks)] += size * {"all_reduce": 2, "all_gather": 1}.get(
            kind, 1 / len(ranks)
        )


def _bytes(collective: Collective) -> float:
    """A length of -1, which stands for any batch size, counts as 1."""
    name = collective.dtype.strip().lower()
    itemsize = parse_dtype(_SHORT.get(name, name)).itemsize
    size = math.prod(1 if length == -1 else length for length in collective.shape) * itemsize
    if min(collective.shape, default=0) < -1 or size > 2**63:
        raise InputError(f"{list(collective.shape)} is no shape; use lengths of 0 or more, or -1")
    return float(size)
