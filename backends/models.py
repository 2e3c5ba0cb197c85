"""What an adapter adds so that it can run a user's parallel model, and its checkpoints."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from sbpcheck.oracle.calls.signature import Signature
from sbpcheck.oracle.models.axes import NamedMesh
from sbpcheck.oracle.models.tasks import Answer, Task

_Function = Callable[..., Any]


@dataclass(frozen=True)
class ModelCall:
    """The arguments of `check_model` or of `check_checkpoint`, but for the meshes."""

    signature: Signature
    build: _Function
    parallelize: _Function
    batch: Any = None
    loss: _Function | None = None  # A checkpoint has none.
    data_axes: Sequence[str] = ()
    optimizer: _Function | None = None
    steps: int = 1
    step: _Function | None = None
    save: _Function | None = None
    load: _Function | None = None
    framework: str = "torch"

    @property
    def functions(self) -> list[_Function]:
        optional = (self.loss, self.optimizer, self.step, self.save, self.load)
        return [self.build, self.parallelize, *filter(None, optional)]


class ModelChecking(ABC):
    """Internal: the built-in adapter of torch is this."""

    @abstractmethod
    def check_batch(self, call: ModelCall, mesh: NamedMesh) -> None:
        """In any process. Raises `InputError` unless each data rank can have its part."""

    @abstractmethod
    def library_types(self) -> list[str]:
        """The names in the suite `transformers`. In the host, this imports what they all need."""

    @abstractmethod
    def library_model(self, name: str) -> ModelCall: ...

    @abstractmethod
    def perform(self, call: ModelCall, task: Task) -> Answer:
        """In a worker, after `start`. An error carries what `note_place` has put on it."""


def note_place(error: BaseException, function: str, module: str = "") -> None:
    """Which of the user's functions raised, and in which module of the one-device model."""
    vars(error).setdefault("sbpcheck_place", (function, module))


def place_of(error: BaseException) -> tuple[str, str]:
    place: tuple[str, str] = vars(error).get("sbpcheck_place", ("", ""))
    return place
