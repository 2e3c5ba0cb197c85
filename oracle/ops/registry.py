"""Every op and every primitive, by name."""

from collections.abc import Callable
from typing import Any

from sbpcheck.oracle.discovery import instances_in
from sbpcheck.oracle.ops import primitives, records
from sbpcheck.oracle.ops.definition import Op
from sbpcheck.oracle.ops.primitives.definition import Primitive
from sbpcheck.oracle.ops.tracing import Apply, T, trace

OPS = {op.name: op for op in instances_in(records, Op)}
# A primitive that only one op needs stands beside that op's record.
PRIMITIVES = {
    primitive.name: primitive
    for package in (primitives, records)
    for primitive in instances_in(package, Primitive)
}


def interpret(
    apply: Apply[T], run_primitive: Callable[..., T], name: str, *operands: T, **arguments: Any
) -> Any:
    """One step of the engine `apply`: run a primitive, or run an op's definition on the engine."""
    if primitive := PRIMITIVES.get(name):
        return run_primitive(primitive, *operands, **arguments)
    return trace(OPS[name].define, apply, *operands, **arguments)


def engine(run_primitive: Callable[..., T]) -> Apply[T]:
    """The engine that needs nothing but a way to run a primitive."""

    def apply(name: str, *operands: T, **arguments: Any) -> Any:
        return interpret(apply, run_primitive, name, *operands, **arguments)

    return apply
