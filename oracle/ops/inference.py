"""What follows from an op's definition without any data: its types and its signatures."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.ops import OPS
from sbpcheck.oracle.ops.arguments import Argument
from sbpcheck.oracle.ops.primitives import PRIMITIVES
from sbpcheck.oracle.tensors.layout import Layout
from sbpcheck.oracle.tensors.tensor import TensorType


@dataclass(frozen=True)
class _Bare:
    type: TensorType


class _CommunicatesError(Exception):
    pass


def as_results(made: Any) -> Sequence[Any]:
    """An op's one result, or its several."""
    return made if isinstance(made, tuple) else (made,)


@lru_cache(maxsize=4096)
def result_types(
    name: str, operands: tuple[TensorType, ...], arguments: tuple[tuple[str, Argument], ...]
) -> tuple[TensorType, ...]:
    """Raises `InputError` for an illegal step."""

    def apply(name: str, *operands: _Bare, **arguments: Any) -> Any:
        if name in PRIMITIVES:
            return _Bare(PRIMITIVES[name].result(*(x.type for x in operands), **arguments))
        return OPS[name].define(apply, *operands, **arguments)

    for other in operands[1:]:
        if other.mesh != operands[0].mesh:
            raise InputError(
                f"its operands are on the meshes {operands[0].mesh} and {other.mesh}; "
                "cast one of them first"
            )
    results = [x.type for x in as_results(apply(name, *map(_Bare, operands), **dict(arguments)))]
    return tuple(x if OPS[name].lays_out else replace(x, layout=None) for x in results)


def signature(name: str, *operands: TensorType, rule: str, **arguments: Any) -> Layout | None:
    """The layout of an op's last result, if these layouts give it with no communication."""

    def apply(name: str, *operands: _Bare, **arguments: Any) -> Any:
        if name not in PRIMITIVES:
            return OPS[name].define(apply, *operands, **arguments)
        primitive, types = PRIMITIVES[name], [x.type for x in operands]
        if (layout := primitive.signature(*types, rule=rule, **arguments)) is None:
            raise _CommunicatesError
        return _Bare(replace(primitive.result(*types, **arguments), layout=layout))

    try:
        last: _Bare = as_results(apply(name, *map(_Bare, operands), **arguments))[-1]
    except _CommunicatesError:
        return None
    return last.type.layout
