"""Counter-based pseudo-random integers that are the same on every numpy and every machine.

The data of every released case id depends on each constant here.
"""

import hashlib
import math

import numpy as np

from sbpcheck.oracle.tensors.dtypes import Array

_U = np.uint64
# 0-d arrays, which numpy would else make of its scalars in every call.
_GOLDEN, _MIX_1, _MIX_2 = (
    np.array(x, _U) for x in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
)
_ONE, _SHIFT_1, _SHIFT_2, _SHIFT_3 = (np.array(x, _U) for x in (1, 30, 27, 31))


def words(key: str, count: int) -> Array:
    """The first `count` 64-bit words of the SplitMix64 stream that `key` names."""
    return at(key, np.arange(count, dtype=_U))


def at(key: str, positions: Array) -> Array:
    """The words at some uint64 positions of that stream."""
    seed = int.from_bytes(hashlib.blake2b(key.encode(), digest_size=8).digest(), "little")
    state = (positions + _ONE) * _GOLDEN + _U(seed)
    state = (state ^ (state >> _SHIFT_1)) * _MIX_1
    state = (state ^ (state >> _SHIFT_2)) * _MIX_2
    return np.asarray(state ^ (state >> _SHIFT_3))


def below(key: str, bound: Array | int, shape: tuple[int, ...]) -> Array:
    """An int64 array of `shape` whose elements lie in [0, bound)."""
    drawn = words(key, math.prod(shape)).reshape(shape)
    return np.asarray((drawn % np.asarray(bound).astype(_U)).astype(np.int64))


def shuffled(key: str, count: int) -> Array:
    """A permutation of range(count)."""
    return np.argsort(words(key, count), kind="stable")


def distinct(key: str, count: int, bits: int) -> Array:
    """Scattered `bits`-bit integers, all different within each run of 2**bits of them."""
    mask, half = _U(2**bits - 1), _U(bits // 2 + 1)
    run = min(2**bits, max(count, 1))
    # Each run gets its own permutation, or rows a multiple of 2**bits apart would be equal.
    offsets = words(key, -(-count // run))[:, None]
    state = np.arange(run, dtype=_U) + offsets
    for multiplier in (_MIX_1, _MIX_2):  # Each line is a bijection on `bits`-bit integers.
        state *= multiplier
        state &= mask
        state ^= state >> half
    return np.asarray(state.ravel()[:count])
