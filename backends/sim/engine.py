"""Running a primitive on shards: cast the operands until a signature fits, then compute locally."""

from contextlib import nullcontext
from typing import Any

import numpy as np

from sbpcheck.backends.sim import collectives
from sbpcheck.backends.sim.casts import redistribute
from sbpcheck.backends.sim.network import Network
from sbpcheck.oracle.ops.primitives.casts import CAST
from sbpcheck.oracle.ops.primitives.collectives import COLLECTIVE
from sbpcheck.oracle.ops.primitives.definition import Primitive, RankContext
from sbpcheck.oracle.plans.fitting import fitted
from sbpcheck.oracle.tensors.tensor import Sharded


def run(
    rule: str, network: Network, op: Primitive, *operands: Sharded, **arguments: Any
) -> Sharded:
    with np.errstate(all="ignore"):  # inf - inf is NaN, as on any device
        if op is COLLECTIVE:
            return collectives.run(network, *operands, **arguments)
        types, result = fitted(op, tuple(operand.type for operand in operands), rule, arguments)
        ready = [redistribute(x, to, rule, network) for x, to in zip(operands, types, strict=True)]
        if op is CAST and ready[0] is not operands[0]:
            return ready[0]
        with network.agreeing() if op.refuses else nullcontext():
            shards = {
                rank: np.asarray(
                    op.local(
                        RankContext(rank, rule, types, result, network.order),
                        *(x.shards[rank] for x in ready),
                        **arguments,
                    )
                )
                for rank in network.served(result.mesh.ranks)
            }
    return Sharded(result, shards)
