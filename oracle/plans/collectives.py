"""The collectives of a cast or of a call, with the bytes that each rank sends in them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sbpcheck.oracle.plans.routes import Exchange, Reduction, route
from sbpcheck.oracle.tensors.dtypes import DType, dtype_name
from sbpcheck.oracle.tensors.layout import Split
from sbpcheck.oracle.tensors.splits import Region, overlap, piece, region_shape, regions
from sbpcheck.oracle.tensors.tensor import Shape, TensorType


@dataclass(frozen=True)
class Collective:
    """`kind` is an op of the suite `collective`, and `shape` that of a member's largest input."""

    kind: str
    ranks: tuple[int, ...]
    dtype: str
    shape: Shape
    root: int | None = None  # a rank: of a broadcast or a reduce, or the sender of a send
    peer: int | None = None  # the rank that a send goes to
    bytes_sent: dict[int, int] = field(default_factory=dict)  # by rank
    cause: str = ""


def of_cast(x: TensorType, target: TensorType, rule: str) -> Iterator[Collective]:
    for leg in route(x, target, rule):
        found = _reductions(leg, rule) if isinstance(leg, Reduction) else _exchanges(leg, rule)
        yield from (each for each in found if any(each.bytes_sent.values()))


def of_call(
    x: TensorType, *, kind: str, groups: Sequence[Sequence[int]], **members: Any
) -> Iterator[Collective]:
    """An op of the suite `collective`, on each rank's row of x."""
    row = x.shape[2:] if kind == "all_gather" else x.shape[1:]
    size = math.prod(row)
    for group in (group for group in groups if len(group) > 1):
        root, peer = (group[members[n]] if n in members else None for n in ("root", "peer"))
        others = len(group) - 1
        sent = {
            "all_reduce": _all_reduced(group, size),
            "all_gather": dict.fromkeys(group, size * others),
            "broadcast": {rank: size * others * (rank == root) for rank in group},
            "reduce": {rank: size * (rank != root) for rank in group},
            "send": {rank: size * (rank == root != peer) for rank in group},
        }.get(kind) or dict.fromkeys(group, size // len(group) * others)
        yield _collective(kind, x.dtype, row, sent, root, peer)


def _collective(
    kind: str,
    dtype: DType,
    shape: Shape,
    elements: Mapping[int, int],
    root: int | None = None,
    peer: int | None = None,
) -> Collective:
    sent = {rank: count * dtype.itemsize for rank, count in elements.items()}
    return Collective(kind, tuple(elements), dtype_name(dtype), shape, root, peer, sent)


def _all_reduced(group: Sequence[int], size: int) -> dict[int, int]:
    """Each member reduces one piece, and then sends that to all others."""
    own = (len(piece(range(size), len(group), at, "balanced")) for at in range(len(group)))
    return {rank: size + (len(group) - 2) * part for rank, part in zip(group, own, strict=True)}


def _size(region: Region) -> int:
    return math.prod(region_shape(region))


def _reductions(leg: Reduction, rule: str) -> Iterator[Collective]:
    before, after = regions(leg.source, rule), regions(leg.result, rule)
    for group in leg.source.mesh.groups([leg.axis]):
        size, shape = _size(before[group[0]]), region_shape(before[group[0]])
        if leg.scatters:
            sent = {rank: size - _size(after[rank]) for rank in group}
            yield _collective("reduce_scatter", leg.source.dtype, shape, sent)
        else:
            yield _collective("all_reduce", leg.source.dtype, shape, _all_reduced(group, size))


def _exchanges(leg: Exchange, rule: str) -> Iterator[Collective]:
    """Each set of ranks that talk to one another, as the collective that their messages make."""
    held, dtype = regions(leg.source, rule), leg.source.dtype
    if among_all := _among_all(leg, rule):
        yield from among_all
        return
    for messages in _conversations({(s, r): at for (s, r), at in leg.blocks.items() if s != r}):
        sent = dict.fromkeys(sorted({rank for pair in messages for rank in pair}), 0)
        for (sender, _), block in messages.items():
            sent[sender] += _size(block)
        senders, others = {sender for sender, _ in messages}, len(sent) - 1
        shape = region_shape(max((held[sender] for sender in senders), key=_size))
        to_all = len(messages) == len(senders) * others
        whole = all(block == held[sender] for (sender, _), block in messages.items())
        if to_all and len(senders) == len(sent):
            yield _collective("all_gather" if whole else "all_to_all", dtype, shape, sent)
        elif to_all and whole and len(senders) == 1 and others > 1:
            yield _collective("broadcast", dtype, shape, sent, min(senders))
        else:
            for (s, r), block in messages.items():
                yield _collective("send", dtype, region_shape(block), {s: _size(block), r: 0}, s, r)


def _among_all(leg: Exchange, rule: str) -> list[Collective] | None:
    """If every rank sends to all others along the axes that change. No pair is looked at."""
    source, mesh, target = leg.source.known_layout, leg.source.mesh, leg.result.known_layout
    axes = [at for at, (old, new) in enumerate(zip(source, target, strict=False)) if old != new]
    only_splits = all(
        isinstance(source[at], Split) and at not in target.partial_axes() for at in axes
    )
    if mesh != leg.result.mesh or not only_splits or len(mesh.groups(axes)[0]) == 1:
        return None
    held, wanted, found = regions(leg.source, rule), regions(leg.result, rule), []
    for group in mesh.groups(axes):
        sides = [held[rank] for rank in group], [wanted[rank] for rank in group]
        box = _hull(sides[0])
        tiled = box == _hull(sides[1]) and _size(box) == sum(map(_size, sides[0]))
        if not (tiled and _all_overlap(*sides)):
            return None
        copies = sum(map(_size, sides[1])) // _size(box)
        kept = {rank: _size(overlap(held[rank], wanted[rank]) or ()) for rank in group}
        sent = {rank: copies * _size(held[rank]) - kept[rank] for rank in sorted(group)}
        kind = "all_gather" if copies == len(group) else "all_to_all"
        shape = region_shape(max((held[rank] for rank in sent), key=_size))
        found.append(_collective(kind, leg.source.dtype, shape, sent))
    return found


def _hull(held: Sequence[Region]) -> Region:
    dims = zip(*held, strict=True)
    return tuple(range(min(x.start for x in spans), max(x.stop for x in spans)) for spans in dims)


def _all_overlap(these: Sequence[Region], those: Sequence[Region]) -> bool:
    """Whether each of these has an element in common with each of those."""
    return all(
        all(a)
        and all(b)
        and max(x.start for x in a) < min(x.stop for x in b)
        and max(x.start for x in b) < min(x.stop for x in a)
        for a, b in zip(zip(*these, strict=True), zip(*those, strict=True), strict=True)
    )


def _conversations(
    messages: Mapping[tuple[int, int], Region],
) -> Iterator[dict[tuple[int, int], Region]]:
    circles: dict[int, set[int]] = {}
    for sender, receiver in messages:
        if receiver not in circles.setdefault(sender, {sender}):
            joint = circles[sender] | circles.get(receiver, {receiver})
            circles |= dict.fromkeys(joint, joint)
    found: dict[int, dict[tuple[int, int], Region]] = {}
    for pair, block in messages.items():
        found.setdefault(min(circles[pair[0]]), {})[pair] = block
    return iter(found.values())
