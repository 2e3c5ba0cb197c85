"""What the runner, the host and the workers say to one another. It is all plain data."""

from functools import lru_cache
from typing import Literal

import msgspec
import numpy as np

from sbpcheck.backends.protocol import Meeting
from sbpcheck.backends.scripts.protocol import Script
from sbpcheck.oracle.calls import one_device
from sbpcheck.oracle.calls.signature import CallName, Signature
from sbpcheck.oracle.cases.sample import Sample
from sbpcheck.oracle.judge.conventions import Conventions
from sbpcheck.oracle.models.tasks import Answer, Task
from sbpcheck.oracle.tensors.dtypes import Array, from_numpy_name, numpy_name
from sbpcheck.oracle.tensors.layout import Layout
from sbpcheck.oracle.tensors.mesh import Mesh
from sbpcheck.oracle.tensors.tensor import Shape, TensorType


class PackedArray(msgspec.Struct, array_like=True):
    dtype: str
    shape: Shape
    data: bytes

    @staticmethod
    def of(array: Array) -> "PackedArray":
        return PackedArray(numpy_name(array.dtype), array.shape, array.tobytes())

    def unpack(self) -> Array:
        """A read-only array."""
        return np.ndarray(self.shape, from_numpy_name(self.dtype), self.data)


class PackedType(msgspec.Struct, array_like=True, frozen=True):
    dtype: str
    shape: Shape
    mesh: str
    layout: str


@lru_cache(maxsize=4096)
def unpack_type(packed: PackedType) -> TensorType:
    mesh, layout = Mesh.parse(packed.mesh), Layout.parse(packed.layout)
    return TensorType(from_numpy_name(packed.dtype), packed.shape, mesh, layout)


class PackedTensor(msgspec.Struct, array_like=True):
    """A tensor as one worker claims it to be."""

    type: PackedType
    shards: dict[int, PackedArray]
    indirect: bool
    devices: dict[int, tuple[str, str]] = {}  # by rank: where its shard is, and where it should be


class Message(msgspec.Struct, tag=True):
    pass


class Loaded(Message):
    """Host: the backend is imported, and declares this."""

    name: str
    version: str
    split_rule: str
    process_per_rank: bool
    devices: list[str]
    modes: list[str]
    default_modes: list[str]
    conventions: Conventions
    sampled_modes: dict[str, Sample] = {}
    writes_scripts: bool = False
    runs_side_by_side: bool = False
    survives_errors: bool = False
    gpus: list[str] = []  # their models
    versions: dict[str, str] = {}
    code_digest: str = ""
    call_modes: list[str] = []  # none, if it runs only the oracle's own ops
    ops_with_rules: list[str] = []  # if its op database is wanted, and says


class NotLoaded(Message):
    """Host or worker: what was asked for is not there, through bad input or this machine's lack."""

    reason: str
    bad_input: bool


class Fork(Message):
    """To the host: start a worker on the socket that follows this message."""

    size: int
    ranks: tuple[int, ...]
    device: str
    mode: str
    gpus: tuple[int, ...] = ()
    shares_gpus: bool = False
    meeting: Meeting | None = None
    ticket: int = 0  # to an agent: what the worker's connection must show

    @property
    def parties(self) -> int:
        """How many workers meet at a barrier. Those on several hosts are held in step otherwise."""
        return 1 if self.meeting else self.size // len(self.ranks)


class Write(Message):
    """To the runner's own host, while that has no workers: write the scripts of a demo."""

    demo: bytes  # a pickle
    mode: str
    size: int  # of its world
    timeout: float
    needs_users_modules: bool


class Written(Message):
    """Host: the scripts, or why there are none."""

    scripts: list[Script]
    problem: str = ""
    terms: dict[str, str] = {}  # as in `Scripted`


class Try(Message):
    """To such a host: run a script, in a fork or else in a `fresh` interpreter."""

    source: str
    seconds: int
    fresh: bool


class Tried(Message):
    """Host: how the script has ended."""

    code: int
    output: str


class Stop(Message):
    """To the host: end all workers."""


