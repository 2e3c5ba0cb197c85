"""The right value of a tensor that a script compares, and how close a right backend comes to it."""

import math
from dataclasses import dataclass

import numpy as np

from sbpcheck.oracle.tensors.dtypes import Array, widen
from sbpcheck.oracle.tensors.tensor import TensorType

Tolerance = tuple[float, float]  # relative and absolute


@dataclass(frozen=True, eq=False)
class Answer:
    name: str  # "result 0", "gradient 1", "update 1" or "argument 0". Inputs count from 0.
    type: TensorType  # with a layout if the case asks for one
    value: Array
    error: Array  # by how much each element of a right result may differ
    got: Array | None = None  # the value that was wrong

    @property
    def role(self) -> str:
        return self.name.partition(" ")[0]

    @property
    def number(self) -> int:
        return int(self.name.partition(" ")[2])

    def tolerance(self, default: Tolerance) -> Tolerance:
        """One that any two right results meet, and the wrong one does not. It prefers `default`."""
        size = np.abs(widen(self.value))
        judged = np.isfinite(size) & np.isfinite(self.error)
        size, room = size[judged], 2 * np.broadcast_to(self.error, judged.shape)[judged]
        both = _rounded_up((room / (1 + size)).max(initial=0))
        choices = [default, (both, both), (0.0, _rounded_up(room.max(initial=0)))]
        choices = [each for each in choices if np.all(room <= each[0] * size + each[1])]
        return next(filter(self._rejects, choices), choices[0])

    def _rejects(self, tolerance: Tolerance) -> bool:
        if self.got is None:
            return True
        return not np.allclose(widen(self.got), widen(self.value), *tolerance, equal_nan=True)


def _rounded_up(x: float) -> float:
    """To 1, 2 or 5 times a power of ten."""
    if not x:
        return 0.0
    power = math.floor(math.log10(x))
    return next(y for digit in (1, 2, 5, 10, 20) if (y := float(f"{digit}e{power}")) > x)
