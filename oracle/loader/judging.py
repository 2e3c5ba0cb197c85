"""Are a loader's batches right? In order they are exact; shuffled, they must have properties."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations, pairwise

import numpy as np

from sbpcheck.oracle.errors import UndeclaredError
from sbpcheck.oracle.judge.claims import (
    Claims,
    Record,
    faults_of,
    joined,
    random_form_faults,
    wrong,
)
from sbpcheck.oracle.judge.feed import Feed
from sbpcheck.oracle.judge.reference import Reference
from sbpcheck.oracle.judge.verdict import Verdict
from sbpcheck.oracle.loader.loading import Loading
from sbpcheck.oracle.tensors.dtypes import Array, same
from sbpcheck.oracle.tensors.layout import Layout, Split
from sbpcheck.oracle.tensors.sharding import combine
from sbpcheck.oracle.tensors.splits import regions
from sbpcheck.oracle.tensors.tensor import TensorType

ASKED, PLAIN, RESEEDED = "the batch", "a plain run's batch", "the batch under another seed"
# With fewer different ones, a fair shuffle might leave them as they were.
_SAMPLES_TO_TELL = 12


def loaders_to_run(loading: Loading, seed: int) -> dict[str, Loading]:
    """By the name of its batches: the one that a case asks for, and those that it is held to."""
    asked = replace(loading, seed=(loading.seed + seed) % 2**31)
    if not loading.shuffle:
        return {ASKED: asked}
    # The plain run starts at step 0, and is split by samples wherever that is even.
    batch, by_samples = loading.batch, Layout([Split(0)] * loading.batch.mesh.ndim)
    even = loading.batch_size % batch.mesh.size == 0
    whole = replace(asked, batch=batch.laid_out(by_samples) if even else batch, start=0)
    return {ASKED: asked, PLAIN: whole, RESEEDED: replace(whole, seed=asked.seed + 1)}


def loading_faults(loading: Loading, feed: Feed, records: Sequence[Record]) -> Iterator[Verdict]:
    """`feed.shared` are the files' sequences, in which no token comes twice."""
    sequences = [feed.shared[n].tolist() for n in _split(loading, feed)]
    batches = in_order(loading, sequences)
    if loading.shuffle:
        runs = {name: list[Array]() for name in (PLAIN, RESEEDED)}
        plain = loaders_to_run(loading, 0)[PLAIN]
        whole = plain.batch
        for name, run in runs.items():
            for step, record in enumerate(records):
                yield from random_form_faults(_name(name, step), whole, record[name], feed.rule)
                run.append(combine(joined(record[name], whole), feed.rule))
            yield from _shuffle_faults(plain, sequences, run, name, feed.rule)
        if len(np.unique(np.concatenate(batches), axis=0)) >= _SAMPLES_TO_TELL:
            for other, what in ((batches, "as with no shuffle"), (runs[RESEEDED], "for two seeds")):
                if all(map(same, runs[PLAIN], other)):
                    yield wrong("not shuffled", f"all {len(records)} batches are the same {what}")
        batches = runs[PLAIN]
    for step in range(loading.start, loading.steps):
        claims, want = records[step][ASKED], Reference(loading.batch, batches[step])
        for fault in faults_of("batch", _name(ASKED, step), want, claims, [], feed.rule):
            hints = _twins(claims, loading.batch, feed.rule) if fault.excerpt else ()
            held_to = ["it is held to a plain run of the same loader and seed"] * loading.shuffle
            yield replace(fault, details=(*fault.details, *hints, *held_to))


def _name(batch: str, step: int) -> str:
    return f"{batch} in step {step}"


def _split(loading: Loading, feed: Feed) -> range:
    count, declared = len(feed.shared), feed.conventions.token_split
    if not declared and loading.split(count, "boundaries") != loading.split(count, "counts"):
        raise UndeclaredError("rounding a split of sequences")
    return loading.split(count, declared or "boundaries")


def in_order(loading: Loading, sequences: Sequence[list[int]]) -> list[Array]:
    epoch = [token for sequence in sequences for token in sequence]
    tokens, length = epoch * loading.epochs(len(epoch)), loading.seq_length
    samples = [tokens[s * length : s * length + length + 1] for s in range(loading.num_samples)]
    filling = np.array(samples[: loading.steps * loading.batch_size], loading.batch.dtype)
    return list(filling.reshape(loading.steps, *loading.batch.shape))


def _shuffle_faults(
    loading: Loading, sequences: Sequence[list[int]], batches: Sequence[Array], name: str, rule: str
) -> Iterator[Verdict]:
    """Each sample runs through whole sequences, and no token comes more than once an epoch."""
    starts = {sequence[0] for sequence in sequences}
    may_follow: Mapping[int, set[int]] = {
        **{token: {after} for sequence in sequences for token, after in pairwise(sequence)},
        **{sequence[-1]: starts for sequence in sequences},
    }
    epochs, seen = loading.epochs(len(may_follow)), Counter[int]()
    for step, batch in enumerate(batches):
        for row, sample in enumerate(batch.tolist()):
            rank = min(r for r, held in regions(loading.batch, rule).items() if row in held[0])
            where = f"on rank {rank}, row {row} of {_name(name, step)}"
            for token, after in pairwise(sample):
                if after not in may_follow.get(token, ()):
                    reason = f"{where} has {token} and then {after}, and no text of its split has"
                    yield wrong("broken sample", reason)
                seen[token] += 1
                if seen[token] > epochs:
                    reason = f"{where} has the token {token} once more than {epochs} epochs allow"
                    yield wrong("repeated sample", reason)


def _twins(claims: Claims, batch: TensorType, rule: str) -> Iterator[str]:
    held, shards = regions(batch, rule), joined(claims, batch).shards
    for a, b in combinations(sorted(shards), 2):
        alike = shards[a].size and shards[a].shape == shards[b].shape
        if alike and held[a][0] != held[b][0] and same(shards[a], shards[b]):
            yield f"ranks {a} and {b} were given the same samples"
            return
