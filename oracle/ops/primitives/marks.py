"""Marks change no value. Each tells the bounds what every sound way to compute an op does."""

from dataclasses import replace
from typing import Literal

import numpy as np

from sbpcheck.oracle.judge.reference import Reference, rank_additions
from sbpcheck.oracle.ops.primitives.definition import Primitive, same_type
from sbpcheck.oracle.ops.tracing import Tracer
from sbpcheck.oracle.tensors.tensor import TensorType

_Mark = Literal["inexact", "reduced", "settled", "maybe_partial"]


def _mark_reference(result: TensorType, x: Reference, *, known: _Mark) -> Reference:
    if known == "inexact":
        return replace(x, type=result, terms=replace(x.as_terms, grain=np.zeros(result.shape)))
    if known == "maybe_partial":
        return replace(x, type=result, partial=result.mesh.size > 1)
    if known == "settled":
        return Reference.settled(result, x.value, x.error)
    # Summands that nothing has rounded yet may still round when they are added up.
    unreduced = x.partial and x.terms is not None and x.type.mesh.size > 1 and not x.error.any()
    whole = replace(x, type=result, partial=False)
    return whole.rounded(whole.as_terms, rank_additions(x)) if unreduced else whole


MARK = Primitive(
    name="prims.mark",
    result=same_type,
    reference=_mark_reference,
    signature=lambda x, **_: x.layout,
    local=lambda _context, x, **_: x,
    gradient=lambda g, _y, _x, *, known: [g if known == "inexact" else inexact(g)],
)


def inexact(x: Tracer) -> Tracer:
    """Allow for rounding from here on, even where this formula has none: a backend's may."""
    return MARK.bind(x, known="inexact")


def reduced(x: Tracer) -> Tracer:
    """Its summands are added up before it is used."""
    return MARK.bind(x, known="reduced")


def settled(x: Tracer) -> Tracer:
    """No backend can work on its summands, so bounds start from its value and not its terms."""
    return MARK.bind(x, known="settled")


def maybe_partial(x: Tracer) -> Tracer:
    """It may be held as summands, and its bound has already allowed for adding them."""
    return MARK.bind(x, known="maybe_partial")


ROUNDED = replace(
    MARK,
    name="prims.rounded",
    reference=lambda result, x, *, times: replace(x, type=result).rounded(
        replace(x.as_terms, grain=np.zeros(result.shape)), times
    ),
    gradient=lambda g, _y, _x, *, times: [rounded(g, times)],
)


def rounded(x: Tracer, times: int) -> Tracer:
    """A fused kernel may round it, and its gradient, that many times more than the formula does."""
    return ROUNDED.bind(x, times=times)


def _divisor_reference(result: TensorType, x: Reference, *, any_zero: bool) -> Reference:
    unsure = (x.value == 0) & (any_zero or x.terms is not None)
    return Reference.settled(result, x.value, x.error + unsure * np.finfo(np.float64).tiny)


DIVISOR = replace(
    MARK,
    name="prims.divisor",
    reference=_divisor_reference,
    gradient=lambda g, _y, _x, **_: [inexact(g)],
)


def divisor(x: Tracer, any_zero: bool = False) -> Tracer:
    """It is settled. A zero that arithmetic made may have either sign, so its quotient is open.

    With `any_zero`, so is that of every other zero.
    """
    return DIVISOR.bind(x, any_zero=any_zero)
