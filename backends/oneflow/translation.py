"""Between sbpcheck's meshes, layouts and arrays, and OneFlow's."""

from functools import cache
from typing import Any, TypeAlias

import numpy as np
import oneflow as flow

from sbpcheck.backends.protocol import UnsupportedError
from sbpcheck.oracle.tensors import layout as sbp
from sbpcheck.oracle.tensors.dtypes import Array, DType, dtype_name, from_numpy_name
from sbpcheck.oracle.tensors.mesh import Mesh
from sbpcheck.oracle.tensors.tensor import Shape

Tensor: TypeAlias = Any  # OneFlow has no type stubs.


@cache
def to_placement(mesh: Mesh) -> Any:
    if list(mesh.ranks) != sorted(mesh.ranks):
        raise UnsupportedError("a placement sorts its ranks, so it cannot name another order")
    return flow.placement("cpu", np.reshape(mesh.ranks, mesh.shape).tolist())


@cache
def from_placement(placement: Any) -> Mesh:
    return Mesh(placement.ranks.shape, tuple(placement.ranks.flatten().tolist()))


@cache
def to_sbp(layout: sbp.Layout) -> tuple[Any, ...]:
    return tuple(map(_entry, layout))


def _entry(entry: sbp.Entry) -> Any:
    if isinstance(entry, sbp.Split):
        return flow.sbp.split(entry.dim)
    if isinstance(entry, sbp.Broadcast):
        return flow.sbp.broadcast
    if entry.reduction != "sum":
        raise UnsupportedError("OneFlow's only partial is the sum")
    return flow.sbp.partial_sum


def check_parts(shape: Shape, mesh: Mesh, layout: sbp.Layout) -> None:
    """OneFlow rules this out in so many words, but often only on some ranks, or by aborting."""
    if any(0 < n < layout.parts(mesh, sbp.Split(dim)) for dim, n in enumerate(shape)):
        raise UnsupportedError("OneFlow splits no dimension into more parts than its length")


@cache
def from_sbp(entries: tuple[Any, ...]) -> sbp.Layout:
    names = (str(entry).removeprefix("oneflow.sbp.").replace("dim=", "") for entry in entries)
    return sbp.Layout.parse(list(names))


def to_flow_dtype(dtype: DType) -> Any:
    if dtype_name(dtype) == "i16":
        raise UnsupportedError("OneFlow has no i16")
    return getattr(flow, dtype.name)


def from_flow_dtype(dtype: Any) -> DType:
    return from_numpy_name(str(dtype).removeprefix("oneflow."))


def to_local(array: Array) -> Tensor:
    # OneFlow exchanges bfloat16 with numpy as float32, which holds every value of it.
    if dtype_name(array.dtype) == "bf16":
        return flow.tensor(array.astype(np.float32, order="C")).to(flow.bfloat16)
    return flow.tensor(array.copy(order="C"))


def to_numpy(local: Tensor) -> Array:
    array: Array = local.numpy().astype(from_flow_dtype(local.dtype))
    return array
