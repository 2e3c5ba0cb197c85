"""Which GPU each rank has, in Paddle's form, and what that costs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec import Struct

from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.plans.mapping.cluster import Cluster
from sbpcheck.oracle.plans.mapping.exact import least
from sbpcheck.oracle.plans.mapping.heuristic import cost, good
from sbpcheck.oracle.tensors.dtypes import Array
from sbpcheck.oracle.tensors.mesh import name_ranks


class Share(Struct, kw_only=True):
    """One machine's part of a mapping."""

    hostname: str = ""
    addr: str = ""
    port: str | int = ""
    ranks: dict[str, list[int]]  # each rank's local id, in a list of one


@dataclass(frozen=True)
class Found:
    assignment: list[int]  # for each rank, its place among the cluster's GPUs
    proven: bool  # that none costs less


def best_assignment(cluster: Cluster, weights: Array) -> Found:
    check_room(cluster, len(weights))
    slowness = 1 / cluster.bandwidth
    assignment, proven = least(weights, slowness, good(weights, slowness))
    in_order = np.arange(len(weights))
    if cost(weights, slowness, in_order) <= cost(weights, slowness, assignment):
        assignment = in_order
    return Found(assignment.tolist(), proven)


def check_room(cluster: Cluster, ranks: int) -> None:
    if len(cluster.gpus) < ranks:
        raise InputError(
            f"too few GPUs: the cluster has {len(cluster.gpus)}, and the program has {ranks} "
            "ranks; give a larger cluster, or another --program"
        )


def seconds(cluster: Cluster, weights: Array, assignment: Sequence[int]) -> float:
    """The sum over all pairs of ranks of their weight over their bandwidth."""
    return cost(weights, 1 / cluster.bandwidth, np.array(assignment)) / 1e9


def mapping_of(cluster: Cluster, assignment: Sequence[int]) -> dict[str, Share]:
    """By the number of each machine that has a rank."""
    shares: dict[str, Share] = {}
    for number, machine in enumerate(cluster.machines):
        own = (cluster.gpus[place] for place in assignment)
        if ranks := {str(rank): [gpu] for rank, (n, gpu) in enumerate(own) if n == number}:
            shares[str(number)] = Share(
                hostname=machine.hostname, addr=machine.addr, port=machine.port, ranks=ranks
            )
    return shares


def assignment_of(cluster: Cluster, mapping: Mapping[str, Share], ranks: int) -> list[int]:
    """Raises `InputError` unless each of the ranks has one GPU of its own."""
    places, assignment = {gpu: at for at, gpu in enumerate(cluster.gpus)}, dict[int, int]()
    for key, share in mapping.items():
        machine = _machine(cluster, key, share)
        for text, local_ids in share.ranks.items():
            rank = int(text) if text.strip().isdecimal() and len(text) < 10 else -1
            if not 0 <= rank < ranks:
                raise InputError(f"the program has no rank {text}; map the ranks 0 to {ranks - 1}")
            if rank in assignment or len(local_ids) != 1:
                raise InputError(f"rank {rank} has several GPUs or none; give it one")
            if (place := places.get((machine, local_ids[0]))) is None:
                raise InputError(
                    f"rank {rank} is on GPU {local_ids[0]} of "
                    f"{cluster.machines[machine].hostname}, which has no such GPU; use another"
                )
            for other in (other for other, taken in assignment.items() if taken == place):
                raise InputError(
                    f"ranks {other} and {rank} share {cluster.name(place)}; give each its own"
                )
            assignment[rank] = place
    if lacking := set(range(ranks)) - assignment.keys():
        raise InputError(f"it leaves out {name_ranks(lacking)}; give every rank a GPU")
    return [assignment[rank] for rank in range(ranks)]


def _machine(cluster: Cluster, key: str, share: Share) -> int:
    """Its hostname says which it is; or else its key, as a hostname or a number."""
    known = {str(n): n for n in range(len(cluster.machines)) if not share.hostname}
    known |= {machine.hostname: n for n, machine in enumerate(cluster.machines)}
    if (name := share.hostname or key) not in known:
        raise InputError(f"the cluster has no machine {name!r}; use one of its hostnames")
    return known[name]
