"""The oracle's engine: it applies ops to right values, and works out their bounds."""

from dataclasses import replace
from typing import Any

from sbpcheck.oracle.errors import UndecidableError
from sbpcheck.oracle.judge.reference import Reference
from sbpcheck.oracle.ops.primitives.casts import CAST
from sbpcheck.oracle.ops.primitives.definition import Primitive
from sbpcheck.oracle.ops.primitives.shapes import RESHAPE
from sbpcheck.oracle.ops.registry import OPS, interpret
from sbpcheck.oracle.ops.tracing import as_results


def reference_of(name: str, *operands: Reference, **arguments: Any) -> Any:
    made = interpret(reference_of, _of_primitive, name, *operands, **arguments)
    if name not in OPS or OPS[name].lays_out:
        return made
    free = tuple(replace(x, type=replace(x.type, layout=None)) for x in as_results(made))
    return free if isinstance(made, tuple) else free[0]


def _of_primitive(primitive: Primitive, *operands: Reference, **arguments: Any) -> Reference:
    only_moves = primitive is CAST or primitive is RESHAPE
    if not only_moves and any(x.terms and x.type.kind != "float" for x in operands):
        raise UndecidableError("an integer or a bool is decided by floats too close to call")
    result = primitive.result(*(x.type for x in operands), **arguments)
    return primitive.reference(result, *operands, **arguments)
