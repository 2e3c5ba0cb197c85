"""The collectives: the only way for data to get from one of `sim`'s ranks to another."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import reduce

import numpy as np

from sbpcheck.oracle.dtypes import Array
from sbpcheck.oracle.primitives.definition import Order

# By (sender, receiver).
Messages = Mapping[tuple[int, int], Array]
Combine = Callable[[Array, Array], Array]


class Network:
    """Moves arrays between ranks, and counts the bytes that each rank sends to others."""

    def __init__(self, order: Order = np.arange) -> None:
        self.order = order  # in which terms are added, here and on each rank
        self.bytes_sent: Counter[int] = Counter()

    def all_to_all(self, messages: Messages) -> Messages:
        """Each message as its receiver gets it."""
        for (sender, receiver), array in messages.items():
            if sender != receiver:
                self.bytes_sent[sender] += array.nbytes
        return {route: array.copy() for route, array in messages.items()}

    def reduce_scatter(
        self, pieces: Mapping[int, Sequence[Array]], combine: Combine
    ) -> dict[int, Array]:
        """The i-th rank of `pieces` gets the reduction of every rank's i-th piece."""
        got = self.all_to_all(
            {
                (sender, receiver): piece
                for sender, own in pieces.items()
                for receiver, piece in zip(pieces, own, strict=True)
            }
        )
        senders = [list(pieces)[turn] for turn in self.order(len(pieces))]
        return {
            receiver: np.asarray(reduce(combine, (got[sender, receiver] for sender in senders)))
            for receiver in pieces
        }

    def all_reduce(self, arrays: Mapping[int, Array], combine: Combine) -> dict[int, Array]:
        """A reduce-scatter and an all-gather, so that every rank gets the same bits."""
        pieces = {rank: np.array_split(own.ravel(), len(arrays)) for rank, own in arrays.items()}
        reduced = self.reduce_scatter(pieces, combine)
        got = self.all_to_all({(s, r): reduced[s] for s in arrays for r in arrays})
        return {
            rank: np.concatenate([got[sender, rank] for sender in arrays]).reshape(own.shape)
            for rank, own in arrays.items()
        }
