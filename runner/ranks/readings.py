"""Holding an adapter to the protocol, so that its mistakes are not blamed on the framework."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sbpcheck.oracle import InputError, Layout, Mesh, Sharded, TensorType
from sbpcheck.oracle.dtypes import kind_of
from sbpcheck.ranks.messages import PackedArray, PackedTensor


class AdapterError(Exception):
    """The adapter broke the protocol."""


def check_count(returned: Any, count: int, method: str, what: str) -> Sequence[Any]:
    if not isinstance(returned, list | tuple) or len(returned) != count:
        got = len(returned) if isinstance(returned, list | tuple) else type(returned).__name__
        raise AdapterError(f"{method} must return {count} {what}, and returned {got}")
    return returned


def check_reading(reading: object, ranks: Sequence[int]) -> Sharded:
    """What `read` returned to the worker of `ranks`, in the oracle's own types."""
    if not isinstance(reading, Sharded):
        raise AdapterError(f"read returned {type(reading).__name__}, not Sharded")
    try:
        claimed = reading.type
        layout = None if claimed.layout is None else Layout.parse(str(Layout.parse(claimed.layout)))
        mesh = Mesh.parse(str(Mesh.parse(claimed.mesh)))
        spec = TensorType(np.dtype(claimed.dtype), tuple(map(int, claimed.shape)), mesh, layout)
    except (AttributeError, InputError, TypeError, ValueError) as error:
        raise AdapterError(f"read returned a malformed type: {error}") from None
    if layout is None:
        return Sharded(spec, {})
    if not isinstance(reading.shards, Mapping):
        raise AdapterError(f"read gave shards as {type(reading.shards).__name__}, not by rank")

    shards = {}
    for rank in ranks:
        if rank not in mesh.coordinates:
            continue
        if rank not in reading.shards:
            raise AdapterError(f"read gave no shard for rank {rank}, which is on mesh {mesh}")
        shard: object = reading.shards[rank]
        if not isinstance(shard, np.ndarray | np.generic) or (
            kind_of(shard.dtype) == "other" and shard.dtype.kind not in "fc"
        ):
            raise AdapterError(
                f"read gave rank {rank}'s shard as {type(shard).__name__}, "
                "not as a numpy array of numbers"
            )
        shards[rank] = np.asarray(shard)
    return Sharded(spec, shards)


def pack(reading: Sharded, indirect: bool) -> PackedTensor:
    spec = reading.type
    shards = {rank: PackedArray.of(shard) for rank, shard in reading.shards.items()}
    return PackedTensor(
        spec.dtype.name, spec.shape, str(spec.mesh), str(spec.layout), shards, indirect
    )
