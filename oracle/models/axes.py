"""A model's mesh, whose axes have names."""

import math
import re
from collections.abc import Collection, Mapping
from numbers import Integral

from msgspec import Struct

from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.limits import MAX_CALL_RANKS, MAX_MODEL_AXES
from sbpcheck.oracle.ops.arguments import parse_integer
from sbpcheck.oracle.tensors.mesh import Mesh

ONE_DEVICE = "none"  # in an id, for `dst=None`
_AXIS_NAME = re.compile(r"[\w.+-]{1,40}")


class NamedMesh(Struct, frozen=True):
    names: tuple[str, ...]
    shape: tuple[int, ...]

    @staticmethod
    def of(sizes: object) -> "NamedMesh":
        """From a dict such as `{"dp": 2, "tp": 2}`."""
        if not isinstance(sizes, Mapping):
            raise InputError(f'{sizes!r:.60} is no dict; write it like {{"dp": 2, "tp": 2}}')
        if not 1 <= len(sizes) <= MAX_MODEL_AXES:
            raise InputError(f"it has {len(sizes)} axes; give 1 to {MAX_MODEL_AXES}")
        for name, size in sizes.items():
            if not (isinstance(name, str) and _AXIS_NAME.fullmatch(name)):
                raise InputError(f"{name!r:.60} is no name for an axis; use letters, digits and _")
            if isinstance(size, bool) or not isinstance(size, Integral) or int(size) < 1:
                raise InputError(f"axis {name} has the size {size!r:.40}; give 1 rank or more")
        mesh = NamedMesh(tuple(sizes), tuple(map(int, sizes.values())))
        if mesh.size > MAX_CALL_RANKS:
            raise InputError(f"{mesh} has {mesh.size} ranks; use at most {MAX_CALL_RANKS}")
        return mesh

    @staticmethod
    def parse(text: str) -> "NamedMesh":
        """As an id has it."""
        axes = [axis.partition(":") for axis in text.split(",")]
        if not all(colon for _, colon, _ in axes) or len({x[0].strip() for x in axes}) < len(axes):
            raise InputError(f"{text[:60]!r} is no mesh with named axes; write it like dp:2,tp:2")
        return NamedMesh.of({name.strip(): parse_integer(size.strip()) for name, _, size in axes})

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def grid(self) -> Mesh:
        return Mesh.parse(self.shape)

    def axes(self, names: Collection[str]) -> list[int]:
        """Those of the names that it has."""
        return [axis for axis, name in enumerate(self.names) if name in names]

    def data_size(self, data_axes: Collection[str]) -> int:
        return math.prod(self.shape[axis] for axis in self.axes(data_axes))

    def data_rank(self, rank: int, data_axes: Collection[str]) -> int:
        """Which part of the batch a rank gets."""
        groups = self.grid.groups(self.axes(data_axes))
        return next(group.index(rank) for group in groups if rank in group)

    def with_size(self, axis: int, size: int) -> "NamedMesh":
        return NamedMesh(self.names, (*self.shape[:axis], size, *self.shape[axis + 1 :]))

    def __str__(self) -> str:
        return ",".join(f"{name}:{n}" for name, n in zip(self.names, self.shape, strict=True))


def model_id(mesh: NamedMesh) -> str:
    """What follows the name in a model's id."""
    return f"mesh={mesh}"


def checkpoint_id(src: NamedMesh, dst: NamedMesh | None) -> str:
    return f"src={src}/dst={dst or ONE_DEVICE}"
