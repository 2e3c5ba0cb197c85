"""The usual ways in which a result is wrong, recognised from its numbers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from sbpcheck.oracle.errors import PropertyError, RefusalError, UndecidableError, UnjudgeableError
from sbpcheck.oracle.judge.feed import Feed
from sbpcheck.oracle.judge.reference import Reference
from sbpcheck.oracle.tensors.dtypes import Array, precision, same, widen
from sbpcheck.oracle.tensors.layout import PAVG, B, P
from sbpcheck.oracle.tensors.mesh import name_ranks
from sbpcheck.oracle.tensors.sharding import combine, unequal_replicas
from sbpcheck.oracle.tensors.tensor import Sharded

# Looking for a lost summand evaluates the case again for each rank.
_MOST_ELEMENTS, _MOST_RANKS = 2**14, 16
_NO_RIGHT_RESULT = (PropertyError, RefusalError, UndecidableError, UnjudgeableError)


def find_pattern(
    got: Sharded,
    want: Reference,
    feed: Feed,
    names: Sequence[str],
    want_for: Callable[[Feed], Reference],
) -> str | None:
    """`names` are those of the feed's tensors, and `want_for` is the right result of other data."""
    if unequal_replicas(got):
        return "replicas differ"
    value = combine(got, feed.rule)
    with np.errstate(all="ignore"):
        found = _misordered(value, want) or _scaled(value, want)
        return found or next(_lost_summands(value, want, feed, names, want_for), None)


def _fits(value: Array, want: Reference) -> bool:
    return not want.rejects(value, lambda whole: whole).any()


def _scaled(value: Array, want: Reference) -> str | None:
    got, right = (widen(each).astype(np.float64) for each in (value, want.value))
    telling = np.isfinite(right) & (np.abs(right) > 8 * want.error)
    if not telling.any() or want.type.kind == "bool":
        return None
    slack = 2.0 ** (2 - precision(value.dtype)) if want.type.kind == "float" else 0
    mesh = want.type.mesh
    for count in sorted({*mesh.shape, mesh.size} - {1}):
        for factor, word in ((count, "large"), (1 / count, "small")):
            room = factor * (want.error + slack * np.abs(right))
            if (np.abs(got - factor * right) <= room)[telling].all():
                return f"{count} times too {word}"
    return None


def _misordered(value: Array, want: Reference) -> str | None:
    if want.error.any() or value.dtype == bool:
        return None
    got, right = widen(value), widen(want.value.astype(value.dtype))
    if not same(np.sort(got, None), np.sort(right, None)):
        return None
    for dim in range(got.ndim):
        slices = (sorted(s.tobytes() for s in np.moveaxis(x, dim, 0)) for x in (got, right))
        if next(slices) == next(slices):
            return f"shards in the wrong order, along dimension {dim}"
    return "the right elements in the wrong places"


def _lost_summands(
    value: Array,
    want: Reference,
    feed: Feed,
    names: Sequence[str],
    want_for: Callable[[Feed], Reference],
) -> Iterator[str]:
    if sum(each.size for each in feed.values) > _MOST_ELEMENTS or want.type.mesh.size > _MOST_RANKS:
        return
    for position, (name, tensor) in enumerate(zip(names, feed.tensors, strict=True)):
        layout = tensor.type.known_layout
        summed = layout.parts(tensor.type.mesh, P, PAVG) > 1
        # A shard is a summand where the op adds over it, and then leaves no hole in the result.
        if tensor.type.kind != want.type.kind or not (summed or np.all(value != 0)):
            continue
        for ranks in tensor.type.mesh.groups(layout.axes(B)):
            zeros = {rank: np.zeros_like(tensor.shards[rank]) for rank in ranks}
            lessened = replace(tensor, shards={**tensor.shards, **zeros})
            values, tensors = list(feed.values), list(feed.tensors)
            values[position], tensors[position] = combine(lessened, feed.rule), lessened
            with suppress(*_NO_RIGHT_RESULT):
                other = want_for(replace(feed, values=values, tensors=tensors))
                if len(ranks) < tensor.type.mesh.size and _fits(value, other):
                    yield f"a summand missing: the part of {name} on {name_ranks(ranks)}"
