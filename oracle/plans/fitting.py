"""The casts that a primitive's operands need before it can run on each rank's shards."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from sbpcheck.oracle.ops.primitives.definition import Primitive, splits
from sbpcheck.oracle.tensors.layout import B, Entry, Layout, Split, Strided
from sbpcheck.oracle.tensors.tensor import TensorType

_Types = tuple[TensorType, ...]


def fitted(
    op: Primitive, types: _Types, rule: str, arguments: dict[str, Any]
) -> tuple[_Types, TensorType]:
    """The types to cast the operands to, and that of the result."""
    result = op.result(*types, **arguments)
    if not result.layout:
        types = tuple(map(_unstrided, types))
    layout = op.signature(*types, rule=rule, **arguments)
    if layout is None and result.layout:
        # Only a cast names its result's layout, and this one has to move data.
        return (result,), result
    if layout is None:
        types, layout = _cheapest_fit(op, types, rule, arguments)
    return types, replace(result, layout=layout)


def _unstrided(x: TensorType) -> TensorType:
    """No signature has a strided split, so that axis is gathered."""
    if not x.known_layout.is_strided():
        return x
    return x.laid_out(Layout(B if isinstance(e, Strided) else e for e in x.known_layout))


def _cheapest_fit(
    op: Primitive, types: _Types, rule: str, arguments: dict[str, Any]
) -> tuple[_Types, Layout]:
    """Operand types that meet a signature, chosen mesh axis by mesh axis. All B always does."""
    whole = Layout.broadcast(types[0].mesh)
    chosen = tuple(replace(x, layout=whole) for x in types)
    for axis in range(len(whole)):
        for row in sorted(_rows(types, axis), key=lambda row: _cost(types, axis, row)):
            candidate = tuple(
                replace(x, layout=x.known_layout.with_entry(axis, entry))
                for x, entry in zip(chosen, row, strict=True)
            )
            if op.signature(*candidate, rule=rule, **arguments) is not None:
                chosen = candidate
                break
    layout = op.signature(*chosen, rule=rule, **arguments)
    assert layout is not None
    return chosen, layout


def _rows(types: _Types, axis: int) -> Iterator[tuple[Entry, ...]]:
    """Each operand keeps its entry or goes to B. Beside a split, a B may also be cut up."""
    entries = [x.known_layout[axis] for x in types]
    if len(types) > 3:  # Too many to cross, and their signatures want them all alike.
        return iter([tuple(entries), (B,) * len(types)])
    cut = any(isinstance(entry, Split) for entry in entries)
    options = (
        [entry, B] if entry != B else [B, *(splits(x) if cut else ())]
        for x, entry in zip(types, entries, strict=True)
    )
    return product(*options)


def _cost(types: Sequence[TensorType], axis: int, row: Sequence[Entry]) -> tuple[int, int]:
    """Roughly the elements to move, and then the number of entries that change."""
    changed = [x for x, entry in zip(types, row, strict=True) if x.known_layout[axis] != entry]
    return sum(x.size for x in changed if x.known_layout[axis] != B), len(changed)
