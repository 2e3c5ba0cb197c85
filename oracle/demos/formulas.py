"""Long tensors that a script can make in one line."""

import numpy as np

from sbpcheck.oracle.tensors.dtypes import Array, DType
from sbpcheck.oracle.tensors.tensor import Shape

CYCLE = 13  # Long tensors count in cycles of this length, which divides few shapes.


def counting(shape: Shape, dtype: DType, step: int) -> Array:
    """1, 2, 3 and so on, times `step`."""
    return (np.arange(1, np.prod(shape, dtype=int) + 1) * step).reshape(shape).astype(dtype)


def cycling(shape: Shape, dtype: DType, start: int) -> Array:
    numbers = np.arange(start, np.prod(shape, dtype=int) + start)
    return (numbers % CYCLE).reshape(shape).astype(dtype)


def uniform(shape: Shape, dtype: DType, seed: int) -> Array:
    """numpy promises that this generator never changes."""
    return np.random.RandomState(seed).uniform(-1, 1, shape).astype(dtype)
