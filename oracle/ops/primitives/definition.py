"""What it takes to define a primitive: one of the few operations that every op is written in."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from sbpcheck.oracle.judge.reference import Reference
from sbpcheck.oracle.ops.tracing import Operation
from sbpcheck.oracle.tensors.dtypes import Array
from sbpcheck.oracle.tensors.layout import B, Entry, Layout, Split, partials_of
from sbpcheck.oracle.tensors.splits import Region, region_shape, regions
from sbpcheck.oracle.tensors.tensor import Shape, TensorType

# For one mesh axis: the operands' entries, and the entry of the result that they give for free.
SignatureTable: TypeAlias = Mapping[tuple[Entry, ...], Entry]
# The order in which that many terms are added, as a permutation.
Order: TypeAlias = Callable[[int], Array]


@dataclass(frozen=True)
class RankContext:
    """Where a local kernel runs: one rank, and the types of the operands and the result."""

    rank: int
    rule: str
    operands: tuple[TensorType, ...]
    result: TensorType
    order: Order = np.arange

    def region(self, tensor: TensorType) -> Region:
        return regions(tensor, self.rule)[self.rank]

    @property
    def shape(self) -> Shape:
        """Of this rank's shard of the result."""
        return region_shape(self.region(self.result))


@dataclass(frozen=True, kw_only=True)
class Primitive(Operation):
    """Its name starts with `prims.`, so that no op has the same one. Only `cast` is both."""

    # The result's type from the operands' types.
    result: Callable[..., TensorType]
    # The right global value, from the result's type and the operands' references.
    reference: Callable[..., Reference]
    # The layout that the operands' types give with no communication under the split `rule=`.
    signature: Callable[..., Layout | None]
    # Under a signature, one rank's shard of the result, from its context and its own shards.
    local: Callable[..., Array]
    refuses: bool = False  # whether the local kernel may raise, and so on some ranks only
    # From the arguments, whether it or its slope is infinite where its last operand is zero.
    is_singular: Callable[..., bool] = lambda **_: False
    carries_errors: bool = False  # whether one element's rounding stays in all those after it
    chooses: bool = False  # whether its error is a choice that is left open, and no rounding
    # Which of its additions kernels may round to 16 bits: the last few, those in a block, or all.
    narrow_additions: Literal["last", "block", "all"] = "last"


def from_table(table: Callable[..., SignatureTable]) -> Callable[..., Layout | None]:
    """The signature of a table that holds on each mesh axis, whatever the others do."""

    def signature(*operands: TensorType, rule: str, **arguments: Any) -> Layout | None:
        free = table(*operands, **arguments)
        rows = list(zip(*(operand.known_layout for operand in operands), strict=True))
        if not all(row in free for row in rows):
            return None
        layout = Layout(free[row] for row in rows)
        return None if layout.mixes_reductions() else layout

    return signature


def splits(x: TensorType, but: Iterable[int] = ()) -> list[Split]:
    return [Split(dim) for dim in range(x.ndim) if dim not in but]


def non_partial_entries(x: TensorType, but: Iterable[int] = ()) -> list[Entry]:
    """B, and the splits of all but some dimensions."""
    return [B, *splits(x, but)]


def entries(x: TensorType, but: Iterable[int] = ()) -> list[Entry]:
    """Every entry that `x` can have, except for splits of some dimensions."""
    return [*non_partial_entries(x, but), *partials_of(x.dtype)]


def same_type(x: TensorType, *_operands: TensorType, **_arguments: Any) -> TensorType:
    """The type of a result with the dtype and shape of the first operand."""
    return x.resized(x.shape)
