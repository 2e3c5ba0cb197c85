"""Input data for cases so large that making it would take longer than timing them."""

from dataclasses import replace

import numpy as np

from sbpcheck.fixtures.elements import floats
from sbpcheck.fixtures.feeds import make_feed
from sbpcheck.fixtures.positions import indices
from sbpcheck.oracle.cases.case import Case
from sbpcheck.oracle.cases.inputs import Operand
from sbpcheck.oracle.cases.recipes import DEFAULT_RECIPE
from sbpcheck.oracle.judge.conventions import Conventions
from sbpcheck.oracle.judge.feed import Feed
from sbpcheck.oracle.ops.definition import Indexes
from sbpcheck.oracle.programs.needs import Budget
from sbpcheck.oracle.tensors.dtypes import Array
from sbpcheck.oracle.tensors.sharding import distribute
from sbpcheck.oracle.tensors.splits import regions, window
from sbpcheck.oracle.tensors.summands import make_summands
from sbpcheck.oracle.tensors.tensor import Sharded, TensorType

# A prime, so that no two shards or rows of a sweep's tensor start at the same place in it.
PERIOD = 65537


def feed_for(case: Case, rule: str, conventions: Conventions) -> Feed:
    """The id's own data; but plain floats past `PERIOD` elements repeat, summands and all."""
    return replace(_periodic(case, rule) or make_feed(case, rule), conventions=conventions)


def _periodic(case: Case, rule: str) -> Feed | None:
    if case.data != DEFAULT_RECIPE or all(x.size <= PERIOD for x in case.fed_types):
        return None
    made, recipe = [], case.recipe()
    for wanted in case.wanted_inputs():
        if not isinstance(wanted, Operand):
            return None
        key, tensor, role, budget = wanted.key, wanted.type, wanted.role, wanted.budget
        if isinstance(role, Indexes) and tensor.kind == "int":
            value = indices(key, tensor, recipe, role)
            made.append((value, distribute(value, tensor, rule, key)))
        elif budget and tensor.kind == "float" and role in (None, "logits"):
            period = floats(key, PERIOD, tensor.dtype, recipe, budget)
            made.append(_repeated(period, tensor, budget, rule, key))
        else:
            return None
    return Feed([value for value, _ in made], [shards for _, shards in made], rule)


def _repeated(
    period: Array, tensor: TensorType, budget: Budget, rule: str, key: str
) -> tuple[Array, Sharded]:
    value = np.resize(period, tensor.shape)
    summands = make_summands(period, tensor.mesh, tensor.known_layout, key, budget.bits)
    shards = {
        rank: window(
            value if summands[rank] is period else np.resize(summands[rank], value.shape), at
        )
        for rank, at in regions(tensor, rule).items()
    }
    return value, Sharded(tensor, shards)
