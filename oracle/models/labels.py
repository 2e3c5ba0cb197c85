"""Labels: values that say which element of which tensor they are.

Every float element of a model has a number, from 1 up. A label is a float from 1.0 up that has the
number in its bits. If a dtype has too few, the number is cut into digits, and each takes a pass.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from sbpcheck.oracle.models.tasks import Tensors
from sbpcheck.oracle.tensors.dtypes import Array, DType, kind_of, precision

# Positions in a flattened tensor.
Index: TypeAlias = slice | Array

_ONE = np.float64(1).view(np.int64)
_FRACTION_BITS = 52
_EXPONENT_BITS = 4  # as far as f16 reaches above 1


def floats(tensors: Tensors) -> Tensors:
    return {name: x for name, x in tensors.items() if kind_of(x.dtype) == "float"}


def narrowest(dtypes: Iterable[DType]) -> DType:
    own = (dtype for dtype in dtypes if kind_of(dtype) == "float")
    return min(own, key=precision, default=np.dtype(np.float64))


@dataclass(frozen=True, eq=False)
class Labels:
    tensors: Tensors  # floats, of which just the names, shapes and dtypes count
    fraction_bits: int  # how many of them survive the way to the ranks

    @cached_property
    def passes(self) -> int:
        return -(-self._count.bit_length() // self._digit_bits)

    def values(self, digit: int) -> Tensors:
        made = {}
        for (name, x), first in zip(self.tensors.items(), self._firsts, strict=False):
            numbers = np.arange(first, first + x.size) >> (digit * self._digit_bits)
            bits = ((numbers & (2**self._digit_bits - 1)) << self._shift) + self._lowest
            made[name] = bits.view(np.float64).astype(x.dtype).reshape(x.shape)
        return made

    def numbers(self, passes: Sequence[Array], exact: bool = True) -> Array:
        """Flat, with 0 for a value that is no label. If not `exact`, the nearest label counts."""
        numbers, valid = np.zeros(passes[0].size, np.int64), np.ones(passes[0].size, bool)
        for digit, x in enumerate(passes):
            bits = x.ravel().astype(np.float64).view(np.int64) - self._lowest
            digits = (bits + (0 if exact else 2**self._shift // 2)) >> self._shift
            valid &= (digits >= 0) & (digits < 2**self._digit_bits)
            if exact:
                valid &= digits << self._shift == bits
            numbers |= digits << (digit * self._digit_bits)
        numbers[~valid | (numbers > self._count)] = 0
        return numbers

    def split(self, numbers: Array) -> Iterator[tuple[str, Index, Index]]:
        """Each tensor that has some: where in `numbers` they are, and where in that tensor."""
        names = list(self.tensors)
        owners = np.searchsorted(self._firsts, numbers, "right") - 1
        order = np.argsort(owners, kind="stable")
        for at in np.split(order, np.flatnonzero(np.diff(owners[order])) + 1):
            if at.size and (owner := owners[at[0]]) >= 0:
                yield names[owner], _compact(at), _compact(numbers[at] - self._firsts[owner])

    @cached_property
    def _firsts(self) -> Array:
        """The number of each tensor's first element, and then the first number that none has."""
        return np.cumsum([1, *(x.size for x in self.tensors.values())])

    @cached_property
    def _count(self) -> int:
        return max(int(self._firsts[-1]) - 1, 1)

    @cached_property
    def _digit_bits(self) -> int:
        return min(self._count.bit_length(), self.fraction_bits + _EXPONENT_BITS)

    @cached_property
    def _shift(self) -> int:
        return _FRACTION_BITS - min(self._digit_bits, self.fraction_bits)

    @cached_property
    def _lowest(self) -> int:
        """The last bit is set if there is one to spare, so that any rounding spoils a label."""
        spare = self._digit_bits < self.fraction_bits
        return int(_ONE) + (spare << (_FRACTION_BITS - self.fraction_bits))


def positions(index: Index, size: int) -> Array:
    return np.arange(*index.indices(size)) if isinstance(index, slice) else index


def same_index(a: Index, b: Index) -> bool:
    if isinstance(a, slice) or isinstance(b, slice):
        return isinstance(a, slice) and isinstance(b, slice) and a == b
    return np.array_equal(a, b)


def _compact(index: Array) -> Index:
    if np.all(np.diff(index) == 1):
        return slice(int(index[0]), int(index[-1]) + 1)
    return index.astype(np.int32)
