"""The adapter protocol. An adapter calls its framework as users would, and never grades it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from sbpcheck.oracle.cases.sample import Sample
from sbpcheck.oracle.judge.conventions import Conventions
from sbpcheck.oracle.loader.loading import Loading
from sbpcheck.oracle.tensors.tensor import Sharded
from sbpcheck.oracle.training.description import Training
from sbpcheck.oracle.training.loop import Engine, Loop
from sbpcheck.oracle.training.progress import Trainer

__all__ = [
    "Backend",
    "Gpus",
    "Loading",
    "Meeting",
    "Program",
    "Sample",
    "UnsupportedError",
    "World",
]

Tensor = TypeVar("Tensor")
# A case's steps: from its native inputs to its native outputs.
Program = Callable[[Sequence[Tensor]], list[Tensor]]


class UnsupportedError(Exception):
    """Raised by an adapter, with the reason, for what its framework does not claim to do."""


@dataclass(frozen=True)
class Gpus:
    """What a host has: the model of each visible GPU, and versions such as its driver's."""

    models: list[str]
    versions: dict[str, str]


@dataclass(frozen=True)
class Meeting:
    """For ranks on several hosts: a free port on rank 0's, and this host's address to that one."""

    address: str
    port: int
    own_address: str


@dataclass(frozen=True)
class World:
    """The ranks 0 to `size` - 1 that run cases together, as one process sees them."""

    size: int
    ranks: tuple[int, ...]  # the ones that this process serves
    device: str
    mode: str
    folder: Path  # new and empty; with no `meeting`, shared by the world's processes
    gpus: tuple[int, ...] = ()  # on cuda, the number of the GPU of each of `ranks`
    shares_gpus: bool = False  # whether several ranks may be on one
    meeting: Meeting | None = None


@dataclass(frozen=True)
class Reading:
    """What a trainer or a call gives in the place of a native tensor, if it has plain ones."""

    tensor: Sharded
    indirect: bool = False  # whether the framework has cast it to B to be read


class Backend(ABC, Generic[Tensor]):
    """An adapter for a framework whose native tensors are `Tensor`.

    It is made once, without arguments, and that process is then forked for each world. So import
    the framework up front, but leave threads, devices and connections to `start`.
    """

    name: str
    split_rule: str = "balanced"
    conventions: Conventions = Conventions()
    # Whether each rank is a process of its own, or one process serves them all.
    process_per_rank: bool = False
    devices: tuple[str, ...] = ("cpu",)
    modes: tuple[str, ...] = ("eager",)
    default_modes: tuple[str, ...] = ()  # none named: the first of `modes`
    # The default modes that are too slow for every case, each with the cases that it gets.
    sampled_modes: Mapping[str, Sample] = {}
    # Whether it knows `Strided` entries. If not, it is never given one.
    strided_splits: bool = False
    setups: tuple[str, ...] = ()  # the values of `setup=` that `set_up` takes
    # Packages that start no thread and no device when they are imported. If a rank imports one of
    # their modules late, the process that forks the ranks imports it too, and no later rank has to.
    safe_imports: tuple[str, ...] = ()
    # A subclass inherits neither of these two, as its own code may make them untrue.
    runs_side_by_side: bool = False  # whether several worlds may run on one machine at once
    survives_errors: bool = False  # whether ranks that all raised one error may run the next case

    world: World  # set before `start` is called

    def version(self) -> str:
        """The framework's version."""
        return "unknown"

    def gpus(self) -> Gpus:
        """For `--device cuda`. It is called in a process of its own, and so may start CUDA."""
        raise UnsupportedError("its adapter has no gpus()")

    def launcher(self, size: int) -> Sequence[str]:
        """If a program such as mpiexec must start the ranks, its command for `size` of them.

        Each process that it starts makes the adapter anew, and gets any one of the ranks.
        """
        return ()

    def start(self) -> None:
        """Join `self.world`. By default there is nothing to join."""

    def set_up(self, setup: str) -> AbstractContextManager[object]:
        """Holds the framework in that state for one case, from `place` to the last `read`."""
        return nullcontext()

    @abstractmethod
    def place(self, tensor: Sharded) -> Tensor:
        """One native tensor, made of exactly these shards of the ranks served here."""

    @abstractmethod
    def read(self, tensor: Tensor) -> Sharded:
        """The type that the framework claims, and the raw shards of the ranks served here.

        Give the layout as None if it has no SBP form. The value is then judged after a cast to B.
        """

    @abstractmethod
    def ops(self) -> Mapping[str, Callable[..., Tensor | tuple[Tensor, ...]]]:
        """By op name, a function of the operands and of the arguments that the case id names.

        A missing op, or an argument that its function does not take, makes a case unsupported.
        """

    def seed(self, seed: int, generator: bool) -> None:
        """Seed the global random state, or else the object that `generator=1` draws from."""
        raise UnsupportedError("the adapter has no seed")

    def forward(self, program: Program[Tensor], inputs: Sequence[Tensor]) -> list[Tensor]:
        """The program's outputs. A mode that compiles does so here."""
        return program(inputs)

    def backward(
        self,
        program: Program[Tensor],
        inputs: Sequence[Tensor],
        wanted: Sequence[int],
        cotangent: Tensor,
    ) -> tuple[list[Tensor], list[Tensor]]:
        """The outputs, and from a cotangent of the last one the gradients of `inputs[wanted]`."""
        raise UnsupportedError("the adapter has no backward")

    def repeatable(
        self, program: Program[Tensor], inputs: Sequence[Tensor]
    ) -> Callable[[], list[Tensor]]:
        """For benchmarks: a call that gives the outputs anew. A mode that compiles does so once."""
        return lambda: self.forward(program, inputs)

    def synchronize(self, tensors: Sequence[Tensor]) -> None:
        """For benchmarks: wait until these are computed. By default, a call returns only then."""

    def raw_collective(self, tensor: Tensor, kind: str, axis: int) -> Callable[[], object] | None:
        """For benchmarks: the bare collective on the tensor's shards, along one axis of its mesh.

        `kind` is all_reduce, all_gather, reduce_scatter or all_to_all. The call waits for its end.
        """
        return None

    def bytes_sent(self) -> tuple[int, str] | None:
        """For benchmarks: what this process has sent to other ranks, and how that is counted."""
        return None

    def detach(self, tensor: Tensor) -> Tensor:
        """For training: the same shards as a tensor that has no history and no gradient."""
        held = self.read(tensor)
        return self.place(Sharded(held.type, {rank: x.copy() for rank, x in held.shards.items()}))

    def token_batches(self, prefix: Path, loading: Loading) -> Iterable[Tensor]:
        """The batches of the framework's loader on `PREFIX.idx` and `PREFIX.bin`."""
        raise UnsupportedError("the adapter has no token loader")

    def trainer(
        self,
        training: Training,
        engine: Engine[Tensor],
        variables: Mapping[str, Tensor],
        one: Tensor,
    ) -> Trainer[Tensor]:
        """Internal. The built-in adapters override it for their frameworks' own machinery."""
        if training.native:
            raise UnsupportedError("the adapter has no training machinery; use via=ops")
        return Loop(training, engine, variables, one)

    def refusal(self, error: Exception) -> str | None:
        """The reason, if `error` is the framework saying no on purpose and not failing."""
        return None

    def spoils_ranks(self, error: Exception) -> bool:
        """With `survives_errors`: whether this error needs a restart, as a device's error does.

        If not, it may clear here what the error has left behind.
        """
        return False
