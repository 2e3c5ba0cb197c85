"""What a token loader is asked for, and which sequences a split has."""

from dataclasses import dataclass
from itertools import accumulate
from typing import Literal, TypeAlias

import numpy as np

from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.tensors.tensor import TensorType

# Megatron-LM rounds the boundaries between the splits, and OneFlow each split's count.
Rounding: TypeAlias = Literal["boundaries", "counts"]


@dataclass(frozen=True, kw_only=True)
class Loading:
    """A loader's arguments."""

    batch: TensorType  # of a global batch: its samples by `seq_length` + 1 tokens
    num_samples: int
    shuffle: bool = False
    seed: int = 0
    split_sizes: tuple[int, ...] = (1,)
    split_index: int = 0
    start: int = 0  # the step to resume from

    def __post_init__(self) -> None:
        sizes = ",".join(map(str, self.split_sizes))
        if self.batch_size < 1 or self.seq_length < 1:
            raise InputError(
                f"a batch of {self.batch_size} samples of length {self.seq_length} is empty; "
                "use 1 or more of each"
            )
        if self.batch.known_layout.partial_axes():
            raise InputError(f"tokens cannot be laid out as {self.batch.layout}; use S0, S1 or B")
        if self.batch.kind not in ("int", "float"):
            raise InputError("tokens are numbers; use an integer or a float dtype")
        if self.num_samples < self.batch_size:
            raise InputError(
                f"{self.num_samples} samples fill no batch of {self.batch_size}; use more samples"
            )
        if not 0 <= self.start <= self.steps:
            raise InputError(f"there is no step {self.start} to resume; use 0 to {self.steps}")
        if min(self.split_sizes, default=-1) < 0 or not any(self.split_sizes):
            raise InputError(f"the split sizes are {sizes}; use sizes of 0 or more, not all 0")
        if not 0 <= self.split_index < len(self.split_sizes):
            raise InputError(
                f"the sizes {sizes} have no split {self.split_index}; "
                f"use 0 to {len(self.split_sizes) - 1}"
            )

    @property
    def batch_size(self) -> int:
        return self.batch.shape[0]

    @property
    def seq_length(self) -> int:
        return self.batch.shape[1] - 1

    @property
    def steps(self) -> int:
        """The samples that fill no batch are dropped."""
        return self.num_samples // self.batch_size

    def epochs(self, tokens: int) -> int:
        return -(-(self.num_samples * self.seq_length + 1) // tokens)

    def split(self, sequences: int, rounding: Rounding) -> range:
        """The numbers of its sequences. A half rounds to the even side."""
        total, at = sum(self.split_sizes), self.split_index
        if rounding == "boundaries":
            # As Megatron does: it adds up the shares in f64, whose rounding can break a tie.
            ends = [0.0, *accumulate(size / total for size in self.split_sizes)]
            return range(round(ends[at] * sequences), round(ends[at + 1] * sequences))
        # In f32, as OneFlow does. Counts that add up to too many stop at the last sequence.
        ratios = np.array(self.split_sizes, np.float32) / np.float32(total)
        counts = [int(count) for count in np.rint(ratios * np.float32(sequences))]
        return range(sequences)[sum(counts[:at]) : sum(counts[: at + 1])]
