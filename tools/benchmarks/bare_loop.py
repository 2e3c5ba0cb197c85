"""The floor for `overhead.py`: DTensor's own calls for a list of 2x2 casts, with nothing judged.

    python bare_loop.py CASTS.json [batch]

The file holds [[shape, source, target], ...], and `batch` asks for the scheduling policy that
sbpcheck gives to ranks that share cores. It prints the loop's seconds.
"""

import json
import logging
import os
import sys
import tempfile
import time
from pathlib import Path

import torch
import torch._dynamo
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

PLACEMENTS = {"S0": Shard(0), "S1": Shard(1), "B": Replicate(), "P": Partial()}


def rank_main(rank: int, folder: str, casts: list[tuple[list[int], str, str]]) -> None:
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=4)
    mesh = DeviceMesh("cpu", [[0, 1], [2, 3]])
    calls = []
    for shape, source, target in casts:
        placements, to = ([PLACEMENTS[e] for e in layout.split(",")] for layout in (source, target))
        local = list(shape)
        for placement, at in zip(placements, divmod(rank, 2), strict=True):
            if isinstance(placement, Shard):
                first = -(-local[placement.dim] // 2)
                local[placement.dim] = local[placement.dim] - first if at else first
        calls.append((torch.rand(local), placements, torch.Size(shape), (shape[1], 1), to))

    dist.barrier()
    began = time.perf_counter()
    for shard, placements, size, stride, to in calls:
        x = DTensor.from_local(shard, mesh, placements, run_check=False, shape=size, stride=stride)
        result = x.redistribute(placements=to).to_local()
        if hasattr(result, "wait"):
            result.wait()
    dist.barrier()
    if rank == 0:
        print(time.perf_counter() - began, flush=True)


def main() -> None:
    casts = json.loads(Path(sys.argv[1]).read_text())
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.set_num_threads(1)
    if sys.argv[2:] == ["batch"] and sys.platform == "linux":
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(  # type: ignore[attr-defined, no-untyped-call]
            rank_main, (folder, casts), nprocs=4, start_method="fork"
        )


if __name__ == "__main__":
    main()
