"""What the judge of a model asks a backend to do, and what each rank answers.

Tensors and modules go by their dotted names. On a rank, those are the parallel module's own.
"""

from contextlib import AbstractContextManager
from typing import Literal, Protocol, TypeAlias, TypeVar

from msgspec import Struct

from sbpcheck.oracle.judge.verdict import Status, Verdict
from sbpcheck.oracle.models.axes import NamedMesh
from sbpcheck.oracle.tensors.dtypes import Array

A = TypeVar("A")
Action: TypeAlias = Literal["nothing", "save", "load"]
Tensors: TypeAlias = dict[str, Array]


class Tagged(Struct, tag=True):
    pass


class Count(Tagged):
    """Count the model's elements, and allocate none."""


class Counted(Tagged):
    elements: int  # or 0, if the model cannot be built without its data
    steps: int


class Build(Tagged):
    seed: int


class Built(Tagged):
    """The one-device model, and what the user has said about its batch."""

    parameters: Tensors
    buffers: Tensors
    unsaved: list[str]  # the buffers that its state dict leaves out
    modules: dict[str, list[str]]  # each with the parameters in it and in its submodules
    data_axes: list[str]
    listed_batches: bool  # whether each data rank has a batch of its own


class Nudge(Struct, frozen=True):
    """Move the weights by up to this share of their size."""

    amount: float
    seed: int
    arithmetic: bool  # whether the results of sums and products move too
    rounding: str = ""  # numpy's name of a narrower dtype, to which all results are then rounded
    gradients: dict[str, float] = {}  # by parameter, how far its gradient moves besides


class Train(Tagged):
    """Build the model, give it these values, and run its steps."""

    start: Tensors
    mesh: NamedMesh
    seed: int
    parallel: bool = False  # If not, it runs on one device, on the batches of all data ranks.
    wide: bool = False  # in f64
    nudge: Nudge | None = None
    watch: bool = False  # with hooks, to fill in `Trained.seen`
    trace: int | None = None  # With `watch`, the step whose modules' outputs are wanted.
    spoil: dict[int, list[str]] = {}  # by rank, the parameters that get other values


class Hold(Tagged):
    """Build the model, give it these values, and run `parallelize` if there is a mesh."""

    start: Tensors
    mesh: NamedMesh | None
    seed: int
    # Except before a load, a checkpoint's optimizer gets its state as `state_factor` says.
    then: Action = "nothing"
    folder: str = ""


class Held(Tagged):
    """One rank's raw local tensors."""

    parameters: Tensors = {}
    buffers: Tensors = {}
    modules: dict[str, list[str]] = {}  # as in `Built`
    origins: dict[str, str] = {}  # for each module that `build` made, the name that it had there
    state: dict[str, Tensors] = {}  # the optimizer's, by parameter
    before: "Held | None" = None  # the load

    @property
    def tensors(self) -> Tensors:
        return self.parameters | self.buffers


class Inspect(Tagged):
    """Read a checkpoint's tensors whole. The answer has them as `Held.parameters`."""

    folder: str


class Step(Struct):
    loss: Array | None
    gradients: Tensors  # those that there are, each in its parameter's layout
    buffers: list[Tensors]  # after each batch that ran
    weights: Tensors  # after the optimizer's step, if there is one


class Output(Struct):
    """Of one call of a module."""

    module: str
    enclosing: list[int]  # the calls that it is part of, by their `number`
    number: int
    tensors: list[Array | None]  # its floats, with None for those that cannot be read


class Seen(Struct):
    floats: list[str]  # numpy's name of every float dtype that it computes in
    random: str | None  # the first module that makes a random tensor
    draws: bool  # whether it does so for a tensor that it has, as dropout does
    backward: list[str]  # the parameters, as their gradients are finished
    outputs: list[list[Output]]  # for each batch, as the calls end


class Trained(Tagged):
    steps: list[Step]
    held: Held  # before the first step, and empty on one device
    seen: Seen | None = None


Task: TypeAlias = Count | Build | Train | Hold | Inspect
Answer: TypeAlias = Counted | Built | Held | Trained


def state_factor(position: int) -> float:
    """An optimizer's state is its parameter times this, by the position of its sorted name."""
    return 0.5 ** (1 + position)


class StoppedError(Exception):
    """The check cannot go on, and this is its verdict."""

    def __init__(self, verdict: Verdict) -> None:
        super().__init__(verdict.reason)
        self.verdict = verdict


def unsupported(reason: str, symptom: str = "") -> StoppedError:
    return StoppedError(Verdict(Status.UNSUPPORTED, reason, symptom=symptom or reason))


def weights_ignored() -> StoppedError:
    return unsupported(
        "no parameter of the parallel model has values of the module that parallelize was given; "
        "have it shard or copy that module's weights"
    )


class Worlds(Protocol):
    """The runner provides this. Its methods raise `StoppedError` unless every rank answers."""

    def alone(self, task: Task, kind: type[A], fresh: bool = False) -> A:
        """On one device. With `fresh`, in a process that does nothing else."""

    def on_ranks(self, size: int, task: Task, kind: type[A]) -> list[A]:
        """On new ranks, as a user's code may set up what can be set up only once."""

    def folder(self) -> AbstractContextManager[str]:
        """An empty one that all ranks see."""
