"""The table of ops. Each is defined once: type, value, gradient, signatures and local kernel."""

from sbpcheck.oracle.ops.cast import CAST
from sbpcheck.oracle.ops.definition import Op, Primitive
from sbpcheck.oracle.ops.gather import GATHER, GATHER_GRAD

OPS: dict[str, Op] = {op.name: op for op in (CAST, GATHER)}
# Gradient rules may also use primitives that no id can name.
PRIMITIVES: dict[str, Primitive] = {**OPS, GATHER_GRAD.name: GATHER_GRAD}
