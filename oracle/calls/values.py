"""From an example's values to others in the same domain, with which no fault passes by luck."""

from collections.abc import Iterator

import numpy as np

from sbpcheck.oracle.tensors import pseudorandom
from sbpcheck.oracle.tensors.dtypes import Array, bounds, kind_of, precision, widen

_FEWEST_TO_BE_SORTED = 3
_MOST_LEVELS = 2  # of a float mask, such as 0 and 1, or 0 and -inf


def variants(example: Array, key: str, index_limit: int) -> Iterator[Array]:
    """The boldest first. Whole numbers below `index_limit` are valid along any axis of the call."""
    if not example.size:
        return
    x = widen(example)
    levels = np.unique(x)
    if kind_of(example.dtype) == "float":
        is_mask = 1 < levels.size <= _MOST_LEVELS < x.size or (is_signs(x) and levels.size > 1)
        made = [_shuffled(x, key)] if is_mask else _floats(x, key, precision(example.dtype))
    elif levels.size > 1:
        made = [_shuffled(x, key)]
    elif example.dtype == bool:
        made = [(pseudorandom.shuffled(key, x.size) % 3 > 0).reshape(x.shape) == levels[0]]
    else:
        made = [_whole_numbers(x, int(levels[0]), key, index_limit)]
    for each in made:
        if _is_ordered(x):
            each = np.sort(each, -1)
        yield np.asarray(each).astype(example.dtype)


def is_signs(x: Array) -> bool:
    """Whether it holds just -1, 0 and 1, as masks and targets do, which code compares exactly."""
    return bool(np.isin(widen(x), (-1, 0, 1)).all())


def cotangent(like: Array, key: str) -> Array:
    """Distinct, of both signs and never near zero; and more are positive, so that sums are not."""
    size = 0.5 + _fractions(key, like.shape)
    signs = np.where(pseudorandom.shuffled(f"{key}/sign", like.size) % 4 == 3, -1, 1)
    values = size * signs.reshape(like.shape)
    if like.dtype.kind == "c":
        values = values + 1j * (_fractions(f"{key}/imaginary", like.shape) - 0.25)
    return np.asarray(values).astype(like.dtype)


def _fractions(key: str, shape: tuple[int, ...]) -> Array:
    """One from each of as many equal parts of (0, 1) as there are elements, in no order."""
    count = int(np.prod(shape))
    within = 0.1 + 0.8 * pseudorandom.below(f"{key}/within", 2**52, (count,)) / 2**52
    return np.asarray((pseudorandom.shuffled(key, count) + within) / max(count, 1)).reshape(shape)


def _floats(x: Array, key: str, bits: int) -> list[Array]:
    finite, fractions = np.isfinite(x), _fractions(key, x.shape)
    if not finite.any():
        return []
    low, high = x[finite].min(), x[finite].max()
    with np.errstate(all="ignore"):
        for axis in (axis for axis in reversed(range(x.ndim)) if x.shape[axis] > 1):
            shares = (fractions + 0.05) / (fractions + 0.05).sum(axis, keepdims=True)
            if low >= 0 and _adds_up_to_one(x, axis, bits):
                return [shares]
            if high <= 0 and _adds_up_to_one(np.exp(x), axis, bits):
                return [np.log(shares)]
    # A constant shows little of its domain. Ones may be probabilities, and zeros may be anything.
    constant = [(low / 8, low)] if low else [(-1, 1), (0, 1)]
    ranges = [(low, high)] if low < high else constant
    return [np.where(finite, a * (1 - fractions) + b * fractions, x) for a, b in ranges]


def _adds_up_to_one(x: Array, axis: int, bits: int) -> bool:
    return bool(np.all(np.abs(x.sum(axis) - 1) <= max(2.0 ** (3 - bits), 1e-6)))


def _shuffled(x: Array, key: str) -> Array:
    """Along each axis, so that indices stay unique in a row and one-hot rows stay one-hot."""
    for axis, length in enumerate(x.shape):
        order = pseudorandom.shuffled(f"{key}/{axis}", length)
        x = x.take(np.roll(order, 1) if (order == np.arange(length)).all() else order, axis)
    return x


def _whole_numbers(x: Array, constant: int, key: str, index_limit: int) -> Array:
    """Of the constant's sign, as zero and negative numbers often mean something else."""
    most = min(max(constant, index_limit - 1), int(bounds(x.dtype)[1]), 2**62)
    low, high = (constant, -1) if constant < 0 else (min(constant, 1), most)
    return low + pseudorandom.below(key, min(high - low + 1, 2**62), x.shape)


def _is_ordered(x: Array) -> bool:
    """Whether its rows rise, as boundaries and offsets must. A reshaped `arange` need not."""
    if not x.ndim or x.shape[-1] < _FEWEST_TO_BE_SORTED or x.dtype == bool or is_signs(x):
        return False
    flat = x.ravel()
    counts = (flat == np.arange(flat.size)).all() or (x.ndim > 1 and (flat[1:] >= flat[:-1]).all())
    rises = (x[..., 1:] >= x[..., :-1]).all() and (x[..., 1:] > x[..., :-1]).any()
    return bool(rises and not counts)
