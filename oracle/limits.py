"""Sizes past which input is refused at once, before anything is allocated."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

MAX_RANKS = 1024
MAX_DIMENSIONS = 8  # of a tensor, and of a mesh
MAX_STEPS = 256
# Counted over all ranks and all values of a case, as if every rank held everything.
MAX_ELEMENTS = 2**28
MAX_TIMED_ELEMENTS = 2**33  # 1 GB of f32, its result and two more like them, on 8 GPUs

element_limit = ContextVar[float]("element_limit", default=MAX_ELEMENTS)


@contextmanager
def allowing(elements: float) -> Iterator[None]:
    """Within this, a case may have that many elements."""
    token = element_limit.set(elements)
    try:
        yield
    finally:
        element_limit.reset(token)


def benchmark_sizes() -> AbstractContextManager[None]:
    return allowing(MAX_TIMED_ELEMENTS)
