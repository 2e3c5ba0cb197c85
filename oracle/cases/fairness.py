"""Which programs make good tests. The suites list, draw and shrink to no others."""

from collections.abc import Callable, Sequence

from sbpcheck.oracle.programs.graph import Graph, Step
from sbpcheck.oracle.programs.needs import headrooms, roles
from sbpcheck.oracle.tensors.layout import PMAX, PMIN

_Tags = Callable[[], Sequence[str]]


def is_unfair(graph: Graph, recipe: str, tags: _Tags) -> bool:
    """Whether a backend could fail the case for a reason that few would call a fault."""
    if recipe in ("index-too-large", "index-negative"):
        # Only a rank that looks at an index can refuse it, however the backend lays them out.
        few = graph.values[1].type.size < 2 * graph.mesh.size
        return few or bool({"empty", "empty_shard"}.intersection(tags()))
    if graph.grad and _may_leave_its_domain(graph):
        return True  # Any gradient is right there, and so is any sum that it goes into.
    # An integer that overflows changes which of the ranks holds the largest.
    computes = any(headroom.work not in ("moves", "compares") for headroom in headrooms(graph))
    compared = any({PMAX, PMIN}.intersection(tensor.known_layout) for tensor in graph.fed_types)
    return recipe == "extremes" and computes and compared


def _may_leave_its_domain(graph: Graph) -> bool:
    """Whether an operand that must be positive is computed, and not just moved from an input."""
    made = [n for n, value in enumerate(graph.values) if isinstance(value, Step)]
    asked = roles(graph)
    return any(
        asked.get(number) == "positive" and headroom.work != "moves"
        for number, headroom in zip(made, headrooms(graph), strict=True)
    )
