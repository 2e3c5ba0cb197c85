"""The op `checkpoint`, through torch.distributed.checkpoint."""

import itertools
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor

from sbpcheck.backends.dtensor.translation import (
    contiguous_strides,
    off_mesh_shape,
    to_placements,
    to_torch_dtype,
)
from sbpcheck.backends.protocol import UnsupportedError, World
from sbpcheck.oracle.tensors.splits import region_shape, regions
from sbpcheck.oracle.tensors.tensor import Shape, TensorType

EAGER_ONLY = "a compiled graph cannot save or load a checkpoint"
STALE = 85  # What a target holds before the load. Every dtype has it, and as a bool it is True.
# Each checkpoint has a folder of its own: rank 0 may still be removing the one before.
_NUMBERS = itertools.count()


def check_supported(world: World, compiled: bool) -> None:
    if compiled:
        raise UnsupportedError(EAGER_ONLY)
    if world.meeting:
        raise UnsupportedError("a checkpoint needs a shared folder, and several hosts have none")


def local_shape(spec: TensorType, rank: int) -> Shape:
    held = regions(spec, "chunk")
    return region_shape(held[rank]) if rank in held else off_mesh_shape(spec)


def stale_target(spec: TensorType, mesh: DeviceMesh, rank: int, device: torch.device) -> DTensor:
    """Not `dtensor.full`: it sizes shards with the loader's own code, so it shares its faults."""
    return DTensor.from_local(
        torch.full(local_shape(spec, rank), STALE, dtype=to_torch_dtype(spec.dtype), device=device),
        mesh,
        to_placements(spec.known_layout, spec.mesh, spec.shape),
        run_check=False,
        shape=torch.Size(spec.shape),
        stride=contiguous_strides(spec.shape),
    )


def save_and_load(x: DTensor, target: DTensor, world: World) -> DTensor:
    """Every rank of the world takes part, also one that is on neither mesh."""
    # Importing it at the top would slow the start of every run.
    from torch.distributed.checkpoint import state_dict_loader, state_dict_saver

    folder, state = world.folder / f"checkpoint-{next(_NUMBERS)}", {"x": target}
    try:
        with unwrapping():
            state_dict_saver.save({"x": x}, checkpoint_id=folder)
            state_dict_loader.load(state, checkpoint_id=folder)
    finally:
        if 0 in world.ranks:  # Both calls end in a collective, so the others are done with it.
            shutil.rmtree(folder, ignore_errors=True)
    return state["x"]


@contextmanager
def unwrapping() -> Iterator[None]:
    """Each rank gets all ranks' errors in one that is no `Exception`, and so would end it."""
    from torch.distributed.checkpoint.api import CheckpointException

    try:
        yield
    except CheckpointException as wrapper:
        first, frames = wrapper.failures[min(wrapper.failures)]
        vars(first)["sbpcheck_frames"] = frames  # It has lost its own on the way here.
        raise first from wrapper
