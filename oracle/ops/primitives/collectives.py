"""The primitive behind the collectives. Row r of its tensor is the buffer of rank r."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from sbpcheck.oracle.judge.reference import Reference, summed
from sbpcheck.oracle.ops.primitives.definition import Primitive
from sbpcheck.oracle.ops.tracing import Tracer
from sbpcheck.oracle.tensors.dtypes import Array, widen
from sbpcheck.oracle.tensors.tensor import TensorType

Groups: TypeAlias = tuple[tuple[int, ...], ...]
# From the buffers of a group's members, stacked, their reduction.
Fold: TypeAlias = Callable[[Array], Array]


def _all_reduce(rows: Array, fold: Fold) -> None:
    rows[...] = fold(rows)


def _all_gather(rows: Array, fold: Fold) -> None:
    rows[...] = rows[np.diag_indices(len(rows))]


def _reduce_scatter(rows: Array, fold: Fold) -> None:
    rows[np.diag_indices(len(rows))] = fold(rows)


def _all_to_all(rows: Array, fold: Fold) -> None:
    rows[...] = rows.swapaxes(0, 1).copy()


def _broadcast(rows: Array, fold: Fold, root: int) -> None:
    rows[...] = rows[root]


def _reduce(rows: Array, fold: Fold, root: int) -> None:
    rows[root] = fold(rows)


def _send(rows: Array, fold: Fold, root: int, peer: int) -> None:
    rows[peer] = rows[root]


# What each does to the stacked buffers of one group.
_EFFECTS: dict[str, Callable[..., None]] = {
    "all_reduce": _all_reduce,
    "all_gather": _all_gather,
    "reduce_scatter": _reduce_scatter,
    "all_to_all": _all_to_all,
    "broadcast": _broadcast,
    "reduce": _reduce,
    "send": _send,
}
_FOLDS: dict[str, Fold] = {
    "sum": lambda rows: rows.sum(0, rows.dtype),
    "max": lambda rows: widen(rows).max(0),
    "min": lambda rows: widen(rows).min(0),
}


def _reference(
    result: TensorType, x: Reference, *, kind: str, groups: Groups, by: str = "", **members: Any
) -> Reference:
    def run(buffers: Array, fold: Fold = _FOLDS[by or "sum"]) -> Array:
        buffers = buffers.copy()
        for group in map(list, groups):
            _EFFECTS[kind](rows := buffers[group], fold, **members)
            buffers[group] = rows
        return buffers

    if by == "sum":
        return replace(
            summed(result, [x], run, max(map(len, groups))), partial=False, summand_size=None
        )
    if by:
        return Reference.settled(result, run(x.value), run(x.error, _FOLDS["max"]))
    return x.moved(result, run)


def _no_kernel(*_: Any, **__: Any) -> Array:
    raise AssertionError("a collective has no signature, and so no local kernel")


COLLECTIVE = Primitive(
    name="prims.collective",
    result=lambda x, **_: x,
    reference=_reference,
    signature=lambda *_, **__: None,
    local=_no_kernel,
    narrow_additions="all",
)


def collective(x: Tracer, *, kind: str, groups: Groups, by: str, **members: int) -> Tracer:
    return COLLECTIVE.bind(x, kind=kind, groups=groups, by=by, **members)
