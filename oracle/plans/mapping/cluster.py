"""A cluster's GPUs, and the bandwidth between each two. The files are those of Paddle."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from msgspec import Struct

from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.tensors.dtypes import Array

_MOST_DEVICES = 2048
_TYPES = ("GPU", "NIC", "CPU")


class Device(Struct):
    global_id: int
    local_id: int
    type: str


class Link(Struct):
    source_global_id: int
    target_global_id: int
    bandwidth: float  # in GB/s


class Machine(Struct):
    hostname: str
    addr: str
    port: str | int
    devices: list[Device]
    links: list[Link] = []


class ClusterFile(Struct):
    machines: list[Machine]


@dataclass(frozen=True, eq=False)
class Cluster:
    machines: list[Machine]
    gpus: list[tuple[int, int]]  # the number of each one's machine and its local id, in that order
    # From GPU to GPU, in GB/s: the narrowest link of the route on which that is widest.
    bandwidth: Array

    def name(self, gpu: int) -> str:
        machine, local_id = self.gpus[gpu]
        return f"GPU {local_id} of {self.machines[machine].hostname}"


def cluster_of(file: ClusterFile) -> Cluster:
    devices = [(n, device) for n, machine in enumerate(file.machines) for device in machine.devices]
    if len(devices) > _MOST_DEVICES:
        raise InputError(f"it has {len(devices)} devices; give a part of up to {_MOST_DEVICES}")
    for _, device in devices:
        if device.type.strip().upper() not in _TYPES:
            raise InputError(
                f"device {device.global_id} has the type {device.type!r}; use {' or '.join(_TYPES)}"
            )
    gpus = sorted(
        (n, device.local_id, at)
        for at, (n, device) in enumerate(devices)
        if device.type.strip().upper() == "GPU"
    )
    for twice in _repeated(device.global_id for _, device in devices):
        raise InputError(f"two devices have the global_id {twice}; give each its own")
    for twice in _repeated(machine.hostname for machine in file.machines):
        raise InputError(f"two machines have the hostname {twice}; give each its own")
    for twice in _repeated(
        f"{file.machines[n].hostname} have the local_id {i}" for n, i, _ in gpus
    ):
        raise InputError(f"two GPUs of {twice}; give each its own")

    places = [at for _, _, at in gpus]
    widest = _widest(_links(file, [device.global_id for _, device in devices]))
    cluster = Cluster(file.machines, [gpu[:2] for gpu in gpus], widest[np.ix_(places, places)])
    _check_routes(cluster)
    return cluster


def _repeated(names: Iterable[object]) -> list[object]:
    return [name for name, count in Counter(names).items() if count > 1]


def _links(file: ClusterFile, ids: list[int]) -> Array:
    """A link that is listed in one direction only serves both."""
    place, direct = {name: at for at, name in enumerate(ids)}, np.zeros((len(ids), len(ids)))
    for link in (link for machine in file.machines for link in machine.links):
        ends = (link.source_global_id, link.target_global_id)
        for end in (end for end in ends if end not in place):
            raise InputError(
                f"the link from {ends[0]} to {ends[1]} names device {end}, and there is none; "
                "add the device, or drop the link"
            )
        if not (math.isfinite(link.bandwidth) and link.bandwidth >= 1e-9):
            raise InputError(
                f"the link from {ends[0]} to {ends[1]} has the bandwidth {link.bandwidth:g}; "
                "give GB/s above 0, or drop the link"
            )
        at = place[ends[0]], place[ends[1]]
        direct[at] = max(direct[at], link.bandwidth)
    return np.where(direct > 0, direct, direct.T)


def _widest(direct: Array) -> Array:
    """Floyd and Warshall's algorithm, on the bandwidths' positions in their order."""
    levels, inverse = np.unique(np.append(direct, [0, np.inf]), return_inverse=True)
    widest = inverse[:-2].reshape(direct.shape).astype(np.min_scalar_type(len(levels)))
    np.fill_diagonal(widest, len(levels) - 1)
    for via in range(len(widest)):
        np.maximum(widest, np.minimum(widest[:, via, None], widest[via]), out=widest)
    return np.asarray(levels[widest])


def _check_routes(cluster: Cluster) -> None:
    reached = cluster.bandwidth > 0
    if reached.all():
        return
    usual = int(reached.sum(axis=1).argmax())
    lost = int(reached[usual].argmin())
    machine = cluster.gpus[lost][0]
    partly = any(reached[usual, at] for at, (n, _) in enumerate(cluster.gpus) if n == machine)
    what = cluster.name(lost) if partly else f"machine {cluster.machines[machine].hostname}"
    raise InputError(
        f"{what} is unreachable: no links lead to it from {cluster.name(usual)}; "
        "add them, or drop it"
    )
