"""The collectives: the only way for data to get from one of `sim`'s ranks to another."""

import functools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from sbpcheck.oracle.ops.primitives.definition import Order
from sbpcheck.oracle.tensors.dtypes import Array, DType
from sbpcheck.oracle.tensors.tensor import Shape

Route = tuple[int, int]  # sender, receiver
Messages = Mapping[Route, Array]
# By rank, for the members of a group that this process serves.
Arrays = Mapping[int, Array]
Group = Sequence[int]

COMBINE: dict[str, Callable[[Array, Array], Array]] = {
    "sum": np.add,
    "max": np.maximum,
    "min": np.minimum,
}


class Network:
    """Moves arrays between the ranks of one process, and counts the bytes that each one sends.

    A transport between processes overrides every method. Each member of a group then makes the
    same calls in the same order, with its own array alone.
    """

    def __init__(self, order: Order = np.arange) -> None:
        self.order = order  # in which terms are added, here and on each rank
        self.bytes_sent: Counter[int] = Counter()

    def served(self, ranks: Group) -> Group:
        """Those of the ranks whose shards are in this process."""
        return ranks

    def agreeing(self) -> AbstractContextManager[None]:
        """Within this, if one rank refuses then all do."""
        return nullcontext()

    def all_to_all(
        self, group: Group, messages: Messages, shapes: Mapping[Route, Shape], dtype: DType
    ) -> Messages:
        """Each message as its receiver gets it. `shapes` has those of the whole group."""
        return self._deliver(messages)

    def reduce_scatter(
        self, group: Group, pieces: Mapping[int, Sequence[Array]], by: str
    ) -> Arrays:
        """The i-th member gets the reduction of every member's i-th piece."""
        got = self._deliver({(s, r): pieces[s][i] for s in group for i, r in enumerate(group)})
        return {rank: self._fold([got[sender, rank] for sender in group], by) for rank in group}

    def all_reduce(self, group: Group, arrays: Arrays, by: str) -> Arrays:
        """A reduce-scatter and an all-gather, so that every member gets the same bits."""
        pieces = {rank: np.array_split(arrays[rank].ravel(), len(group)) for rank in group}
        whole = self.all_gather(group, self.reduce_scatter(group, pieces, by))
        return {rank: np.concatenate(whole[rank]).reshape(arrays[rank].shape) for rank in group}

    def all_gather(self, group: Group, arrays: Arrays) -> Mapping[int, Sequence[Array]]:
        got = self._deliver({(s, r): arrays[s] for s in group for r in group})
        return {rank: [got[sender, rank] for sender in group] for rank in group}

    def broadcast(self, group: Group, arrays: Arrays, root: int) -> Arrays:
        got = self._deliver({(root, rank): arrays[root] for rank in group})
        return {rank: got[root, rank] for rank in group}

    def reduce(self, group: Group, arrays: Arrays, by: str, root: int) -> Arrays:
        """Only the root gets anything."""
        got = self._deliver({(rank, root): arrays[rank] for rank in group})
        return {root: self._fold([got[rank, root] for rank in group], by)}

    def send(self, group: Group, arrays: Arrays, root: int, peer: int) -> Arrays:
        """Only the peer gets anything."""
        return {peer: self._deliver({(root, peer): arrays[root]})[root, peer]}

    def _deliver(self, messages: Messages) -> Messages:
        for (sender, receiver), array in messages.items():
            if sender != receiver:
                self.bytes_sent[sender] += array.nbytes
        return {route: array.copy() for route, array in messages.items()}

    def _fold(self, terms: Sequence[Array], by: str) -> Array:
        ordered = (terms[turn] for turn in self.order(len(terms)))
        return np.asarray(functools.reduce(COMBINE[by], ordered))
