"""A token loader on mapped files. It reads nothing but the samples that it is asked for."""

import os
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache

import numpy as np

from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.loader.files import TokenFile
from sbpcheck.oracle.loader.loading import Loading, Rounding
from sbpcheck.oracle.tensors import pseudorandom
from sbpcheck.oracle.tensors.dtypes import Array, dtype_name, parse_dtype
from sbpcheck.oracle.tensors.layout import Layout, LayoutLike
from sbpcheck.oracle.tensors.mesh import Mesh, MeshLike
from sbpcheck.oracle.tensors.splits import Region, region_shape, regions
from sbpcheck.oracle.tensors.tensor import TensorType

_EPOCHS_KEPT = 16
_MOST_SHUFFLED = 2**29


class Samples:
    """The samples of one split, in the order in which they are handed out."""

    def __init__(self, file: TokenFile, loading: Loading, rounding: Rounding) -> None:
        if rounding not in ("boundaries", "counts"):
            raise InputError(f"the rounding {rounding!r} is unknown; use boundaries or counts")
        if loading.shuffle and loading.num_samples > _MOST_SHUFFLED:
            raise InputError(
                f"a shuffle keeps the order of all samples; use up to {_MOST_SHUFFLED:,}"
            )
        self.file, self.loading = file, loading
        self.split = loading.split(len(file), rounding)
        self.tokens = int(file.lengths[self.split.start : self.split.stop].sum(dtype=np.int64))
        if not self.tokens:
            raise InputError(
                f"split {loading.split_index} of {file.prefix} has {len(self.split)} of its "
                f"{len(file)} sequences, and no tokens; use another split"
            )
        self._epoch = lru_cache(_EPOCHS_KEPT)(self._lay_out_epoch)

    def read(self, step: int, region: Region) -> Array:
        """Some rows and columns of a step's global batch."""
        (rows, columns), loading = region, self.loading
        found = np.empty(region_shape(region), self.file.dtype)
        for row, into in zip(rows, found, strict=True):
            number = step * loading.batch_size + row
            number = int(self._order[number]) if loading.shuffle else number
            self._fill(into, number * loading.seq_length + columns.start)
        with np.errstate(all="ignore"):
            converted = found.astype(loading.batch.dtype)
        if (lost := (converted != found) | (converted.astype(found.dtype) != found)).any():
            raise InputError(
                f"{dtype_name(converted.dtype)} cannot hold the token {found[lost][0]} of "
                f"{self.file.prefix}; use a wider dtype"
            )
        return converted

    def _fill(self, into: Array, position: int) -> None:
        """With the tokens from a position on, in the epochs laid end to end."""
        while into.size:
            epoch, offset = divmod(position, self.tokens)
            numbers, ends = self._epoch(epoch if self.loading.shuffle else 0)
            at = int(np.searchsorted(ends, offset, side="right"))
            part = self.file[numbers[at]][offset - int(ends[at]) :][: into.size]
            into[: part.size] = part
            into, position = into[part.size :], position + part.size

    def _lay_out_epoch(self, epoch: int) -> tuple[Array, Array]:
        """Its sequences, and where each ends."""
        numbers = np.arange(self.split.start, self.split.stop)
        if self.loading.shuffle:
            numbers = numbers[
                pseudorandom.shuffled(f"epoch/{self.loading.seed}/{epoch}", len(numbers))
            ]
        return numbers, np.cumsum(self.file.lengths[numbers], dtype=np.int64)

    @cached_property
    def _order(self) -> Array:
        return pseudorandom.shuffled(f"samples/{self.loading.seed}", self.loading.num_samples)


class TokenLoader:
    """The batches of `PREFIX.idx` and `PREFIX.bin`, from the step `start` on.

    It yields each as `scatter` would: a list of shards, from the lowest rank to the highest.
    """

    def __init__(
        self,
        prefix: str | os.PathLike[str],
        seq_length: int,
        num_samples: int,
        batch_size: int,
        *,
        dtype: str = "i64",
        shuffle: bool = False,
        seed: int = 0,
        split_sizes: Sequence[int] = (1,),
        split_index: int = 0,
        rounding: Rounding = "boundaries",
        mesh: MeshLike = 1,
        layout: LayoutLike | None = None,
        rule: str = "balanced",
        start: int = 0,
    ) -> None:
        grid = Mesh.parse(mesh)
        batch = TensorType(parse_dtype(dtype), (batch_size, seq_length + 1), grid, None)
        loading = Loading(
            batch=batch.laid_out(
                Layout.broadcast(grid) if layout is None else Layout.parse(layout)
            ),
            num_samples=num_samples,
            shuffle=shuffle,
            seed=seed,
            split_sizes=tuple(split_sizes),
            split_index=split_index,
            start=start,
        )
        self._held = regions(loading.batch, rule)
        self._samples = Samples(TokenFile(prefix), loading, rounding)
        self._steps = range(start, loading.steps)

    def __len__(self) -> int:
        return len(self._steps)

    def __iter__(self) -> Iterator[list[Array]]:
        for step in self._steps:
            yield [self._samples.read(step, self._held[rank]) for rank in sorted(self._held)]
