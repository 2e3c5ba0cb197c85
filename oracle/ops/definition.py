"""What it takes to define an op."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, TypeVar

from sbpcheck.oracle.dtypes import Array
from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.layout import Entry, Layout
from sbpcheck.oracle.mesh import Mesh
from sbpcheck.oracle.reference import Reference
from sbpcheck.oracle.splits import Region, regions
from sbpcheck.oracle.tensor import TensorType

Argument: TypeAlias = int | Layout | Mesh
# For one mesh axis: the operands' entries, and the entry of the result that they give for free.
SignatureTable: TypeAlias = Mapping[tuple[Entry, ...], Entry]


class Typed(Protocol):
    """A tensor of any engine: the oracle's references, or `sim`'s shards."""

    @property
    def type(self) -> TensorType: ...


T = TypeVar("T", bound=Typed)
# `apply(op_name, *operands, **arguments)`: how a gradient rule runs ops on its engine.
Apply: TypeAlias = Callable[..., T]


@dataclass(frozen=True)
class Parameter:
    """A `NAME=VALUE` of an op."""

    name: str
    parse: Callable[[str], Argument]
    example: str
    required: bool = True
    # From the operands' types, the value that means the same as leaving the argument out.
    default: Callable[..., Argument] | None = None


@dataclass(frozen=True)
class Site:
    """Where a local kernel runs: one rank, and the types of the operands and the result."""

    rank: int
    rule: str
    operands: tuple[TensorType, ...]
    result: TensorType

    def region(self, tensor: TensorType) -> Region:
        return regions(tensor, self.rule)[self.rank]


@dataclass(frozen=True)
class Indexes:
    """An operand's elements must be positions along a dimension of this length, on this mesh."""

    length: int
    mesh: Mesh


def _no_tags(*_operands: TensorType, **_arguments: Any) -> Iterable[str]:
    return ()


def _one(*_operands: TensorType, **_arguments: Any) -> int:
    return 1


@dataclass(frozen=True, kw_only=True)
class Primitive:
    """Enough to run an op. Each function takes the operands, then the arguments by name."""

    name: str
    # The result's type from the operands' types. Raises `InputError` for an illegal step.
    result: Callable[..., TensorType]
    # The right global value, from the result's type and the operands' references.
    reference: Callable[..., Reference]
    # The layout that the operands' types give with no communication, if there is one.
    signature: Callable[..., Layout | None]
    # Under a signature, one rank's shard of the result, from its site and its own shards.
    local: Callable[..., Array]


@dataclass(frozen=True, kw_only=True)
class Op(Primitive):
    """A primitive that case ids can name."""

    suite: str
    operands: tuple[str, ...]
    parameters: tuple[Parameter, ...]
    # From `apply`, the cotangent and the operands: each operand's gradient, None for an index.
    gradient: Callable[..., Sequence[Any]]
    # From what the result indexes (or None) and the operands' types: what each operand indexes.
    indexes: Callable[..., Sequence[Indexes | None]]
    # The most cotangent elements that the gradient adds into one; the data leaves room for it.
    gradient_terms: Callable[..., int] = _one
    tags: Callable[..., Iterable[str]] = _no_tags


def parse_integer(text: str) -> int:
    if not re.fullmatch(r"[+-]?[0-9]{1,20}", text.strip()):
        raise InputError(f"{text!r} is not a whole number; write it like 0 or 2")
    return int(text)


def axis_by_axis(table: SignatureTable, *operands: TensorType) -> Layout | None:
    """The signature of an op whose table holds on each mesh axis, whatever the others do."""
    rows = list(zip(*(operand.known_layout for operand in operands), strict=True))
    if not all(row in table for row in rows):
        return None
    layout = Layout(table[row] for row in rows)
    return None if layout.mixes_reductions() else layout
