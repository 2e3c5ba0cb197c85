"""Shows DTensor's faults with torch alone: `python dtensor_alone.py [NAME ...]`.

Each program of `dtensor_faults` runs once on plain tensors, which gives the right result, and once
on fresh gloo ranks. A line says `shows` where the two differ, and `absent` where they agree.
"""

import os
import sys
import warnings

import alone
import torch
import torch._dynamo  # once, and not once a rank
import torch.distributed as dist
from dtensor_faults import FAULTS
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Replicate

REDUCE = {"sum": torch.sum, "avg": torch.mean, "max": torch.amax, "min": torch.amin}


class OneDevice:
    mesh = None

    def __call__(self, value, *placements):
        """A tensor in these placements. Under a partial one, `value` stacks the summands."""
        for placement in placements:
            if placement.is_partial():
                value = REDUCE[placement.reduce_op](value, 0).to(value.dtype)
        return value.clone()

    def whole(self, result):
        return result


class Ranks:
    def __init__(self, ranks):
        self.mesh = DeviceMesh("cpu", ranks)

    def __call__(self, value, *placements):
        for placement, position in zip(placements, self.mesh.get_coordinate(), strict=True):
            value = value[position] if placement.is_partial() else value
        kept = [p if p.is_partial() else Replicate() for p in placements]
        # From Replicate to Shard, nothing is sent.
        whole = DTensor.from_local(value.clone(), self.mesh, kept)
        return whole if kept == list(placements) else whole.redistribute(placements=placements)

    def whole(self, result):
        return result.full_tensor() if isinstance(result, DTensor) else result


def outcome(program, put):
    try:
        result = put.whole(program(put))
    except Exception as error:
        return f"raised {type(error).__name__}: {str(error).partition(chr(10))[0][:90]}"
    return result.detach().clone() if isinstance(result, torch.Tensor) else result


def on_ranks(fault):
    """What each rank gets, or None for one that is still waiting."""
    size = torch.tensor(fault.ranks).numel()

    def rank_main(rank, folder):
        os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
        dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=size)
        put = Ranks(fault.ranks)
        dist.barrier()
        return shown(outcome(fault.program, put))

    return alone.on_ranks(rank_main, size, fault.seconds)


def shown(result):
    if not isinstance(result, torch.Tensor):
        return str(result)
    values = [f"{v + 0:.4g}" for v in result.flatten().tolist()]
    dtype = str(result.dtype).removeprefix("torch.")
    return f"{dtype}{list(result.shape)} {' '.join(values[:12])}".strip()


def main(names, faults=FAULTS):
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    for name in names or faults:
        fault = faults[name]
        right, got = shown(outcome(fault.program, OneDevice())), on_ranks(fault)
        answers = [text or "no answer" for text in got]
        # The ranks may word a refusal in their own way.
        agree = (
            all(map(alone.is_error, answers)) if alone.is_error(right) else set(answers) == {right}
        )
        got = " | ".join(dict.fromkeys(answers))
        print(
            f"{name} {'absent' if agree else 'shows'}\n  got   {got}\n  right {right}", flush=True
        )


if __name__ == "__main__":
    main(sys.argv[1:])
