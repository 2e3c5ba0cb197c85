"""What an adapter adds so that it can run any function: a user's, or one of its op database."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from sbpcheck.backends.arguments import Arguments
from sbpcheck.oracle.calls.one_device import Inputs, Outcome, Traits
from sbpcheck.oracle.calls.signature import Signature
from sbpcheck.oracle.tensors.dtypes import Array
from sbpcheck.oracle.tensors.layout import Layout
from sbpcheck.oracle.tensors.mesh import Mesh
from sbpcheck.oracle.tensors.tensor import Sharded


@dataclass(frozen=True)
class Call:
    signature: Signature
    function: Callable[..., Any]  # With `signature.out`, it takes the mesh and then local shards.
    reference: Callable[..., Any]
    arguments: Arguments
    framework: str
    # For the adapter: a user's `Checking.settings`, or what a script finds a sample by.
    settings: Mapping[str, Any] = field(default_factory=dict)

    @property
    def functions(self) -> list[Callable[..., Any]]:
        return [self.function, self.reference]


@dataclass(frozen=True)
class Attempt:
    """One trial of a call, as the ranks get it."""

    inputs: Sequence[Sharded]
    cotangents: Sequence[Array]  # whole, as the results' layouts are not known beforehand


@dataclass(frozen=True)
class Layouts:
    mesh: Mesh
    out: Sequence[Layout]  # as in `Signature`

    def claimed(self, result: int) -> Layout:
        return self.out[result if len(self.out) > 1 else 0]


class Database(ABC):
    """A framework's own list of its ops, each with samples of its arguments."""

    @abstractmethod
    def names(self) -> list[str]: ...

    @abstractmethod
    def samples(self, name: str) -> Sequence[Call]:
        """The same in every process. `name` is one of `names`."""

    def reached(self) -> list[str]:
        """The ops that this process has run on a tensor that is not B, since it was last asked."""
        return []


class Checking(ABC):
    """Internal: the built-in adapters of torch and JAX are this."""

    framework: str  # the package whose tensors it takes
    call_modes: tuple[str, ...]  # the default modes of a call

    # In any process, also the caller's.

    @abstractmethod
    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
        """Raises `InputError` for a tensor that cannot be laid out."""

    def settings(self) -> Mapping[str, Any]:
        """Those of the framework's global settings that change what a user's function does."""
        return {}

    @abstractmethod
    def survives_fork(self) -> bool:
        """Whether a fork of this process, as it is now, could become a rank."""

    def after_fork(self) -> None:  # noqa: B027
        """In a fork of the caller: drop what it had set up that a rank must set up anew."""

    def reduce_for_pickle(self, value: object) -> Any:
        """As `pickle.Pickler.reducer_override`, for the framework's objects that pickle refuses."""
        return NotImplemented

    def must_import(self, module: ModuleType) -> bool:
        """Whether a user's module may register what a pickle of its functions would not carry."""
        return True

    def load_database(self) -> list[str]:
        """In the host, if that can precede the fork. It gives the ops that can be sharded."""
        return []

    # In a worker, after `start`.

    @abstractmethod
    def database(self) -> Database: ...

    def importing(self) -> AbstractContextManager[object]:
        """The framework's own defaults, for as long as a user's module is imported."""
        return nullcontext()

    @abstractmethod
    def on_one_device(self, call: Call, inputs: Inputs, wanted: Sequence[int]) -> Outcome:
        """Of the reference. A gradient that is never made is zeros."""

    @abstractmethod
    def observe(self, call: Call) -> Traits:
        """Of the reference, on the examples."""

    @abstractmethod
    def on_mesh(
        self, call: Call, layouts: Layouts, attempts: Sequence[Attempt], wanted: Sequence[int]
    ) -> Generator[Mapping[str, Any], None, None]:
        """For each attempt, its results and arguments and then its gradients, each `named`.

        If the results do not fit the cotangents, there are no gradients. A plain tensor is read as
        B, and so is a local shard.
        """

    @abstractmethod
    def call_refusal(self, error: Exception) -> str | None:
        """As `Backend.refusal`, where it is not known which ops the user asked for."""

    @abstractmethod
    def lacks_derivative(self, error: Exception) -> bool: ...
