"""Hypothesis strategies for your own tests. The names below are public."""

from hypothesis import strategies as st

from sbpcheck.fixtures.strategies import layouts, meshes, shapes, tensor_types
from sbpcheck.suites.fuzzer import programs

__all__ = ["case_ids", "layouts", "meshes", "shapes", "tensor_types"]


def case_ids(max_steps: int = 6, max_ranks: int = 8, even: bool = False) -> st.SearchStrategy[str]:
    """The ids of the programs that `sbpcheck fuzz` runs."""
    return programs(max_steps, max_ranks, even).map(lambda case: case.id)
