"""What the ranks hold of one tensor of a training run, held to its measured noise."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sbpcheck.oracle.judge.noise import Measurement
from sbpcheck.oracle.models.labels import Index, same_index
from sbpcheck.oracle.tensors.dtypes import Array, differs, kind_of, same, widen
from sbpcheck.oracle.tensors.tensor import Shape

# A scale that is off by more than this share, and this many times its noise, is no pass.
_SCALE_ROOM, _SCALE_NOISES = 1 / 4, 3


@dataclass(frozen=True, eq=False)
class Part:
    """Some of the tensor's elements, as one local tensor of one rank has them."""

    rank: int
    local: str
    index: Index
    values: Array  # flat
    absent: bool = False  # The values are zeros that stand for a gradient that was never made.


@dataclass(frozen=True, eq=False)
class Compared:
    parts: Sequence[Part]
    shape: Shape
    whole: Measurement  # flat

    def shard(self, index: Index) -> Measurement:
        return self.whole.shard(lambda x: x[index])

    def rejects(self, index: Index, values: Array) -> Array:
        return _rejects(self.shard(index), values)

    @cached_property
    def wrong(self) -> dict[Part, Array]:
        """Each part that is, with its wrong elements."""
        return {part: mask for part, mask, _ in self._judged if mask.any()}

    @property
    def tells(self) -> bool:
        """If not, zeros or half of a right value might have passed."""
        return all(tells for _, _, tells in self._judged)

    @cached_property
    def _judged(self) -> list[tuple[Part, Array, bool]]:
        judged = []
        for alike in self.replicas():
            measured, earlier = self.shard(alike[0].index), list[tuple[Part, Array, bool]]()
            for part in alike:
                twin = next((x[1:] for x in earlier if same(x[0].values, part.values)), None)
                earlier.append((part, *(twin or _judge(measured, part.values))))
            judged += earlier
        return sorted(judged, key=lambda each: each[0].rank)

    def replicas(self) -> Iterator[list[Part]]:
        """The parts, grouped by the elements that they hold."""
        left = list(self.parts)
        while left:
            yield (alike := [x for x in left if same_index(x.index, left[0].index)])
            left = [x for x in left if x not in alike]


def _rejects(measured: Measurement, values: Array) -> Array:
    if kind_of(measured.right.dtype) != "float":
        return differs(values, measured.right)
    return measured.rejects(widen(values))


def _judge(measured: Measurement, values: Array) -> tuple[Array, bool]:
    rejected = _rejects(measured, values)
    if kind_of(measured.right.dtype) != "float" or not measured.is_clearly_not_zero:
        return rejected, True
    room = max(_SCALE_ROOM, _SCALE_NOISES * measured.noise_of_scale)
    return rejected, bool(np.abs(measured.scale(widen(values)) - 1) <= room)
