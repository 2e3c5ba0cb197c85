"""What a case can do inside a rank's process. The runner's worker provides it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeAlias

from sbpcheck.oracle.calls.signature import CallName
from sbpcheck.oracle.judge.conventions import Conventions
from sbpcheck.oracle.loader.loading import Loading
from sbpcheck.oracle.programs.graph import Step
from sbpcheck.oracle.tensors.dtypes import Array
from sbpcheck.oracle.tensors.layout import Layout
from sbpcheck.oracle.training.description import Training
from sbpcheck.oracle.training.progress import Trainer

# Native tensors by name. Each record is read before the next is asked for, and becomes a `Record`.
NativeRecords: TypeAlias = Iterator[Mapping[str, Any]]
_Steps: TypeAlias = Callable[[Sequence[Any]], list[Any]]


class Rank(Protocol):
    """An adapter's methods of the same names, with checks that it keeps to the protocol."""

    conventions: Conventions
    folder: Path
    shared: Sequence[Array]  # as in `Feed`
    steps_done: int  # If the case raises, this says at which step.

    def set_up(self, setup: str) -> None:
        """Before anything else, if the case needs another state than the default."""

    def place_inputs(self) -> list[Any]:
        """The native tensors of `Case.fed_types`."""

    def seed(self, offset: int, generator: bool) -> None:
        """With the case's own seed, or with the one that many after it."""

    def apply(self, op: str, *operands: Any, **arguments: Any) -> Any: ...

    def run_step(self, step: Step, operands: list[Any]) -> Any:
        """Apply its op, and count it in `steps_done`."""

    def forward(self, program: _Steps, inputs: Sequence[Any], outputs: int) -> Sequence[Any]:
        """`outputs` is how many the program has."""

    def backward(
        self,
        program: _Steps,
        inputs: Sequence[Any],
        wanted: Sequence[int],
        cotangent: Any,
        outputs: int,
    ) -> tuple[Sequence[Any], Sequence[Any]]: ...

    def trainer(
        self, training: Training, variables: Mapping[str, Any], one: Any
    ) -> Trainer[Any]: ...

    def token_batches(self, prefix: Path, loading: Loading) -> Iterator[Any]: ...

    def run_call(
        self,
        called: CallName,
        out: Sequence[Layout],
        wanted: Sequence[int],
        cotangents: Sequence[Sequence[Array]],
    ) -> NativeRecords:
        """For each trial, a record of the forward pass and one of the gradients."""
