"""For benchmarks: a graph that is built once, and called many times."""

import gc
from collections.abc import Callable, Sequence

import oneflow as flow

from sbpcheck.backends.oneflow.graphs import Traced
from sbpcheck.backends.oneflow.translation import Tensor
from sbpcheck.backends.protocol import Program

# Freeing a graph is a collective, so it stays here until all ranks come for the next one.
_kept: list[Traced] = []


def as_graph(program: Program[Tensor], inputs: Sequence[Tensor]) -> Callable[[], list[Tensor]]:
    _kept.clear()
    gc.collect()
    _kept.append(Traced(lambda _, arguments: program(arguments), []))
    return lambda: list(_kept[0](*inputs))


def synchronize() -> None:
    flow._oneflow_internal.eager.Sync()
