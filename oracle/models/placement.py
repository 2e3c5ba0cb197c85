"""Where `parallelize` has put each element, as read from a run on labels."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sbpcheck.oracle.models.labels import Index, Labels, floats, narrowest
from sbpcheck.oracle.models.tasks import Held, Tensors
from sbpcheck.oracle.tensors.dtypes import Array, DType, differs, parse_dtype, precision, same

_SAMPLE = 1024
_BY_CHANCE = 1 / 8  # more than the share of other values that may pass for labels
_SCALING_BITS = 2  # that multiplying a label and dividing it again may spoil


@dataclass(frozen=True, eq=False)
class Piece:
    """The elements of one tensor of the one-device model that one local tensor holds."""

    rank: int
    local: str
    tensor: str
    at: Index  # in the local tensor
    index: Index  # in the whole one
    # What they were multiplied by. None if they have no labels, and just the names agree.
    scale: float | None = 1.0

    def of(self, local: Array) -> Array:
        return local.ravel()[self.at]


@dataclass(frozen=True, eq=False)
class Placement:
    pieces: list[Piece]
    # By rank and name, the local tensors with values that are neither labels nor constants.
    transformed: list[tuple[int, str]]
    dtype: DType  # the narrowest that the weights went through

    def of(self, tensor: str) -> list[Piece]:
        return self._by_tensor.get(tensor, [])

    @cached_property
    def _by_tensor(self) -> dict[str, list[Piece]]:
        found: dict[str, list[Piece]] = {}
        for piece in self.pieces:
            found.setdefault(piece.tensor, []).append(piece)
        return found


def locate(
    start: Tensors, real: Sequence[Held], hold: Callable[[Tensors], list[Held]]
) -> Placement:
    """`real` is what the ranks made of `start`, and `hold` has them do the same to other values."""
    dtype = dtype_on_the_way(start, real)
    labels = Labels(floats(start), precision(dtype) - 1)
    found = _read(labels, dtype, start, real, hold, None)
    if not found.transformed:
        return found
    scales = hold(start | {name: np.ones_like(x) for name, x in labels.tensors.items()})
    labels = Labels(labels.tensors, labels.fraction_bits - _SCALING_BITS)
    return _read(labels, dtype, start, real, hold, scales)


def dtype_on_the_way(start: Tensors, ranks: Sequence[Held]) -> DType:
    """A loader may round the weights to 16 bits, and then widen them again."""
    local = [x for held in ranks for x in floats(held.parameters).values()]
    dtypes = [x.dtype for x in (*start.values(), *local)]
    for short in map(parse_dtype, ("bf16", "f16")):
        if _fit(local, short) and not _fit(list(floats(start).values()), short) and local:
            dtypes.append(short)
    return narrowest(dtypes)


def _fit(tensors: Sequence[Array], dtype: DType) -> bool:
    samples = (x.ravel()[:_SAMPLE] for x in tensors)
    return all(same(x.astype(dtype).astype(x.dtype), x) for x in samples)


def _read(
    labels: Labels,
    dtype: DType,
    start: Tensors,
    real: Sequence[Held],
    hold: Callable[[Tensors], list[Held]],
    scales: Sequence[Held] | None,
) -> Placement:
    passes = [hold(start | labels.values(digit)) for digit in range(labels.passes)]
    found = Placement([], [], dtype)
    for rank, held in enumerate(real):
        labelled = [each[rank].tensors for each in passes]
        factors = scales[rank].tensors if scales else {}
        for local, x in floats(held.tensors).items():
            if any(local not in each or each[local].shape != x.shape for each in labelled):
                found.transformed.append((rank, local))
                continue
            marks = [each[local] for each in labelled]
            unexplained = np.any([differs(x, each) for each in marks], axis=0).ravel()
            own = list(_pieces(rank, local, x, marks, factors.get(local), labels, start, dtype))
            for piece in own:
                unexplained[piece.at] = False
            if unexplained.any():  # It may be just padding that nothing has written to.
                found.transformed.append((rank, local))
            if sum(piece.of(x).size for piece in own) > _BY_CHANCE * unexplained.sum():
                found.pieces.extend(own)
    return found


def _pieces(
    rank: int,
    local: str,
    real: Array,
    marks: Sequence[Array],
    factors: Array | None,
    labels: Labels,
    start: Tensors,
    dtype: DType,
) -> Iterator[Piece]:
    """Padding may look like a label, so an element must also have held its start value."""
    if factors is None:
        numbers = labels.numbers(marks)
    else:
        numbers = labels.numbers([x.astype(np.float64) / factors for x in marks], exact=False)
    room = 2.0 ** (_SCALING_BITS - precision(dtype))
    for _ in range(2):  # The second time, without any such padding.
        pieces, padding = [], np.zeros(numbers.size, bool)
        for tensor, at, index in labels.split(numbers):
            scale = 1.0 if factors is None else float(factors.ravel()[at][0])
            got, want = real.ravel()[at], start[tensor].ravel()[index]
            if scale != 1 or not same(got, want.astype(dtype).astype(got.dtype)):
                want = scale * want.astype(np.float64)
                padding[at] = ~np.isclose(got.astype(np.float64), want, room, 0, equal_nan=True)
            pieces.append(Piece(rank, local, tensor, at, index, scale))
        if not padding.any():
            break
        numbers[padding] = 0
    yield from pieces
