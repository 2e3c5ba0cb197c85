"""How a case says which inputs it wants. `fixtures/` makes their elements, from each one's key."""

from dataclasses import dataclass
from typing import TypeAlias

from sbpcheck.oracle.ops.definition import Role
from sbpcheck.oracle.programs.needs import Budget
from sbpcheck.oracle.tensors.dtypes import DType
from sbpcheck.oracle.tensors.tensor import TensorType
from sbpcheck.oracle.training.description import Uniform


@dataclass(frozen=True)
class Operand:
    """Elements by the case's recipe, with which a faulty backend cannot be right by luck."""

    key: str
    type: TensorType
    role: Role | None
    budget: Budget | None


@dataclass(frozen=True)
class UniformFloats:
    key: str
    type: TensorType
    within: Uniform


@dataclass(frozen=True)
class Labels:
    """Whole numbers from 0 up to `below`. The first `ignored` rows are a loss's ignored target."""

    key: str
    type: TensorType
    below: int
    ignored: int = 0


@dataclass(frozen=True)
class TokenSequences:
    """Arrays that every rank gets whole. No token comes twice, so each tells where it was read."""

    key: str
    dtype: DType
    bits: int
    lengths: tuple[int, ...]


WantedInput: TypeAlias = Operand | UniformFloats | Labels | TokenSequences
