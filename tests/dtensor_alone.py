"""What docs/backends.md says about DTensor, shown with torch alone: `python dtensor_alone.py`."""

import os
import sys
import tempfile

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor


def main(rank, folder):
    def say(*words):
        if rank == 0:
            print(*words, flush=True)

    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    mesh, permuted = DeviceMesh("cpu", [0, 1]), DeviceMesh("cpu", [1, 0])

    # Right: [0, 1, 2, 3].
    whole = DTensor.from_local(torch.arange(4.0), permuted, [Replicate()])
    say("permuted mesh:", whole.redistribute(placements=[Shard(0)]).full_tensor().tolist())

    # Each element is NaN on one rank. Right: both kept, as by torch.maximum.
    summand = torch.ones(2)
    summand[rank] = torch.nan
    largest = DTensor.from_local(summand, mesh, [Partial("max")]).full_tensor()
    say("NaN under max:", int(largest.isnan().sum()), "of 2 kept")

    # The index is 1 + 1. Right: 12.
    x = distribute_tensor(torch.arange(10.0, 14.0), mesh, [Replicate()])
    index = DTensor.from_local(torch.tensor(1), mesh, [Partial()])
    say("0-d partial index:", x[index].full_tensor().item())

    other = DeviceMesh("cpu", [1])
    try:
        x.redistribute(other, [Shard(0)])
    except NotImplementedError as refusal:
        say("other mesh, other placements:", refusal)
    moved = x.redistribute(other, [Replicate()])
    say("other mesh, same placements: on ranks", moved.device_mesh.mesh.tolist())
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(main, (folder,), nprocs=2)
