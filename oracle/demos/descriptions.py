"""A demo: a case with its data and its fault, as plain data. Adapters may see it."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeAlias

from sbpcheck.oracle.calls.signature import CallName
from sbpcheck.oracle.demos.answers import Answer
from sbpcheck.oracle.judge.verdict import Verdict
from sbpcheck.oracle.programs.graph import Graph
from sbpcheck.oracle.tensors.dtypes import Array
from sbpcheck.oracle.tensors.tensor import Sharded, TensorType
from sbpcheck.oracle.training.description import Training


@dataclass(frozen=True, eq=False)
class _Demo:
    verdict: Verdict
    _: KW_ONLY
    answers: Sequence[Answer] = ()  # of the tensors to compare, where the oracle has them
    refusal: str = ""  # why it must raise, if it must


@dataclass(frozen=True, eq=False)
class ProgramDemo(_Demo):
    graph: Graph
    values: Sequence[Array]  # for each of `Graph.fed_types`
    fed: Sequence[Sharded]
    involved: Sequence[int]  # the ranks that must raise, if it is to be refused


@dataclass(frozen=True, eq=False)
class CallDemo(_Demo):
    """A sample of a framework's op database."""

    called: CallName
    values: Sequence[Array]
    fed: Sequence[Sharded]
    wanted: Sequence[int]  # the positions of the tensors that get a gradient
    cotangents: Sequence[Array]  # for each result that is a float or complex


@dataclass(frozen=True, eq=False)
class TrainingDemo(_Demo):
    """Its script makes up weights and batches of its own."""

    training: Training  # just as far as the fault
    ignored: Sequence[int]  # for each microbatch, how many of its first targets do not count


@dataclass(frozen=True, eq=False)
class CheckDemo(_Demo):
    """A call of `check`, `check_model` or `check_checkpoint`."""

    called: CallName
    narrowed: Mapping[str, Any]  # the arguments that make it run one case
    inputs: Sequence[TensorType]  # of a function
    size: int  # of its world
    seed: int


Demo: TypeAlias = ProgramDemo | CallDemo | TrainingDemo | CheckDemo


class NoScriptError(Exception):
    """Why a case can have no script."""
