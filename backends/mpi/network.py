"""`sim`'s collectives, each as the MPI call of that name."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from mpi4py import MPI

from sbpcheck.backends.sim.network import COMBINE, Arrays, Group, Messages, Network, Route
from sbpcheck.oracle.errors import RefusalError
from sbpcheck.oracle.tensors.dtypes import Array, DType, kind_of
from sbpcheck.oracle.tensors.tensor import Shape


class MpiNetwork(Network):
    def __init__(self, world: MPI.Intracomm) -> None:
        super().__init__()
        self._world, self._rank = world, world.rank
        self._groups: dict[tuple[int, ...], MPI.Intracomm] = {}

    def served(self, ranks: Group) -> Group:
        return [self._rank] if self._rank in ranks else []

    @contextmanager
    def agreeing(self) -> Iterator[None]:
        reason = None
        try:
            yield
        except RefusalError as error:
            reason = str(error)
        for first in filter(None, self._world.allgather(reason)):
            raise RefusalError(first)

    def all_to_all(
        self, group: Group, messages: Messages, shapes: Mapping[Route, Shape], dtype: DType
    ) -> Messages:
        outgoing = [messages.get((self._rank, rank), np.empty(0, dtype)) for rank in group]
        counts = [math.prod(shapes.get((rank, self._rank), (0,))) for rank in group]
        got = np.empty(sum(counts), dtype)
        self._within(group).Alltoallv(_joined(outgoing), _buffer(got, counts))
        parts = zip(group, np.split(got, np.cumsum(counts)[:-1]), strict=True)
        routes = (((sender, self._rank), part) for sender, part in parts)
        return {route: part.reshape(shapes[route]) for route, part in routes if route in shapes}

    def reduce_scatter(
        self, group: Group, pieces: Mapping[int, Sequence[Array]], by: str
    ) -> Arrays:
        own = pieces[self._rank]
        got, counts = _like(own[group.index(self._rank)]), [piece.size for piece in own]
        whole = _buffer(np.concatenate([piece.ravel() for piece in own]))
        self._within(group).Reduce_scatter(whole, _buffer(got), counts, _op(by, got.dtype))
        return {self._rank: got}

    def all_reduce(self, group: Group, arrays: Arrays, by: str) -> Arrays:
        got = _like(own := arrays[self._rank])
        self._within(group).Allreduce(_buffer(own), _buffer(got), _op(by, own.dtype))
        return {self._rank: got}

    def all_gather(self, group: Group, arrays: Arrays) -> Mapping[int, Sequence[Array]]:
        own = arrays[self._rank]
        got = np.empty((len(group), *own.shape), own.dtype)
        self._within(group).Allgather(_buffer(own), _buffer(got))
        return {self._rank: list(got)}

    def broadcast(self, group: Group, arrays: Arrays, root: int) -> Arrays:
        own = arrays[self._rank].copy()
        self._within(group).Bcast(_buffer(own), group.index(root))
        return {self._rank: own}

    def reduce(self, group: Group, arrays: Arrays, by: str, root: int) -> Arrays:
        got = _like(own := arrays[self._rank])
        op = _op(by, own.dtype)
        self._within(group).Reduce(_buffer(own), _buffer(got), op, group.index(root))
        return {root: got} if self._rank == root else {}

    def send(self, group: Group, arrays: Arrays, root: int, peer: int) -> Arrays:
        members, got = self._within(group), _like(arrays[self._rank])
        if self._rank == root:
            members.Send(_buffer(arrays[root]), group.index(peer))
        if self._rank != peer:
            return {}
        members.Recv(_buffer(got), group.index(root))
        return {peer: got}

    def _within(self, group: Group) -> MPI.Intracomm:
        if (key := tuple(group)) not in self._groups:
            self._groups[key] = self._world.Create_group(self._world.group.Incl(key))
        return self._groups[key]


def _like(array: Array) -> Array:
    return np.empty(array.shape, array.dtype)


def _joined(parts: Sequence[Array]) -> list[Any]:
    return _buffer(np.concatenate([part.ravel() for part in parts]), [part.size for part in parts])


def _buffer(array: Array, counts: Sequence[int] | None = None) -> list[Any]:
    """The array's own memory, if that is contiguous. MPI has no 16-bit floats."""
    flat = array.ravel()
    flat = flat.view(np.uint16) if _is_half(array.dtype) else flat
    return [flat, *([counts] if counts else []), MPI.Datatype.fromcode(flat.dtype.char)]


def _is_half(dtype: DType) -> bool:
    return kind_of(dtype) == "float" and dtype.itemsize == 2


@cache
def _op(by: str, dtype: DType) -> MPI.Op:
    """MPI's own, where it has one. It leaves open what its max and min make of a NaN."""
    if kind_of(dtype) == "bool":
        return {"max": MPI.LOR, "min": MPI.LAND}[by]
    if kind_of(dtype) == "int" or (by == "sum" and not _is_half(dtype)):
        return {"sum": MPI.SUM, "max": MPI.MAX, "min": MPI.MIN}[by]

    def combine(incoming: Any, held: Any, _datatype: MPI.Datatype) -> None:
        result = np.frombuffer(held, dtype)
        result[...] = COMBINE[by](np.frombuffer(incoming, dtype), result)

    return MPI.Op.Create(combine, commute=True)
