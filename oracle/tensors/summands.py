"""Taking a value apart into summands, and reducing summands to their value. Both are exact.

The data of every released case id with a partial input depends on how values are taken apart.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from sbpcheck.oracle.tensors import pseudorandom
from sbpcheck.oracle.tensors.dtypes import (
    Array,
    bounds,
    float_info,
    index,
    kind_of,
    precision,
    widen,
)
from sbpcheck.oracle.tensors.layout import PAVG, PMAX, PMIN, Layout, P
from sbpcheck.oracle.tensors.mesh import Mesh

_BLOCK = 2**16  # elements to add at a time, as a compensated sum takes many wide copies


def make_summands(
    x: Array, mesh: Mesh, layout: Layout, key: str, bits: int | None = None
) -> dict[int, Array]:
    """Each rank's summand of the whole of `x`; just `x` where the layout has no partial axis.

    Wherever the dtype leaves room, summands are unequal, non-zero and of both signs. Those of
    `P` add up to `x` without rounding in any order. `bits` says that the floats in `x` use only
    that many significant bits; their summands then use one more, and the rest stay spare.
    Integers of that many bits get summands that are as small, so that nothing wraps.
    """
    axes = layout.axes(PAVG) + layout.axes(P, PMAX, PMIN)
    count = layout.parts(mesh, P, PAVG, PMAX, PMIN)
    if count == 1:
        return dict.fromkeys(mesh.ranks, x)
    flat = x.ravel()
    if PMAX in layout or PMIN in layout:
        stack = _contenders(flat, count, PMAX in layout, key, bits)
    elif kind_of(x.dtype) == "int":
        stack = _small_terms(flat, count, key, bits) if bits else _wrapping_terms(flat, count, key)
    else:
        stack = _float_terms(flat, layout.parts(mesh, P), layout.parts(mesh, PAVG), key, bits)
    grid = stack.reshape(*(mesh.shape[axis] for axis in axes), *x.shape)
    return {
        rank: grid[index(*(position[axis] for axis in axes))]
        for rank, position in mesh.coordinates.items()
    }


def reduce_summands(summands: Sequence[Array], mesh: Mesh, layout: Layout) -> Array:
    """The value of one group's summands. Floats are rounded once, at the end."""
    if len(summands) == 1:
        return summands[0]
    dtype = summands[0].dtype
    with np.errstate(all="ignore"):
        if PMAX in layout or PMIN in layout:
            return np.asarray(reduce(np.maximum if PMAX in layout else np.minimum, summands))
        if kind_of(dtype) == "int":
            return np.asarray(reduce(np.add, summands))
        flat, total = [s.reshape(-1) for s in summands], np.empty(summands[0].size, dtype)
        for start in range(0, total.size, _BLOCK):
            block = slice(start, start + _BLOCK)
            total[block] = _float_total([widen(s[block]) for s in flat], layout.parts(mesh, PAVG))
        return total.reshape(summands[0].shape)


def _float_total(terms: list[Array], divisor: int) -> Array:
    if divisor == 1:
        return _compensated_sum(terms)
    # A sum can overflow or round where the mean does not, so correct an estimate instead.
    # The estimate is clipped because the shares of the largest float can round up.
    estimate = _compensated_sum([term / divisor for term in terms])
    finite = np.all(np.isfinite(terms), axis=0)
    estimate = np.where(finite, np.nan_to_num(estimate), estimate)
    each = len(terms) // divisor
    rest = [t for at in range(0, len(terms), each) for t in (*terms[at : at + each], -estimate)]
    correction = _compensated_sum(rest) / divisor
    return np.where(np.isfinite(correction), estimate + correction, estimate)


def _compensated_sum(terms: list[Array]) -> Array:
    """A float64 sum with about twice the precision: each addition's error is kept (TwoSum)."""
    total, lost = terms[0], np.zeros_like(terms[0])
    for term in terms[1:]:
        rounded = total + term
        taken = rounded - total
        lost = lost + ((total - (rounded - taken)) + (term - taken))
        total = rounded
    return np.where(np.isfinite(lost), total + lost, total)


def _holders(size: int, count: int, key: str) -> Array:
    """A (count, size) mask with one rank for each element. The ranks take turns."""
    return np.asarray(pseudorandom.shuffled(key, size) % count == np.arange(count)[:, None])


