"""What an adapter adds to a script that shows a case without sbpcheck."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from sbpcheck.oracle.programs.graph import Graph
from sbpcheck.oracle.tensors.dtypes import Array
from sbpcheck.oracle.tensors.tensor import Sharded


@dataclass(frozen=True)
class Script:
    """`definitions` has `read(tensor)`, and `body` leaves the tensors that `results` names.

    `read` gives `(f"{dtype}{list(shape)} on {ranks}", mesh, layout, shards by rank)`. The mesh is
    nested lists of ranks, and each entry of the layout is a dimension, "copy", "sum", "mean", "max"
    or "min". For a layout beyond those it gives 0, [] and {0: the whole array}.
    """

    imports: Sequence[str]
    definitions: Sequence[str]
    body: Sequence[str]  # of `program(rank)`
    results: Sequence[str]  # the outputs, and then the gradients and the updated inputs
    processes: int


class Scripted(ABC):
    """An adapter that can write scripts. Its `world` is set, and it is not started."""

    @abstractmethod
    def script(
        self, graph: Graph, values: Sequence[Array], fed: Sequence[Sharded], seed: int
    ) -> Script:
        """`seed` is for its random steps. Raises `UnsupportedError` as the adapter itself would."""


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def names_of(graph: Graph) -> list[str]:
    """The variable of each of `Graph.fed_types`. That of value n is `xn`."""
    return [*(f"x{n}" for n in graph.inputs), *["cotangent"] * bool(graph.grad)]
