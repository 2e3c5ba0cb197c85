"""Batches of tokens from `GPTIndexedBinDataReader`."""

import gc
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import oneflow as flow

from sbpcheck.backends.oneflow.translation import (
    Tensor,
    check_parts,
    to_flow_dtype,
    to_placement,
    to_sbp,
)
from sbpcheck.backends.protocol import Loading, UnsupportedError

_Graph: Any = flow.nn.Graph


class _Reading(_Graph):  # type: ignore[misc]
    def __init__(self, reader: Any) -> None:
        super().__init__()
        self.reader = reader

    def build(self) -> Tensor:
        return self.reader()


def read_batches(prefix: Path, loading: Loading, mode: str) -> Iterator[Tensor]:
    if loading.start:
        raise UnsupportedError("GPTIndexedBinDataReader has no way to resume")
    batch = loading.batch
    check_parts(batch.shape, batch.mesh, batch.known_layout)
    reader = flow.nn.GPTIndexedBinDataReader(
        str(prefix),
        loading.seq_length,
        loading.num_samples,
        loading.batch_size,
        to_flow_dtype(batch.dtype),
        loading.shuffle,
        loading.seed,
        list(loading.split_sizes),
        loading.split_index,
        placement=to_placement(batch.mesh),
        sbp=to_sbp(batch.known_layout),
    )
    read = _Reading(reader) if mode == "graph" else reader
    batches = [read() for _ in range(loading.steps)]
    # Nobody asks past the last batch, so all are read first. Then a reader that aborts does so in
    # its own case, and every rank frees the graph at the same point, which is a collective.
    flow._oneflow_internal.eager.Sync()
    if mode == "graph":
        del read
        gc.collect()
    return iter(batches)
