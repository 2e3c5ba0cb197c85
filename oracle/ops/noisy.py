"""The oracle's engine with noise: each primitive's result is moved as far as rounding may move it.

Bounds add up the worst case of every rounding. This draws one case, so errors cancel as they do on
a device. Ranks are taken to accumulate 16-bit floats in f32, unless the adapter says otherwise.
"""

from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from sbpcheck.oracle.judge.conventions import Conventions
from sbpcheck.oracle.judge.noise import nudged, smallest_step
from sbpcheck.oracle.judge.reference import Reference, Terms
from sbpcheck.oracle.ops.primitives.definition import Primitive
from sbpcheck.oracle.ops.references import Bounds
from sbpcheck.oracle.tensors.dtypes import Array, precision

_F32_BITS = 24
_BLOCK = 32  # terms, which XLA adds one after another in the tensor's own dtype
# Some kernels round every partial sum of a scan. That is like moving each term this many times.
_CARRIED_ROUNDINGS = 8


class Noisy(Bounds):
    def __init__(self, draw: int, conventions: Conventions) -> None:
        """Draw 0 moves nothing, and so gives the right values."""
        self._draw, self._calls = draw, count()
        self._narrow = conventions.accumulation == "same"

    def rounded(self, x: Reference, by: Primitive | None = None) -> Reference:
        if x.terms is None or x.type.kind != "float":
            return x
        terms, value = x.terms, np.nan_to_num(np.abs(x.precise).astype(np.float64), posinf=0)
        # Terms of both signs cancel, so a rank's partial sum is about this large.
        size, adds = np.maximum(value, terms.size / np.sqrt(terms.count)), np.any(terms.count > 1)
        bits = precision(x.type.dtype)
        amount = size * 2.0**-bits + smallest_step(x.type.dtype)
        if by is not None and by.chooses:
            amount = terms.error
        elif adds:
            # The sums of ranks, or of a kernel's blocks, are added up in the tensor's own dtype.
            amount *= np.sqrt(np.maximum(np.log2(terms.count), max(x.type.mesh.size / 4, 1)))
            narrow = "all" if self._narrow else by.narrow_additions if by else "last"
            if narrow == "block":
                block = terms.size * np.sqrt(np.minimum(terms.count, _BLOCK) / terms.count)
                amount = np.maximum(amount, block * 2.0**-bits)
            running = terms.size + np.sqrt(terms.count) * value  # of one term after another
            amount = np.hypot(
                amount, running * 2.0 ** -(bits if narrow == "all" else max(bits, _F32_BITS))
            )
        elif bits >= _F32_BITS:  # Math libraries err by several roundings, but not in 16 bits.
            amount = np.maximum(amount, terms.error / 4)
        grain = np.zeros(size.shape) if adds else terms.grain
        x = replace(x, terms=Terms(size, grain, terms.error))
        return self.off_by(x, np.where(terms.error > 0, amount, 0))

    def off_by(self, x: Reference, amount: Array) -> Reference:
        terms, value = x.as_terms, x.precise
        is_open = (terms.error == np.inf) | ~np.isfinite(amount)
        if self._draw and amount.any():
            key = f"noise/{self._draw}/{next(self._calls)}"
            value = nudged(value, np.where(is_open, 0, amount), key)
        grain = np.where(amount > 0, 0, terms.grain)
        return replace(x, value=value, terms=Terms(terms.size, grain, np.where(is_open, np.inf, 0)))

    def _run_primitive(
        self, primitive: Primitive, *operands: Reference, **arguments: Any
    ) -> Reference:
        if primitive.is_singular(**arguments):
            operands = (*operands[:-1], _open_near_zero(operands[-1]))
        if primitive.carries_errors and (x := operands[0]).type.kind == "float":
            amount = x.as_terms.size * _CARRIED_ROUNDINGS * 2.0 ** -precision(x.type.dtype)
            operands = (self.off_by(x, amount), *operands[1:])
        return super()._run_primitive(primitive, *operands, **arguments)


def _open_near_zero(x: Reference) -> Reference:
    """Where its terms cancel down to their rounding, a backend may get zero, and few draws do."""
    if x.terms is None:
        return x
    lost = np.abs(x.precise) < x.terms.size * 2.0 ** (1 - precision(x.type.dtype))
    return replace(x, terms=replace(x.terms, error=np.where(lost, np.inf, x.terms.error)))
