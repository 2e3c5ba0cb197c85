"""Random primitives. `sim` draws from the stream that `key` names.

The oracle cannot know what a backend draws. It is told, as `drawn`, and checks its properties.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from sbpcheck.oracle.errors import PropertyError, RefusalError
from sbpcheck.oracle.judge.reference import Reference
from sbpcheck.oracle.ops.primitives.definition import (
    Primitive,
    RankContext,
    from_table,
    non_partial_entries,
    same_type,
)
from sbpcheck.oracle.ops.tracing import Apply, Tracer
from sbpcheck.oracle.tensors import pseudorandom
from sbpcheck.oracle.tensors.dtypes import (
    Array,
    bounds,
    dtype_name,
    float_info,
    whole_numbers,
    widen,
)
from sbpcheck.oracle.tensors.layout import B, Layout, Split
from sbpcheck.oracle.tensors.splits import regions
from sbpcheck.oracle.tensors.tensor import TensorType


def _check_range(out: TensorType, low: int, high: int) -> None:
    if low >= high:
        raise RefusalError(f"the range from {low} up to {high} is empty")
    most = (
        int(float(float_info(out.dtype).max)) if out.kind == "float" else int(bounds(out.dtype)[1])
    )
    least = -most if out.kind == "float" else int(bounds(out.dtype)[0])
    if low < least or high - 1 > most:
        raise RefusalError(
            f"the range from {low} up to {high} does not fit {dtype_name(out.dtype)}"
        )


def _randint_reference(
    result: TensorType, *, out: TensorType, low: int, high: int, drawn: Array | None, **_: Any
) -> Reference:
    _check_range(out, low, high)
    if drawn is None:  # To find out whether a later step must be refused, take the worst.
        return Reference(result, _at_most(np.full(out.shape, high - 1), out, low, high))
    value = widen(drawn)
    if out.kind == "float" and (bad := ~np.isfinite(value) | (value != np.floor(value))).any():
        raise PropertyError("range", f"{_first(value, bad)}, which is no whole number")
    numbers = whole_numbers(drawn)
    if (bad := np.asarray((numbers < low) | (numbers >= high), bool)).any():
        raise PropertyError("range", f"{_first(numbers, bad)}, want {low} to {high - 1}")
    return Reference(result, drawn)


def _first(value: Array, bad: Array) -> str:
    at = tuple(np.argwhere(bad)[0].tolist())
    return f"at {list(at)} it has {value[at]}"


def _at_most(numbers: Array, out: TensorType, low: int, high: int) -> Array:
    """In the dtype. A float that would round out of the range goes one step back in."""
    if out.kind != "float":
        return numbers.astype(out.dtype)
    rounded = numbers.astype(np.float64).astype(out.dtype)
    exact = whole_numbers(rounded)
    towards = np.where(exact >= high, -np.inf, np.where(exact < low, np.inf, widen(rounded)))
    return np.asarray(np.nextafter(rounded, towards.astype(out.dtype)))


def _randint_local(
    context: RankContext, *, out: TensorType, low: int, high: int, key: str, **_: Any
) -> Array:
    """Each element depends on the key and on its global position alone."""
    _check_range(out, low, high)
    position = np.zeros(context.shape, np.uint64)
    for dim, span in enumerate(context.region(context.result)):
        along = np.arange(span.start, span.stop, dtype=np.uint64).reshape(
            -1, *[1] * (out.ndim - dim - 1)
        )
        position = position + along * np.uint64(math.prod(out.shape[dim + 1 :]))
    # With 128 bits for each, no range of 64 has a bias that could be measured.
    upper, lower = (pseudorandom.at(f"{key}/{half}", position.ravel()) for half in "ul")
    numbers = _into_range(upper, lower, low, high)
    return _at_most(numbers, out, low, high).reshape(context.shape)


def _into_range(upper: Array, lower: Array, low: int, high: int) -> Array:
    """`low` plus the remainder of each 128-bit number, of which these are the halves."""
    if (count := high - low) > 2**32 or abs(low) > 2**32:
        return np.asarray((upper.astype(object) * 2**64 + lower.astype(object)) % count + low)
    # The same, many times quicker: no product of two remainders overflows 64 bits.
    modulus, carry = np.uint64(count), np.uint64(2**64 % count)
    return ((upper % modulus * carry + lower % modulus) % modulus).astype(np.int64) + low


RANDINT = Primitive(
    name="prims.randint",
    result=lambda *, out, **_: out,
    reference=_randint_reference,
    signature=lambda *, out, **_: out.layout,
    local=_randint_local,
    refuses=True,
)


def randint(
    apply: Apply[Any], *, out: TensorType, low: int, high: int, key: str, drawn: Array | None
) -> Tracer:
    return RANDINT.bind_on(apply, out=out, low=low, high=high, key=key, drawn=drawn)


def _class_blocks(weight: TensorType, rule: str) -> Iterator[range]:
    """The classes of each rank that splits them, in order."""
    for position in sorted({_block(weight, rank) for rank in weight.mesh.ranks}):
        rank = next(rank for rank in weight.mesh.ranks if _block(weight, rank) == position)
        yield regions(weight, rule)[rank][0]


def _block(weight: TensorType, rank: int) -> tuple[int, ...]:
    return tuple(weight.mesh.coordinates[rank][a] for a in weight.known_layout.axes(Split(0)))


def _check_room(weight: TensorType, labels: Array, samples: int, rule: str) -> None:
    blocks = list(_class_blocks(weight, rule))
    each = samples // len(blocks)
    for classes in blocks:
        name = f"the rank with classes {classes.start} up to {classes.stop}"
        if len(classes) < each:
            raise RefusalError(f"{name} cannot give {each} samples")
        if len(positive := _positive(labels, classes)) > each:
            raise RefusalError(f"{name} has {len(positive)} positive ones, but only {each} samples")


def _positive(labels: Array, classes: range) -> Array:
    return np.asarray(np.unique(labels[(classes.start <= labels) & (labels < classes.stop)]))


def _fill(labels: Array, classes: range, count: int, key: str) -> Array:
    positive = _positive(labels, classes)
    others = classes.start + pseudorandom.shuffled(f"{key}/{classes.start}", len(classes))
    return np.concatenate([positive, others[~np.isin(others, positive)]])[:count]


def _sample_reference(
    result: TensorType,
    weight: Reference,
    labels: Reference,
    *,
    samples: int,
    split_rule: str,
    drawn: Array | None,
    **_: Any,
) -> Reference:
    _check_room(weight.type, labels.value, samples, split_rule)
    blocks = list(_class_blocks(weight.type, split_rule))
    each = samples // len(blocks)
    if drawn is None:
        drawn = np.concatenate([_fill(labels.value, classes, each, "") for classes in blocks])
    if (bad := (drawn < 0) | (drawn >= weight.type.shape[0])).any():
        raise PropertyError("range", f"{_first(drawn, bad)}, which is no class")
    found, counts = np.unique(drawn, return_counts=True)
    if (counts > 1).any():
        raise PropertyError("distinct", f"it has class {found[counts > 1][0]} more than once")
    if (missing := np.setdiff1d(labels.value, drawn)).size:
        raise PropertyError("positives", f"it lacks class {missing[0]}, which is a label")
    for classes in blocks:
        if (own := len(_positive(drawn, classes))) != each:
            span = f"classes {classes.start} up to {classes.stop}"
            raise PropertyError("shares", f"it has {own} of {span}, want {each}")
    return Reference(result, drawn.astype(result.dtype))


def _sample_signature(weight: TensorType, labels: TensorType, **_: Any) -> Layout | None:
    if labels.layout != Layout.broadcast(labels.mesh):
        return None
    return Layout(entry if entry == Split(0) else B for entry in weight.known_layout)


def _sample_local(
    context: RankContext, _w: Array, labels: Array, *, samples: int, key: str, **_: Any
) -> Array:
    weight = context.operands[0]
    _check_room(weight, labels, samples, context.rule)
    return _fill(labels, context.region(weight)[0], context.shape[0], key).astype(labels.dtype)


# The sampled classes: each rank's distinct positive ones, and random others of its own.
SAMPLE_CLASSES = Primitive(
    name="prims.sample_classes",
    result=lambda _weight, labels, *, samples, **_: labels.resized((samples,)),
    reference=_sample_reference,
    signature=_sample_signature,
    local=_sample_local,
    refuses=True,
)


def sample_classes(
    weight: Tracer, labels: Tracer, *, samples: int, split_rule: str, key: str, drawn: Array | None
) -> Tracer:
    return SAMPLE_CLASSES.bind(
        weight, labels, samples=samples, split_rule=split_rule, key=key, drawn=drawn
    )


def _index_of(wanted: Array, among: Array) -> Array:
    order = np.argsort(among)
    return np.asarray(order[np.searchsorted(among, wanted, sorter=order)], wanted.dtype)


# For each element of the first operand, its position in the second.
INDEX_OF = Primitive(
    name="prims.index_of",
    result=same_type,
    reference=lambda result, x, among: Reference(result, _index_of(x.value, among.value)),
    signature=from_table(lambda x, _among: {(entry, B): entry for entry in non_partial_entries(x)}),
    local=lambda _context, x, among: _index_of(x, among),
)


def index_of(x: Tracer, among: Tracer) -> Tracer:
    return INDEX_OF.bind(x, among)
