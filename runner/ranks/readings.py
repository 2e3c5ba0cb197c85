"""Checking what an adapter returns, and packing the tensors that it reads."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from sbpcheck.backends import World
from sbpcheck.oracle import Layout, Mesh, Partial, Sharded
from sbpcheck.oracle.tensors.dtypes import kind_of, numpy_name
from sbpcheck.oracle.tensors.layout import partials_of
from sbpcheck.ranks.messages import PackedArray, PackedTensor, PackedType, unpack_type

_ARRAYS = (np.ndarray, np.generic)


class AdapterError(Exception):
    """The adapter broke the protocol."""


def check_count(returned: Any, count: int, method: str, what: str) -> Sequence[Any]:
    if not isinstance(returned, list | tuple) or len(returned) != count:
        got = len(returned) if isinstance(returned, list | tuple) else type(returned).__name__
        raise AdapterError(f"{method} must return {count} {what}, and returned {got}")
    return returned


def pack_reading(reading: object, world: World, indirect: bool) -> PackedTensor | Mesh:
    """What `read` returned to a worker; or only its mesh, if it gave no layout."""
    if not isinstance(reading, Sharded):
        raise AdapterError(f"read returned {type(reading).__name__}, not Sharded")
    try:
        claimed = reading.type
        mesh, packed = _pack_type(claimed.dtype, tuple(claimed.shape), claimed.mesh, claimed.layout)
    except (AttributeError, TypeError, ValueError) as error:
        raise AdapterError(f"read returned a malformed type: {error}") from None
    if packed is None:
        return mesh
    if not isinstance(reading.shards, Mapping):
        raise AdapterError(f"read gave shards as {type(reading.shards).__name__}, not by rank")
    shards = {rank: _pack_shard(reading, rank) for rank in world.ranks if rank in mesh.coordinates}
    return PackedTensor(packed, shards, indirect, _devices(reading, world, shards))


def _devices(reading: Sharded, world: World, ranks: Iterable[int]) -> dict[int, tuple[str, str]]:
    if reading.devices is None and not world.gpus:
        return {}
    if not isinstance(reading.devices, Mapping) or not all(map(reading.devices.get, ranks)):
        raise AdapterError("read must say by rank which device each shard is on")
    own = dict(zip(world.ranks, (f"cuda:{gpu}" for gpu in world.gpus), strict=False))
    return {rank: (str(reading.devices[rank]), own.get(rank, "cpu")) for rank in ranks}


@lru_cache(maxsize=4096)
def _pack_type(dtype: Any, shape: Any, mesh: Any, layout: Any) -> tuple[Mesh, PackedType | None]:
    """Through their text, so that whatever the runner could not read is found out here."""
    checked = Mesh.parse(str(Mesh.parse(mesh)))
    if layout is None:
        return checked, None
    name, lengths = numpy_name(np.dtype(dtype)), tuple(map(int, shape))
    packed = PackedType(name, lengths, str(checked), str(Layout.parse(layout)))
    claimed = unpack_type(packed)
    partials = {entry for entry in claimed.known_layout if isinstance(entry, Partial)}
    # Such as a sum of bools: it means something to the backend, and the oracle has no model of it.
    foreign = claimed.known_layout.mixes_reductions() or not partials <= {
        *partials_of(claimed.dtype)
    }
    return checked, None if foreign else packed


def _pack_shard(reading: Sharded, rank: int) -> PackedArray:
    shard: object = reading.shards.get(rank)
    if shard is None:
        raise AdapterError(f"read gave no shard for rank {rank}, which is on the tensor's mesh")
    if not isinstance(shard, _ARRAYS) or (
        kind_of(shard.dtype) == "other" and shard.dtype.kind not in "fc"
    ):
        raise AdapterError(
            f"read gave rank {rank}'s shard as {type(shard).__name__}, "
            "not as a numpy array of numbers"
        )
    return PackedArray.of(np.asarray(shard))
