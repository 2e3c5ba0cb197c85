"""The meshes and settings that each `setup=` stands for in torch."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import _redistribute

from sbpcheck.backends.protocol import UnsupportedError
from sbpcheck.oracle.calls.signature import AXIS_NAMES
from sbpcheck.oracle.tensors.mesh import Mesh

SETUPS = ("flattened", "sliced", "async", "planner")
NAMED = "named"  # for calls: a plain mesh, whose axes a user's function can name


def axis_names(mesh: Mesh, setup: str) -> tuple[str, ...]:
    """Torch's caches tell meshes apart by these, so no setup's plans serve another's cases."""
    if setup == NAMED:
        return tuple(AXIS_NAMES[: mesh.ndim])
    return tuple(f"{setup}{axis}" for axis in range(mesh.ndim))


@cache
def device_mesh(mesh: Mesh, device: str, setup: str) -> DeviceMesh:
    """Each setup has a mesh of its own, because nothing undoes a flattening."""
    ranks, names = torch.tensor(mesh.ranks).reshape(mesh.shape), axis_names(mesh, setup)
    if not setup:
        return DeviceMesh(device, ranks)
    if setup == "sliced":  # The case has no ranks for a second slice.
        return DeviceMesh(device, ranks[None], mesh_dim_names=("outer", *names))[names]
    named = DeviceMesh(device, ranks, mesh_dim_names=names)
    if setup == "flattened":
        named._flatten("flat")
    return named


def settings(setup: str) -> AbstractContextManager[object]:
    """Torch's global settings, for as long as a case runs."""
    if setup != "planner":
        return nullcontext()
    if not hasattr(_redistribute, "use_min_cost_redistribution_plan"):
        raise UnsupportedError("this version of torch has no switch for its min-cost planner")
    return _redistribute.use_min_cost_redistribution_plan()
