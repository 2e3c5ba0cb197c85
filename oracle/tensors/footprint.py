"""The ranks and the memory that a set of tensors takes."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.tensors.mesh import Mesh
from sbpcheck.oracle.tensors.tensor import TensorType, shape_name


class Footprint(ABC):
    """A base of graphs and of cases."""

    __slots__ = ()

    @property
    @abstractmethod
    def types(self) -> Sequence[TensorType]:
        """Of all of its tensors, in the order in which they are made."""

    @property
    def mesh(self) -> Mesh:
        """The mesh that it starts on."""
        return self.types[0].mesh

    @property
    def ranks(self) -> set[int]:
        return {rank for tensor in self.types for rank in tensor.mesh.ranks}

    @property
    def world_size(self) -> int:
        return max(max(tensor.mesh.ranks) for tensor in self.types) + 1

    @property
    def elements(self) -> int:
        return sum(tensor.size for tensor in self.types)

    def check_size(self, max_elements: int) -> None:
        check_elements(self.types, max_elements)


def check_elements(types: Sequence[TensorType], max_elements: int) -> None:
    """Elements are counted as if every rank held every tensor whole."""
    elements = 0
    for tensor in types:
        # An empty tensor counts by its other lengths: they size indices and strides.
        elements += math.prod(filter(None, tensor.shape)) * tensor.mesh.size
        if elements > max_elements:
            raise InputError(
                f"{shape_name(tensor.shape)} on mesh {tensor.mesh} takes the case past the "
                f"limit of {max_elements:,} elements over all ranks; use smaller shapes"
            )
