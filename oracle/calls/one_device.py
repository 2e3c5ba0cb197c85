"""A call as it runs on one device. The runner provides this, from a process of its own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias, TypeVar

from sbpcheck.oracle.calls.signature import Signature
from sbpcheck.oracle.judge.verdict import Verdict
from sbpcheck.oracle.tensors.dtypes import Array

T = TypeVar("T")
# What a call leaves behind, under the names that `named` gives.
Outcome: TypeAlias = dict[str, Array]


@dataclass(frozen=True)
class Raised:
    reason: str
    location: str = ""
    lacks_derivative: bool = False  # whether the framework says that there is none


@dataclass(frozen=True)
class Traits:
    """What a call does inside that bears on its judging."""

    floats: tuple[str, ...] = ()  # numpy's name of every float dtype that it computes in
    draws: bool = False  # It draws random numbers for a tensor, and a rank may get others.
    seeded: bool = False  # It makes constants from a seed, and those are others in f64.
    free_signs: bool = False  # It factors a matrix, whose vectors are as right with the other sign.
    bits: int = 53  # the fewest significant ones that it rounds to, if no dtype of ours has as few


@dataclass(frozen=True)
class Description:
    signature: Signature
    examples: Sequence[Array]
    traits: Traits


@dataclass(frozen=True)
class Inputs:
    values: Sequence[Array]
    cotangents: Sequence[Array] = ()  # for each result that is a float or complex
    jitter: int = 0  # Unless 0, a seed by which the backend may round its arithmetic otherwise.


class OneDevice(Protocol):
    """Its methods raise `NoBaselineError` if the call hangs or crashes."""

    def describe(self) -> Description: ...

    def run(self, each: Sequence[Inputs], wanted: Sequence[int] = ()) -> list[Outcome | Raised]:
        """`wanted` are the positions of the tensors whose gradients it works out."""


class NoBaselineError(Exception):
    """The call has no right result, and so each of its cases gets this verdict."""

    def __init__(self, verdict: Verdict) -> None:
        super().__init__(verdict.reason)
        self.verdict = verdict


def named(
    results: Sequence[T] = (), arguments: Sequence[T] = (), gradients: Mapping[int, T] = {}
) -> dict[str, T]:
    """`arguments` are as the call left them, and `gradients` are by the argument's position."""
    return {
        **{f"result {n}": x for n, x in enumerate(results)},
        **{f"argument {n}": x for n, x in enumerate(arguments)},
        **{f"gradient {n}": x for n, x in gradients.items()},
    }


def results_of(tensors: Mapping[str, T]) -> list[T]:
    return [x for key, x in tensors.items() if key.startswith("result")]


def shapes_of(outcome: Outcome) -> dict[str, tuple[int, ...]]:
    return {key: x.shape for key, x in outcome.items()}
