"""The oracle's engine: it applies ops to right values, and works out their bounds."""

from dataclasses import replace
from typing import Any

import numpy as np

from sbpcheck.oracle.errors import UndecidableError
from sbpcheck.oracle.judge.reference import Reference, Terms
from sbpcheck.oracle.ops.primitives.casts import CAST
from sbpcheck.oracle.ops.primitives.definition import Primitive
from sbpcheck.oracle.ops.primitives.shapes import RESHAPE
from sbpcheck.oracle.ops.registry import OPS, interpret
from sbpcheck.oracle.ops.tracing import as_results
from sbpcheck.oracle.tensors.dtypes import Array


class Bounds:
    def apply(self, name: str, *operands: Reference, **arguments: Any) -> Any:
        made = interpret(self.apply, self._run_primitive, name, *operands, **arguments)
        if name not in OPS or OPS[name].lays_out:
            return made
        free = tuple(replace(x, type=replace(x.type, layout=None)) for x in as_results(made))
        return free if isinstance(made, tuple) else free[0]

    def rounded(self, x: Reference, by: Primitive | None = None) -> Reference:
        """A value that has just been made. Its bound allows for the rounding already."""
        return x

    def off_by(self, x: Reference, amount: Array) -> Reference:
        """A value that may also be off by up to that much."""
        terms = x.as_terms
        return replace(x, terms=Terms(terms.size, np.zeros(x.type.shape), terms.error + amount))

    def _run_primitive(
        self, primitive: Primitive, *operands: Reference, **arguments: Any
    ) -> Reference:
        only_moves = primitive is CAST or primitive is RESHAPE
        if not only_moves and any(x.terms and x.type.kind != "float" for x in operands):
            raise UndecidableError("an integer or a bool is decided by floats too close to call")
        result = primitive.result(*(x.type for x in operands), **arguments)
        return self.rounded(primitive.reference(result, *operands, **arguments), primitive)


BOUNDS = Bounds()
