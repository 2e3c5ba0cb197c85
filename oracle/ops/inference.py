"""What follows from an op's definition without any data: its types and its signatures."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.ops.arguments import Argument
from sbpcheck.oracle.ops.primitives.definition import Primitive
from sbpcheck.oracle.ops.registry import OPS, engine
from sbpcheck.oracle.ops.tracing import as_results
from sbpcheck.oracle.tensors.layout import Layout
from sbpcheck.oracle.tensors.tensor import TensorType


@dataclass(frozen=True)
class _Bare:
    type: TensorType


class _CommunicatesError(Exception):
    pass


@engine
def _infer(primitive: Primitive, *operands: _Bare, **arguments: Any) -> _Bare:
    return _Bare(primitive.result(*(x.type for x in operands), **arguments))


@lru_cache(maxsize=4096)
def result_types(
    name: str, operands: tuple[TensorType, ...], arguments: tuple[tuple[str, Argument], ...]
) -> tuple[TensorType, ...]:
    """Raises `InputError` for an illegal step."""

    for other in operands[1:]:
        if other.mesh != operands[0].mesh:
            raise InputError(
                f"its operands are on the meshes {operands[0].mesh} and {other.mesh}; "
                "cast one of them first"
            )
    results = [x.type for x in as_results(_infer(name, *map(_Bare, operands), **dict(arguments)))]
    return tuple(x if OPS[name].lays_out else replace(x, layout=None) for x in results)


def signature(name: str, *operands: TensorType, rule: str, **arguments: Any) -> Layout | None:
    """The layout of an op's last result, if these layouts give it with no communication."""

    @engine
    def apply(primitive: Primitive, *operands: _Bare, **arguments: Any) -> _Bare:
        types = [x.type for x in operands]
        if (layout := primitive.signature(*types, rule=rule, **arguments)) is None:
            raise _CommunicatesError
        return _Bare(replace(primitive.result(*types, **arguments), layout=layout))

    try:
        last: _Bare = as_results(apply(name, *map(_Bare, operands), **arguments))[-1]
    except _CommunicatesError:
        return None
    return last.type.layout
