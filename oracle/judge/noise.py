"""Judging plain arrays by measured noise, which needs no formula.

The noise of an element is how far right results lie from its right value. A result is wrong if it
lies more than `LIMIT` times as far. docs/oracle.md has the calibration of these numbers.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sbpcheck.oracle.tensors import pseudorandom
from sbpcheck.oracle.tensors.dtypes import Array, DType, differs, float_info, precision, widen

LIMIT = 8
# The mean of this many errors or more varies so little that it counts double.
_MANY = 64
# Errors that many elements share can look like a change of scale. Only a gross one is a fault.
_LEAST_SCALE_NOISE = 1 / 64
# Values are clearly not zero if the noise of their scale is below this.
_CLEARLY_NOT_ZERO = 1.0
# Halfway to a result of half the size.
_SCALE_ROOM = 1 / 4


@dataclass(frozen=True, eq=False)
class Measurement:
    """A float tensor, or one shard of it."""

    right: Array  # worked out in f64 or wider
    dtype: DType  # the one that results are rounded to
    # How far each of some right results lies from that. Where it is infinite, any value is right.
    deviations: tuple[Array, ...]
    own: Array | None = None  # the same, of a result that was computed in the tensor's own dtype
    drawn_scale_noise: float = 0.0  # for when `deviations` has just a summary of the draws

    @staticmethod
    def of(
        right: Array, dtype: DType, draws: Iterable[Array], own: Array | None = None
    ) -> "Measurement":
        """`draws` are as right as `right`, such as the results of `nudged` inputs."""
        deviations = tuple(_minus(draw, right) for draw in draws)
        return Measurement(right, dtype, deviations, None if own is None else _minus(own, right))

    def shard(self, pick: Callable[[Array], Array]) -> "Measurement":
        own = None if self.own is None else pick(self.own)
        deviations = tuple(map(pick, self.deviations))
        return Measurement(pick(self.right), self.dtype, deviations, own, self.drawn_scale_noise)

    @cached_property
    def noise(self) -> Array:
        """Of each element: at least one rounding, and at least that of the median element."""
        with np.errstate(all="ignore"):
            size = np.nan_to_num(np.abs(self.right).astype(np.float64), posinf=0)
            noise = size * 2.0 ** -precision(self.dtype) + smallest_step(self.dtype)
            noise = np.maximum(noise, _spread(self.deviations))
        if self.own is not None:  # It is one draw, so its other elements stand in for more.
            errors = np.abs(self.own)
            finite = errors[errors < np.inf]
            typical = np.hypot.reduce(finite, initial=0) / max(finite.size, 1) ** 0.5
            noise = np.maximum(noise, np.maximum(errors, typical))
        fixed = noise[noise < np.inf]
        return np.asarray(np.maximum(noise, np.median(fixed) if fixed.size else 0))

    @cached_property
    def fixed(self) -> Array:
        """The elements for which not every value is right."""
        return np.asarray(self.noise < np.inf)

    def distances(self, got: Array) -> dict[str, float]:
        """In units of noise: the error of the worst element, of the mean one, and of the scale."""
        errors = np.abs(self._in_noise(_minus(got, self.right)))
        with np.errstate(all="ignore"):
            mean = 2 * np.sqrt(np.mean(errors**2)) if errors.size >= _MANY else 0
            scale = np.nan_to_num(abs(self.scale(got) - 1) / self.noise_of_scale)
        return {"element": errors.max(initial=0), "mean": float(mean), "scale": float(scale)}

    def rejects(self, got: Array) -> Array:
        """The elements that are too far off; or if only all together are, the worse half."""
        errors = np.zeros(self.noise.shape)
        errors[self.fixed] = np.abs(self._in_noise(_minus(got, self.right)))
        if (errors > LIMIT).any() or max(self.distances(got).values()) <= LIMIT:
            return np.asarray(errors > LIMIT)
        return np.asarray((errors > 0) & (errors >= np.median(errors[self.fixed])))

    def tells(self, got: Array) -> bool:
        """Whether it is clear that `got` is neither zeros nor half of values that are not zero."""
        return not self.is_clearly_not_zero or abs(self.scale(got) - 1) <= _SCALE_ROOM

    @property
    def is_clearly_not_zero(self) -> bool:
        return not self.noise_of_scale >= _CLEARLY_NOT_ZERO

    def scale(self, got: Array) -> float:
        """The multiple of the right values that fits `got` best."""
        return 1 + self._scale_error(_minus(got, self.right))

    def _in_noise(self, x: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.asarray(x[self.fixed] / self.noise[self.fixed])

    @cached_property
    def _weights(self) -> Array:
        return self._in_noise(np.nan_to_num(self.right.astype(np.float64), posinf=0, neginf=0))

    def _scale_error(self, error: Array) -> float:
        with np.errstate(all="ignore"):
            return float(self._weights @ self._in_noise(error) / (self._weights @ self._weights))

    @cached_property
    def noise_of_scale(self) -> float:
        """No less than if the elements' errors were independent."""
        if not (length := float(np.linalg.norm(self._weights))):
            return np.inf
        measured = float(_spread([np.array(self._scale_error(each)) for each in self.deviations]))
        own = 0 if self.own is None else abs(self._scale_error(self.own))
        return max(measured, self.drawn_scale_noise, own, 1 / length, _LEAST_SCALE_NOISE)


def nudged(x: Array, amount: Array | float, key: str) -> Array:
    """Each element moved up or down by `amount` at the most. The key decides how."""
    drawn = pseudorandom.words(key, x.size).view(np.int64).reshape(x.shape)
    return np.asarray(x + drawn * 2.0**-63 * amount)


def smallest_step(dtype: DType) -> float:
    """What may be lost near zero. Devices flush subnormal numbers, but for those of f16."""
    info = float_info(dtype)
    return float(info.smallest_subnormal if dtype == np.float16 else info.tiny)


def _minus(got: Array, right: Array) -> Array:
    """0 for equal infinities and for two NaNs, and infinite where just one is not finite."""
    with np.errstate(all="ignore"):
        difference = np.asarray(widen(got) - right).astype(np.float64)
    difference = np.where(np.isfinite(difference), difference, np.inf)
    return np.where(differs(np.asarray(widen(got), right.dtype), right), difference, 0)


def _spread(deviations: Iterable[Array]) -> Array:
    """Their root mean square; or more, so that a rare jump, as at a kink, lies within the limit."""
    length, largest, count = np.zeros(()), np.zeros(()), 0
    for each in deviations:
        length, largest, count = np.hypot(length, each), np.maximum(largest, abs(each)), count + 1
    return np.asarray(np.maximum(length / max(count, 1) ** 0.5, 2 * largest / LIMIT))
