"""Statuses and verdicts."""

from dataclasses import dataclass, field
from enum import Enum
from typing import Literal, TypeAlias

from sbpcheck.oracle.judge.excerpts import Excerpt
from sbpcheck.oracle.tensors.tensor import Sharded

# What a result's numbers were held to, from the strongest to the weakest.
Basis: TypeAlias = Literal["exact", "bound", "measured"]


class Status(str, Enum):
    PASS = "pass"
    WRONG = "wrong"
    ERROR = "error"
    DIVERGED = "diverged"
    HANG = "hang"
    CRASH = "crash"
    UNSUPPORTED = "unsupported"
    NOT_RUN = "not_run"
    ADAPTER_ERROR = "adapter_error"

    def __str__(self) -> str:
        return self.value


def is_failure(status: str) -> bool:
    """Whether a status is red. One that a later release adds counts as red."""
    return status not in (Status.PASS, Status.UNSUPPORTED, Status.NOT_RUN)


@dataclass(frozen=True, eq=False)
class Subject:
    """The tensor that is wrong."""

    name: str  # such as "result 0" or "gradient 1"
    tensor: Sharded | None = None  # as the ranks hold it
    step: int = 0  # of a training run, counted from 0


@dataclass(frozen=True)
class Verdict:
    """What happened to one case."""

    status: Status
    # One line: what is wrong and on which rank, or why the case is unsupported.
    reason: str = ""
    details: tuple[str, ...] = ()
    # The same for failures that look alike, whatever their ranks and numbers.
    symptom: str = ""
    aspect: str = ""  # what is wrong with a tensor, such as its "values", "layout" or "replicas"
    location: str = ""  # the file and line that raised
    # Judged after the backend's own cast to B, as the oracle has no model of its layout.
    indirect: bool = False
    steps: int = 0  # if it is the verdict of just these first steps, as the rest was refused
    excerpt: Excerpt | None = None  # of the tensor that has wrong elements
    # That of the check that failed, or the weakest of all. None if there was no result to judge.
    basis: Basis | None = None
    refused: bool = False  # It passes by raising, as its call is illegal.
    where: str = ""  # in a model, the first module or parameter that is wrong
    modules: tuple[str, ...] = ()  # all those of a model that is wrong, in the model's own order
    subject: Subject | None = field(default=None, compare=False)
