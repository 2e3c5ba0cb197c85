"""What is known of a distributed tensor: its type, and its type with the ranks' shards."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeAlias

from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.tensors.dtypes import Array, DType, Kind, dtype_name, kind_of
from sbpcheck.oracle.tensors.layout import Layout
from sbpcheck.oracle.tensors.mesh import Mesh

Shape: TypeAlias = tuple[int, ...]


def parse_shape(text: str) -> Shape:
    sizes = [size.strip() for size in text.lower().split("x")]
    if sizes == ["0d"]:
        return ()
    if not all(re.fullmatch("[0-9]{1,12}", size) for size in sizes):
        raise InputError(f"{text!r} is not a shape; write it like 5, 4x6 or 0d")
    return tuple(map(int, sizes))


def shape_name(shape: Shape) -> str:
    return "x".join(map(str, shape)) or "0d"


@dataclass(frozen=True)
class TensorType:
    """A global dtype and shape on a mesh. No `layout` means that the backend may choose it."""

    dtype: DType
    shape: Shape
    mesh: Mesh
    layout: Layout | None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def kind(self) -> Kind:
        return kind_of(self.dtype)

    @property
    def known_layout(self) -> Layout:
        assert self.layout is not None, "the layout of this value is the backend's choice"
        return self.layout

    def parts(self, dim: int) -> int:
        """Into how many parts its layout splits a dimension."""
        return math.prod(self.mesh.shape[axis] for axis in self.known_layout.nesting(dim))

    def resized(self, shape: Shape) -> "TensorType":
        """A result of this dtype on this mesh, in a layout of the backend's choice."""
        return TensorType(self.dtype, shape, self.mesh, None)

    def laid_out(self, layout: Layout, mesh: Mesh | None = None) -> "TensorType":
        """This type in another layout, which must be legal for it."""
        return _checked(self.dtype, self.shape, mesh or self.mesh, layout)

    def __str__(self) -> str:
        return f"{dtype_name(self.dtype)}:{shape_name(self.shape)}:{self.layout or '?'}"


@lru_cache(maxsize=4096)
def _checked(dtype: DType, shape: Shape, mesh: Mesh, layout: Layout) -> TensorType:
    layout.check(mesh, len(shape), dtype)
    return TensorType(dtype, shape, mesh, layout)


@dataclass(frozen=True, eq=False)
class Sharded:
    """A distributed tensor as plain data: its type, and the raw shards of some or all ranks."""

    type: TensorType
    shards: Mapping[int, Array]
    # For an input that is not contiguous: its strides on one device, counted in elements.
    strides: Shape | None = None
    # For what an adapter reads: where each shard was, such as `cpu` or `cuda:1`.
    devices: Mapping[int, str] | None = None
