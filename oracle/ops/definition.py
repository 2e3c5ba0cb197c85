"""What it takes to define an op."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from sbpcheck.oracle.ops.arguments import Parameter
from sbpcheck.oracle.ops.tracing import Operation
from sbpcheck.oracle.tensors.mesh import Mesh
from sbpcheck.oracle.tensors.tensor import Shape, TensorType


@dataclass(frozen=True)
class Indexes:
    """An operand's elements must be positions along a dimension of this length, on this mesh."""

    length: int
    mesh: Mesh
    ignore: int | None = None  # for a loss's targets, the value that stands for none
    favourite: int | None = None  # a position that the op treats apart


@dataclass(frozen=True)
class Rare:
    """Only `count` elements should be true, or false, or every result would be the same."""

    value: bool
    count: int


# What an op asks of an operand's elements.
Role: TypeAlias = Indexes | Rare | Literal["logits", "positive", "small"]
# What an op does with its operands' elements. `rounds` is arithmetic that no data keeps exact.
Work: TypeAlias = Literal["moves", "compares", "adds", "multiplies", "rounds"]


@dataclass(frozen=True)
class Headroom:
    """How much an op adds or multiplies. Inputs get few enough bits to keep that exact.

    The data of released ids depends on it.
    """

    work: Work
    terms: int = 1  # the most elements that the op adds into one
    gradient_terms: int = 1  # and its gradient


def only(work: Work) -> Callable[..., Headroom]:
    """The headroom of an op that adds no elements together, or that rounds anyway."""
    return lambda *_operands, **_arguments: Headroom(work)


def _nothing(*_operands: TensorType, **_arguments: Any) -> Sequence[Any]:
    return ()


@dataclass(frozen=True)
class OpDoc:
    """An op's section of the manual."""

    meaning: str
    gradient: str
    bound: str
    example: str  # an id on mesh 2, whose shapes the signature table is for


@dataclass(frozen=True, kw_only=True)
class Op(Operation):
    """What a case id can name. Without a `gradient`, it has that of its definition."""

    suite: str
    doc: OpDoc
    operands: tuple[str, ...]
    counts: tuple[int, ...] = ()  # how many operands it may be given, if not just all
    parameters: tuple[Parameter, ...] = ()
    # From tracers, the result in terms of primitives and other ops; a tuple if there are several.
    # Its type, bound and signatures follow from this. Raises `InputError` for an illegal step.
    define: Callable[..., Any]
    constants: tuple[int, ...] = ()  # the float operands that get no gradient
    # These take the operands' types and the arguments. For exp and its like, `only("rounds")`.
    headroom: Callable[..., Headroom]
    roles: Callable[..., Sequence[Role | None]] = _nothing  # for each operand
    tags: Callable[..., Iterable[str]] = _nothing
    # From a backend's conventions and its split rule, further arguments for `define`.
    conventions: Callable[..., dict[str, Any]] | None = None
    # From the arguments, the ranks that cannot finish it if it is refused. By default, the mesh's.
    involves: Callable[..., Iterable[int]] = _nothing
    # The shapes of intermediate tensors that can be far larger than its operands and its result.
    scratch: Callable[..., Sequence[Shape]] = _nothing
    lays_out: bool = False  # whether the id names the result's layout
    aliases: bool = False  # whether the result may share memory with the first operand
    # Which result is random. `define` then also takes the primitives' `key=` or `drawn=`.
    drawn: int | None = None
    # For a random op with no operands: from `Draws`, the names and faults of its properties.
    judge_draws: Callable[..., Iterable[tuple[str, str]]] | None = None

    @property
    def operand_counts(self) -> tuple[int, ...]:
        return self.counts or (len(self.operands),)
