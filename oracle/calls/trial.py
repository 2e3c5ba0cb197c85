"""A trial: one set of values for a call, its right results, and the draws that give their noise."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sbpcheck.oracle.calls.one_device import Inputs, OneDevice, Outcome, Raised, Traits, shapes_of
from sbpcheck.oracle.calls.values import is_signs
from sbpcheck.oracle.judge.comparing import FEW_DRAWS, MANY_DRAWS
from sbpcheck.oracle.judge.noise import nudged
from sbpcheck.oracle.judge.reference import Reference
from sbpcheck.oracle.tensors.dtypes import Array, DType, from_numpy_name, kind_of, precision, widen
from sbpcheck.oracle.tensors.splits import regions, window
from sbpcheck.oracle.tensors.tensor import Sharded

_JUMP = 1 / 4  # of a result's largest element


@dataclass(frozen=True, eq=False)
class Trial:
    """A draw is the outcome of inputs that have moved by a rounding, in the call's own dtypes."""

    key: str
    inputs: Inputs
    own: Outcome  # in the call's own dtypes
    forward: Outcome  # the same with no gradients wanted, which may take other kernels
    device: OneDevice
    wanted: Sequence[int]
    traits: Traits

    @cached_property
    def without_gradients(self) -> "Trial":
        if not self.wanted:
            return self
        return replace(self, inputs=Inputs(self.inputs.values), own=self.forward, wanted=())

    @cached_property
    def right(self) -> Outcome:
        """In f64, where the code allows that."""
        if self.traits.seeded:
            return self.own
        wide = Inputs([widen(x) for x in self.inputs.values], self.inputs.cotangents)
        (made,) = self.device.run([wide], self.wanted)
        if isinstance(made, Raised) or shapes_of(made) != shapes_of(self.own):
            return self.own
        return self.own if any(_outgrows(made[key], x) for key, x in self.own.items()) else made

    @cached_property
    def narrowest(self) -> DType:
        dtypes = [
            *map(from_numpy_name, self.traits.floats),
            *(x.real.dtype for x in self.own.values()),
        ]
        floats = (dtype for dtype in dtypes if kind_of(dtype) == "float")
        return min(floats, key=precision, default=np.dtype(np.float64))

    @cached_property
    def few_draws(self) -> list[Outcome]:
        """For any layout."""
        return self._run([self._moved(draw, (), "") for draw in range(FEW_DRAWS)])

    def many_draws(self, fed: Sequence[Sharded], rule: str) -> list[Outcome]:
        """With jitter. Summands move by their own size, and in every other draw a shard as one."""
        return self._run([self._moved(draw, fed, rule) for draw in range(MANY_DRAWS)])

    @property
    def _step(self) -> float:
        return 2.0 ** (1 - min(precision(self.narrowest), self.traits.bits))

    def _moved(self, draw: int, fed: Sequence[Sharded], rule: str) -> Inputs:
        inputs, key = self.inputs, f"{self.key}/draw {draw}"
        values = list(inputs.values)
        for n in self._movable:
            x = widen(values[n])
            size = Reference.of_input(values[n], fed[n], rule).as_terms.size if fed else np.abs(x)
            if fed and not x.any():  # Zeros are where kinks are, whose gradient is not unique.
                size = np.maximum(size, 1)
            shift = nudged(np.zeros(x.shape), np.nan_to_num(size, posinf=0), f"{key}/{n}")
            # As if a rank rounded the sum of its shard, which may be far larger than the whole sum.
            for region in set(regions(fed[n].type, rule).values()) if fed and draw % 2 else ():
                together = nudged(np.zeros(()), 0.5, f"{key}/{n}/{region}")
                window(shift, region)[...] += together * np.nan_to_num(window(x, region), posinf=0)
            values[n] = np.asarray(x + self._step * shift).astype(values[n].dtype)
        cotangents = [
            np.asarray(x * nudged(np.ones(x.shape), self._step, f"{key}/cotangent")).astype(x.dtype)
            for x in inputs.cotangents
        ]
        return Inputs(values, cotangents, jitter=1 + draw if fed else 0)

    def _run(self, each: Sequence[Inputs]) -> list[Outcome]:
        """Values at the edge of the domain must not cross it, if the call checks that."""
        made = self.device.run(each, self.wanted)
        if any(isinstance(outcome, Raised) for outcome in made):
            made = self.device.run(list(map(self._clipped, each)), self.wanted)
        return [outcome for outcome in made if not isinstance(outcome, Raised)]

    def _clipped(self, inputs: Inputs) -> Inputs:
        values = list(inputs.values)
        for n in self._movable:
            x = widen(self.inputs.values[n])
            within = np.clip(widen(values[n]), x.min(initial=0), x.max(initial=0))
            values[n] = np.asarray(within).astype(values[n].dtype)
        return Inputs(values, inputs.cotangents)

    @cached_property
    def _movable(self) -> list[int]:
        """The float tensors, but for masks and targets that the call compares with constants."""
        values = self.inputs.values
        floats = (n for n, x in enumerate(values) if kind_of(x.dtype) == "float" and x.size)
        return [n for n in floats if not (is_signs(values[n]) and self._is_compared(n))]

    def _is_compared(self, position: int) -> bool:
        """Whether a result jumps when the whole tensor shrinks a little, which breaks no tie."""
        values = list(self.inputs.values)
        scaled = widen(values[position]) * (1 - self._step)
        values[position] = np.asarray(scaled).astype(values[position].dtype)
        (made,) = self.device.run([Inputs(values, self.inputs.cotangents)], self.wanted)
        return isinstance(made, Raised) or any(_jumps(x, made[key]) for key, x in self.own.items())


def _outgrows(wide: Array, own: Array) -> bool:
    """As does a mask that is filled with the lowest number of its own dtype."""
    with np.errstate(all="ignore"):
        return bool(np.any(np.isfinite(widen(own)) & np.isinf(widen(wide.astype(own.dtype)))))


def _jumps(before: Array, after: Array) -> bool:
    if before.shape != after.shape:
        return True
    a, b = (np.nan_to_num(widen(x) * 1.0, posinf=0, neginf=0) for x in (before, after))
    return bool(np.abs(a - b).max(initial=0) > _JUMP * np.abs(a).max(initial=0))