class Ending(msgspec.Struct):
    code: int  # A signal's is negative.
    last_words: list[str]  # what the worker wrote last during its last batch


class Stopped(Message):
    """Host: how each worker ended, in the order of forking."""

    endings: list[Ending]


class Hello(Message):
    """Agent: its first words. Every release must be able to read them."""

    release: str
    host: str
    local_rank: int
    address: str  # its own, on the way to the runner


class Done(Message):
    """To an agent: the run is over, or is refused for this reason. Every release can read it."""

    refusal: str = ""


class Started(Message):
    """Worker: it has joined its world."""


class Job(msgspec.Struct, array_like=True):
    """A case for one worker. The lists follow `Case.fed_types`."""

    case: str
    shards: list[dict[int, PackedArray]]
    strides: list[Shape | None]
    shared: list[PackedArray] = []


class Timing(msgspec.Struct, frozen=True):
    """How to time a case. Every rank must make the same number of calls."""

    warmups: int
    samples: int
    calls: int = 1  # in a row, for one sample
    raw: tuple[str, int] | None = None  # a collective and a mesh axis, to time on the first input


class Timed(msgspec.Struct):
    """What one worker measured; or all of them, with each sample the slowest one's."""

    seconds: list[float]  # of one call, for each sample
    raw_seconds: list[float] = []  # none, if the adapter has no such raw collective
    bytes_sent: int | None = None  # in one call
    counted_by: str = ""


class Batch(Message):
    """To a worker: run these, and answer each."""

    jobs: list[Job]
    timing: Timing | None = None


class Finished(Message):
    """Worker: the case ran, and this is what the backend holds now."""

    records: list[dict[str, PackedTensor]]
    seconds: float = 0.0
    timed: Timed | None = None
    reached: list[str] = []  # as `Database.reached`


class Raised(Message):
    """Worker: the backend said no on purpose, or failed, or its adapter broke the protocol."""

    kind: Literal["refusal", "error", "adapter"]
    reason: str
    location: str = ""
    steps_done: int = 0  # or -1, while the inputs are placed or the seed is set
    declared: bool = False  # The adapter said no, and the framework was never asked.
    more: list[str] = []  # further lines of the exception's message
    seconds: float = 0.0
    reached: list[str] = []
    harmless: bool = False  # The worker goes on, and may stay if all others raised the same.
    where: str = ""  # in a model, the module that raised


class Define(Message):
    """To this machine's host, and never to an agent: a check that its next workers are to have."""

    packed: bytes
    path: list[str]


class Enumerate(Message):
    """To a worker: list the calls of a suite whose names match."""

    suite: str
    glob: str


class Enumerated(Message):
    signatures: list[Signature]


class Describe(Message):
    """To a worker."""

    called: CallName


class Described(Message):
    signature: Signature
    examples: list[PackedArray]
    traits: one_device.Traits


class PackedInputs(msgspec.Struct, array_like=True):
    values: list[PackedArray]
    cotangents: list[PackedArray]
    jitter: int


class Evaluate(Message):
    """To a worker: run a call's reference on each of these, with the gradients of `wanted`."""

    called: CallName
    each: list[PackedInputs]
    wanted: list[int]


class PackedOutcome(msgspec.Struct, array_like=True):
    tensors: dict[str, PackedArray]
    raised: one_device.Raised | None = None


class Evaluated(Message):
    outcomes: list[PackedOutcome]
    spoiled: bool = False  # The last of them has left the device unusable, so no more were made.


class Perform(Message):
    """To every worker: do this with a model."""

    called: CallName
    task: Task


class Performed(Message):
    answer: Answer


AnyMessage = (
    Loaded
    | NotLoaded
    | Fork
    | Stop
    | Stopped
    | Hello
    | Done
    | Started
    | Batch
    | Finished
    | Raised
    | Write
    | Written
    | Try
    | Tried
    | Define
    | Enumerate
    | Enumerated
    | Describe
    | Described
    | Evaluate
    | Evaluated
    | Perform
    | Performed
)
