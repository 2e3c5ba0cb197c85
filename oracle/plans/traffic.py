"""The least that ranks must send to one another."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice, pairwise, product
from typing import Any

from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.ops.inference import signature
from sbpcheck.oracle.ops.primitives.definition import entries
from sbpcheck.oracle.tensors.layout import B, Entry, Layout, Partial, Split
from sbpcheck.oracle.tensors.splits import Region, overlap, regions
from sbpcheck.oracle.tensors.tensor import TensorType

# For each summand of a block, the ranks that hold it. What is not partial has one summand.
_Holders = tuple[frozenset[int], ...]
_MOST_SUMMANDS = 8
_MOST_FITS = 5000


def least_bytes(source: TensorType, target: TensorType, rule: str) -> int:
    """For a cast, over all ranks. Raises `InputError` if too many summands could be regrouped."""
    if source == target:
        return 0
    if not (source.known_layout.partial_axes() or target.known_layout.partial_axes()):
        return _lacking(source, target, rule) * source.dtype.itemsize
    kinds = [{e.adds or e.reduction for e in _partials(x)} for x in (source, target)]
    elements = 0
    for block in _blocks(source, target, rule):
        held, wanted = (_holders(x, block, rule) for x in (source, target))
        sends = _regrouped(held, wanted) if kinds[0] == kinds[1] else _whole(held, wanted)
        elements += sends * math.prod(map(len, block))
    return elements * source.dtype.itemsize


def one_collective(source: TensorType, target: TensorType) -> tuple[str, int] | None:
    """The name and the mesh axis of the collective that is all of a cast, if there is one."""
    mesh, old, new = source.mesh, source.known_layout, target.known_layout
    if mesh != target.mesh or old.is_strided() or new.is_strided():
        return None
    axes = [axis for axis, length in enumerate(mesh.shape) if length > 1]
    changed = [axis for axis in axes if old[axis] != new[axis]]
    if len(changed) != 1:
        return None
    (axis,) = changed
    before, after = old[axis], new[axis]
    # If an inner axis cuts the same dimension again, the pieces lie in other groups.
    inner = [old[later] for later in axes if later > axis and isinstance(old[later], Split)]
    if before == B or isinstance(after, Partial) or before in inner or after in inner:
        return None
    if isinstance(before, Partial):
        return "all_reduce" if after == B else "reduce_scatter", axis
    return "all_gather" if after == B else "all_to_all", axis


def _lacking(source: TensorType, target: TensorType, rule: str) -> int:
    """How many elements the ranks want and do not hold."""
    held, elements = regions(source, rule), 0
    for rank, region in regions(target, rule).items():
        kept = overlap(held[rank], region) if rank in held else None
        elements += math.prod(map(len, region)) - (0 if kept is None else math.prod(map(len, kept)))
    return elements


def _partials(x: TensorType) -> Iterator[Partial]:
    return (entry for entry in x.known_layout if isinstance(entry, Partial))


def _blocks(source: TensorType, target: TensorType, rule: str) -> Iterator[Region]:
    """The pieces that no edge of a shard cuts."""
    held = [region for x in (source, target) for region in regions(x, rule).values()]
    edges = (
        sorted({end for region in held for end in (region[dim].start, region[dim].stop)})
        for dim in range(source.ndim)
    )
    return product(*([range(*ends) for ends in pairwise(each)] for each in edges))


def _holders(x: TensorType, block: Region, rule: str) -> _Holders:
    axes, found = x.known_layout.partial_axes(), defaultdict(list)
    for rank, region in regions(x, rule).items():
        if all(span.start in own for span, own in zip(block, region, strict=True)):
            found[tuple(x.mesh.coordinates[rank][axis] for axis in axes)].append(rank)
    return tuple(map(frozenset, found.values()))


def _sends(held: Sequence[frozenset[int]], wanting: frozenset[int]) -> int:
    """To give ranks the reduction of summands: collect it in one place, and then pass it on."""
    if len(held) <= 1:
        return len(wanting - held[0]) if held else 0
    return len(held) - 1 + len(wanting) - any(wanting & ranks for ranks in held)


def _whole(held: _Holders, wanted: _Holders) -> int:
    """One new summand gets the value, and the others stay neutral."""
    return min(_sends(held, wanting) for wanting in wanted)


@lru_cache(maxsize=4096)
def _regrouped(held: _Holders, wanted: _Holders) -> int:
    """Each old summand goes into one of the new ones, in the cheapest way."""
    if all(any(wanting <= ranks for wanting in wanted) for ranks in held) and all(
        sum(wanting <= ranks for ranks in held) <= 1 for wanting in wanted
    ):
        return 0
    if len(wanted) == 1:
        return _whole(held, wanted)
    if len(held) > _MOST_SUMMANDS:
        raise InputError(f"it regroups {len(held)} summands; use at most {_MOST_SUMMANDS}")
    best = {0: 0}  # by the set of old summands that are placed, as bits
    for wanting in wanted:
        for placed, cost in list(best.items()):
            for more in (bits for bits in range(1, 2 ** len(held)) if not bits & placed):
                total = cost + _sends([r for n, r in enumerate(held) if more >> n & 1], wanting)
                best[placed | more] = min(best.get(placed | more, total), total)
    return best[2 ** len(held) - 1]


def cheapest_fit(
    op: str, operands: Sequence[TensorType], rule: str, **arguments: Any
) -> tuple[list[TensorType], Layout, int] | None:
    """The operand types that meet a signature for the least bytes; its result; and those bytes.

    None if the op has no signature, or the operands have too many layouts to try.
    """
    if (free := signature(op, *operands, rule=rule, **arguments)) is not None:
        return list(operands), free, 0
    if math.prod(len(each) for x in operands for each in _choices(x)) > 100 * _MOST_FITS:
        return None
    options = [_priced(x, rule) for x in operands]
    for fit in islice(sorted(product(*options), key=_price), _MOST_FITS):
        types = [x for _, x in fit]
        if (layout := signature(op, *types, rule=rule, **arguments)) is not None:
            return types, layout, _price(fit)
    return None


def _price(fit: Sequence[tuple[int, TensorType]]) -> int:
    return sum(cost for cost, _ in fit)


def _choices(x: TensorType) -> list[list[Entry]]:
    """For each mesh axis, every entry but a new partial, which would only put the traffic off."""
    return [
        [e for e in entries(x) if not isinstance(e, Partial) or e == own] for own in x.known_layout
    ]


def _priced(x: TensorType, rule: str) -> list[tuple[int, TensorType]]:
    priced = []
    for layout in map(Layout, product(*_choices(x))):
        try:
            priced.append((least_bytes(x, target := x.laid_out(layout), rule), target))
        except InputError:  # The rule refuses that split.
            continue
    return sorted(priced, key=lambda option: (option[0], option[1] != x))