def _contenders(x: Array, count: int, largest: bool, key: str, bits: int | None) -> Array:
    """Arrays whose maximum (or minimum) is `x`. One rank alone holds each winner, NaN too."""
    shape, (low, high) = (count, x.size), bounds(x.dtype)
    if kind_of(x.dtype) == "bool":
        losers = np.full(shape, low if largest else high)
    elif kind_of(x.dtype) == "int":
        # In uint64 the distance to the end of the range cannot overflow.
        value, end = x.astype(np.uint64), np.array([low if largest else high], x.dtype)
        room = value - end.astype(np.uint64) if largest else end.astype(np.uint64) - value
        room = np.minimum(room, np.uint64(2**bits)) if bits else room
        drawn = pseudorandom.words(key, count * x.size).reshape(shape)
        step = np.minimum(drawn % np.maximum(room, np.uint64(1)) + np.uint64(1), room)
        losers = (value - step if largest else value + step).astype(x.dtype)
    else:
        value = widen(x) if largest else -widen(x)
        start = np.where(np.isnan(value) | (value == np.inf), 1.0, value)
        with np.errstate(over="ignore"):
            step = (np.abs(start) + 1) * ((pseudorandom.below(key, 2**20, shape) + 2**16) / 2**19)
            lower = np.maximum(start - step, np.minimum(start, -float(float_info(x.dtype).max)))
        losers = (lower if largest else -lower).astype(x.dtype)
    return np.where(_holders(x.size, count, f"{key}/holder"), x, losers)


def _wrapping_terms(x: Array, count: int, key: str) -> Array:
    """Integers from all over the dtype's range whose sum wraps round to `x`."""
    drawn = pseudorandom.words(key, (count - 1) * x.size).reshape(count - 1, x.size)
    terms = (drawn | np.uint64(1)).astype(x.dtype)
    return np.concatenate([terms, [x - terms.sum(axis=0, dtype=x.dtype)]])


def _small_terms(x: Array, count: int, key: str, bits: int) -> Array:
    """Integers of at most `bits` + 1 bits that add up to `x`, of both signs if they can be."""
    total = x.astype(np.int64)
    if x.dtype.kind == "i":
        return _signed_terms(total, count, 2 ** (bits + 1) - 1, key).astype(x.dtype)
    order = (np.arange(count)[:, None] + pseudorandom.shuffled(f"{key}/turn", x.size)) % count
    return np.take_along_axis(_shares(total, count, key), order, axis=0).astype(x.dtype)


def _float_terms(x: Array, sums: int, avgs: int, key: str, bits: int | None) -> Array:
    """An (avgs * sums, size) array. Each element is worked on as a whole number of units."""
    full = precision(x.dtype)
    bits = bits or full
    value = widen(x)
    finite = np.isfinite(value)
    plain = np.where(finite, value, 1.0)
    smallest = int(float_info(x.dtype).minexp) - (full - 1)
    unit = np.maximum(np.frexp(plain)[1] - bits, smallest)
    limit = 2 ** min(bits + 1, full) - 1

    terms = _signed_terms(np.ldexp(plain, -unit).astype(np.int64), sums, limit, f"{key}/sum")
    if avgs > 1:  # Each rank's value departs from the mean by terms that add up to 0.
        room = np.minimum(limit, 2**full - 1 - np.abs(terms)).ravel()
        departures = _signed_terms(np.zeros(terms.size, np.int64), avgs, room, f"{key}/avg")
        terms = (terms.ravel() + departures).reshape(avgs * sums, x.size)
    stack = np.ldexp(terms.astype(np.float64), unit)
    if not finite.all():
        stack = np.where(~finite & _holders(x.size, avgs * sums, f"{key}/holder"), value, stack)
    return np.asarray(stack.astype(x.dtype))


def _signed_terms(total: Array, count: int, limit: Array | int, key: str) -> Array:
    """`count` integers for each total. Those of one sign add up to at most `limit` in size."""
    if count == 1:
        return total[None]
    size, opposed = np.abs(total), count // 2
    room = limit - size
    against = room - pseudorandom.below(key, room // 2 + 1, total.shape)
    terms = np.concatenate(
        [
            _shares(size + against, count - opposed, f"{key}/with"),
            -_shares(against, opposed, f"{key}/against"),
        ]
    )
    order = (np.arange(count)[:, None] + pseudorandom.shuffled(f"{key}/turn", total.size)) % count
    return np.asarray(np.take_along_axis(terms, order, axis=0) * np.where(total < 0, -1, 1))


def _shares(total: Array, count: int, key: str) -> Array:
    """`count` shares of each total: unequal if it is large enough, and non-zero if it can be."""
    if count == 1:
        return total[None]
    steps = np.arange(1, count + 1)[:, None]
    floor = np.where(total >= steps.sum(), steps, steps <= total)
    rest = total - floor.sum(axis=0)
    cuts = np.sort(pseudorandom.below(key, rest + 1, (count - 1, total.size)), axis=0)
    shares = np.diff(np.concatenate([np.zeros_like(rest)[None], cuts, rest[None]]), axis=0)
    return np.asarray(np.sort(shares, axis=0) + floor)
