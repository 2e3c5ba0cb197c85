"""What a case is fed."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from sbpcheck.oracle.judge.conventions import Conventions
from sbpcheck.oracle.tensors.dtypes import Array
from sbpcheck.oracle.tensors.tensor import Sharded

if TYPE_CHECKING:
    from sbpcheck.oracle.calls.baseline import Baseline


@dataclass(frozen=True, eq=False)
class Feed:
    """The global values and the shards of a case's inputs, for one backend's declarations."""

    values: list[Array]
    tensors: list[Sharded]
    rule: str
    conventions: Conventions = field(default_factory=Conventions)
    shared: Sequence[Array] = ()  # arrays with no layout, which every rank gets whole
    baseline: "Baseline | None" = None  # the right results, if the oracle has no formula

    def first(self, count: int) -> "Feed":
        """Just that many of its tensors, for a case's first steps."""
        return replace(self, values=self.values[:count], tensors=self.tensors[:count])
