"""The properties of a stream of random integers, each with a stated chance of a false alarm."""

import math
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations, product
from typing import Any, Literal, TypeAlias

import numpy as np

from sbpcheck.oracle.tensors.dtypes import Array, differs, precision, same, whole_numbers, widen
from sbpcheck.oracle.tensors.splits import regions, window
from sbpcheck.oracle.tensors.tensor import TensorType

# The calls that a random step is probed with. Each but `next` follows a seeding of its own.
Probe: TypeAlias = Literal["first", "next", "again", "other_seed", "whole"]
# For each of the 6 statistical properties, so that one step stays under 1e-9.
FALSE_ALARM = 1e-10
_BINS = 16


@dataclass(frozen=True, eq=False)
class Draws:
    """The global tensors that one step gave under each probe. Only `first` is always there."""

    values: Mapping[Probe, Array]
    rule: str
    steps: int  # how many random steps share the case's chance of a false alarm


def judge_draws(
    draws: Draws, *, low: int, high: int, out: TensorType, **_: Any
) -> Iterator[tuple[str, str]]:
    """The name of each property that fails, and how it does."""
    values, alarm = draws.values, FALSE_ALARM / draws.steps
    exact = out.kind != "float" or max(abs(low), abs(high)) <= 2 ** precision(out.dtype)
    outcomes = high - low if exact else _fewest_outcomes(out, low, high)
    first = _shards(values["first"], out, draws.rule)

    pairs = list(combinations(first.items(), 2))
    for (a, x), (b, y) in pairs:
        if _copies(x, y, outcomes, alarm / len(pairs)):
            yield "independent shards", f"ranks {a} and {b} hold the same numbers"
    if "again" in values and not same(values["again"], values["first"]):
        yield "same seed", f"{_differing(values['again'], values['first'])} after the same seed"
    later: tuple[tuple[Probe, str, str], ...] = (
        ("next", "next call", "in the next call"),
        ("other_seed", "other seed", "after another seed"),
    )
    further = {
        probe: _shards(values[probe], out, draws.rule) if probe in values else {}
        for probe, _, _ in later
    }
    for probe, name, when in later:
        for (a, x), (b, y) in product(first.items(), further[probe].items()):
            if _copies(x, y, outcomes, alarm / len(first) ** 2):
                yield name, f"{when}, rank {b} holds the numbers that rank {a} held"
    streams = [*first.values(), *further["next"].values()]
    if length := _repeated_run(np.concatenate(streams), outcomes, alarm):
        yield "no repeats", f"a run of {length} numbers comes twice, in one call or in the next"
    if exact and out.size:
        independent = (x for probe, x in values.items() if probe not in ("again", "whole"))
        pooled = np.concatenate([x.ravel() for x in independent])
        samples = {"all ranks": pooled} | {f"rank {rank}": shard for rank, shard in first.items()}
        for who, sample in samples.items():
            for problem in _lopsided(whole_numbers(sample), low, high, alarm / len(samples)):
                yield "uniformity", f"on {who}, {problem}"
    if "whole" in values and not same(values["whole"], values["first"]):
        differing = _differing(values["whole"], values["first"])
        yield "layout invariance", f"{differing} from those that the same seed gives under B"


def _fewest_outcomes(out: TensorType, low: int, high: int) -> int:
    """1 over the chance of the likeliest float, where several numbers round to each."""
    spacing = 2 ** (max(abs(low), abs(high)).bit_length() - precision(out.dtype))
    return max((high - low) // (2 * spacing), 1)


def _shards(value: Array, out: TensorType, rule: str) -> dict[int, Array]:
    """The elements of each different slice, by the first rank that holds it."""
    holders = {region: rank for rank, region in reversed(list(regions(out, rule).items()))}
    return dict(sorted((rank, window(value, region).ravel()) for region, rank in holders.items()))


def _copies(x: Array, y: Array, outcomes: int, alarm: float) -> bool:
    """Whether one begins with the other, and is too long to do so by chance."""
    length = min(x.size, y.size)
    return -length * math.log(outcomes) < math.log(alarm) and same(x[:length], y[:length])


def _repeated_run(numbers: Array, outcomes: int, alarm: float) -> int:
    """The length of a run that comes twice, and is too long to do so by chance; or 0."""
    if outcomes < 2 or numbers.size < 2:
        return 0
    wanted = math.ceil(math.log(math.comb(numbers.size, 2) / alarm) / math.log(outcomes))
    # Equal runs get equal names. Two runs that overlap or touch name a longer one.
    runs, length = widen(numbers), 1
    while True:
        distinct, names = np.unique(runs, return_inverse=True)
        if distinct.size == runs.size:
            return 0
        if length == wanted:
            return length
        step = min(length, wanted - length)
        runs, length = names[:-step] * numbers.size + names[step:], length + step


def _differing(a: Array, b: Array) -> str:
    return f"{differs(a, b).sum()} of {a.size} numbers differ"


def _lopsided(numbers: Array, low: int, high: int, alarm: float) -> Iterator[str]:
    """Bins, by the high bits and by the low ones, whose count the Chernoff bound rules out."""
    span, n = high - low, numbers.size
    count = min(span, _BINS)
    if count == 1 or not n:
        return
    numbers = numbers.astype(object) if span > 2**52 else numbers  # Or products below would wrap.
    edges = [-(-span * part // count) for part in range(count + 1)]
    leading, trailing = (
        np.bincount(bins.astype(np.int64), minlength=count)
        for bins in ((numbers - low) * count // span, (numbers - low) % count)
    )
    for part in range(count):
        start, stop = low + edges[part], low + edges[part + 1]
        for seen, members, what in (
            (leading[part], stop - start, f"lie from {start} to {stop - 1}"),
            (
                trailing[part],
                span // count + (part < span % count),
                f"are {(low + part) % count} modulo {count}",
            ),
        ):
            # Two tails for each of the two kinds of bin.
            if n * _divergence(seen / n, members / span) > -math.log(alarm / (4 * count)):
                yield f"{seen} of {n} numbers {what}, want about {n * members / span:.0f}"


def _divergence(seen: float, chance: float) -> float:
    """Kullback and Leibler's, between two coins."""
    return sum(q * math.log(q / p) for q, p in ((seen, chance), (1 - seen, 1 - chance)) if q)


def first_seed(name: str) -> int:
    """The global seed of the case with this id. That of its generator is the next number."""
    return zlib.crc32(name.encode()) >> 2
