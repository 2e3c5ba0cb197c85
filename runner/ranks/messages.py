"""What the runner, the host and the workers say to one another. It is all plain data."""

from typing import Literal

import msgspec
import numpy as np

from sbpcheck.oracle.dtypes import Array
from sbpcheck.oracle.layout import Layout
from sbpcheck.oracle.mesh import Mesh
from sbpcheck.oracle.tensor import Shape, TensorType


class PackedArray(msgspec.Struct, array_like=True):
    dtype: str
    shape: Shape
    data: bytes

    @staticmethod
    def of(array: Array) -> "PackedArray":
        name = array.dtype.name if array.dtype.isnative else array.dtype.str
        return PackedArray(name, array.shape, array.tobytes())

    def unpack(self) -> Array:
        """A read-only array."""
        return np.frombuffer(self.data, self.dtype).reshape(self.shape)


class PackedTensor(msgspec.Struct, array_like=True):
    """A tensor as one worker claims it to be."""

    dtype: str
    shape: Shape
    mesh: str
    layout: str
    shards: dict[int, PackedArray]
    indirect: bool

    def unpack_type(self) -> TensorType:
        mesh, layout = Mesh.parse(self.mesh), Layout.parse(self.layout)
        return TensorType(np.dtype(self.dtype), self.shape, mesh, layout)


class Message(msgspec.Struct, tag=True):
    pass


class Loaded(Message):
    """Host: the backend is imported, and declares this."""

    name: str
    version: str
    split_rule: str
    process_per_rank: bool
    devices: tuple[str, ...]
    modes: tuple[str, ...]
    default_modes: tuple[str, ...]


class NotLoaded(Message):
    """Host: there is no backend, through the user's mistake or this machine's lack."""

    reason: str
    bad_input: bool


class Fork(Message):
    """To the host: start a worker on the socket that follows this message."""

    size: int
    ranks: tuple[int, ...]
    device: str
    mode: str
    folder: str
    log: str


class Stop(Message):
    """To the host: end all workers."""


class Stopped(Message):
    """Host: each worker's exit code, in the order of forking. A signal's is negative."""

    codes: list[int]


class Started(Message):
    """Worker: it has joined its world."""


class Job(Message):
    """To a worker: run this case. The lists follow `Case.fed_types`."""

    case: str
    shards: list[dict[int, PackedArray]]
    strides: list[Shape | None]


class Finished(Message):
    """Worker: the case ran, and this is what the backend holds now."""

    outputs: list[PackedTensor]
    gradients: list[PackedTensor]
    fed: list[PackedTensor]


class Raised(Message):
    """Worker: the backend said no on purpose, or failed, or its adapter broke the protocol."""

    kind: Literal["refusal", "error", "adapter"]
    reason: str
    where: str = ""
    steps_done: int = 0


AnyMessage = Loaded | NotLoaded | Fork | Stop | Stopped | Started | Job | Finished | Raised
