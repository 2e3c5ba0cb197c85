"""A token loader that runs to its end on sample files, and is read after each step."""

import math
import tempfile
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sbpcheck.oracle.cases.inputs import TokenSequences
from sbpcheck.oracle.cases.pictures import shard_boxes
from sbpcheck.oracle.cases.rank import NativeRecords, Rank
from sbpcheck.oracle.cases.scenario import ScenarioCase
from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.judge.claims import Record
from sbpcheck.oracle.judge.feed import Feed
from sbpcheck.oracle.judge.verdict import Verdict
from sbpcheck.oracle.loader.files import write_tokens
from sbpcheck.oracle.loader.judging import in_order, loaders_to_run, loading_faults
from sbpcheck.oracle.loader.loading import Loading
from sbpcheck.oracle.plans.plan import Plan
from sbpcheck.oracle.tensors.dtypes import DType, kind_of, precision
from sbpcheck.oracle.tensors.sharding import distribute
from sbpcheck.oracle.tensors.tensor import TensorType

SEQUENCE_LENGTHS = (13, 5, 21, 1, 9, 17, 3, 14, 8, 11)  # in the sample files
_MOST_TOKEN_BITS = 40


@dataclass(frozen=True, kw_only=True)
class LoaderCase(ScenarioCase):
    loading: Loading
    stored: DType  # the dtype of the tokens in the files

    @property
    def types(self) -> list[TensorType]:
        return [self.loading.batch]

    @property
    def requested_types(self) -> list[TensorType]:
        return self.types

    @property
    def fed_types(self) -> list[TensorType]:
        return []

    def wanted_inputs(self) -> Iterator[TokenSequences]:
        bits = min(_bits(self.stored), _bits(self.loading.batch.dtype), _MOST_TOKEN_BITS)
        yield TokenSequences(self.id, self.stored, bits, SEQUENCE_LENGTHS)

    def execute(self, rank: Rank) -> NativeRecords:
        """Every process writes files of its own, as hosts share no folder."""
        with tempfile.TemporaryDirectory(dir=rank.folder) as folder:
            write_tokens(prefix := Path(folder) / "tokens", rank.shared, self.stored)
            loaders = {
                name: (loading.start, rank.token_batches(prefix, loading))
                for name, loading in loaders_to_run(self.loading, self.seed).items()
            }
            for step in range(self.loading.steps):
                yield {name: next(it) for name, (start, it) in loaders.items() if step >= start}

    def _faults(self, feed: Feed, records: Sequence[Record]) -> Iterator[Verdict]:
        return loading_faults(self.loading, feed, records)

    def explain(self, rule: str, feed: Callable[[], Feed]) -> Iterator[str]:
        loading, sequences = self.loading, feed().shared
        yield from (self.id, "", f"the files' sequences, as {self.stored.name}:")
        yield from (f"  {n}: {' '.join(map(str, tokens))}" for n, tokens in enumerate(sequences))
        own, other = (loading.split(len(sequences), how) for how in ("boundaries", "counts"))
        yield f"the split has the sequences {own[0]} to {own[-1]}"
        if own != other:
            yield f"or {other[0]} to {other[-1]}, if the loader rounds counts"
        if loading.shuffle:
            yield from ("", "the right batches depend on the shuffle")
            return
        batch = in_order(loading, [sequences[n].tolist() for n in own])[loading.start]
        yield from ("", f"the batch of step {loading.start}, {loading.batch} on mesh {self.mesh}")
        yield from shard_boxes(distribute(batch, loading.batch, rule, "explain"), rule)

    def plan(self, rule: str, free_inputs: Set[int]) -> Plan:
        raise InputError("a loader sends nothing; plan a program, such as train/mlp")


def _bits(dtype: DType) -> int:
    """Of the whole numbers from 0 up that it holds."""
    if kind_of(dtype) == "float":
        return precision(dtype)
    return round(math.log2(np.iinfo(dtype).max + 1))
