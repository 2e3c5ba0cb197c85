"""DTensor on CPUs, made to act as its source and NCCL's say that it does on GPUs."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch
import torch.distributed as dist
from torch.distributed import _functional_collectives as functional

from sbpcheck.backends.dtensor import DTensorBackend, collectives


class BackwardOnAThread(DTensorBackend):
    """On CUDA, autograd runs every backward pass on one thread of its own."""

    def start(self):
        super().start()
        thread, grad = ThreadPoolExecutor(1), torch.autograd.grad
        torch.autograd.grad = lambda *given, **named: thread.submit(grad, *given, **named).result()


class LikeNccl(DTensorBackend):
    """Its max and min drop NaN, it takes no gaps in a buffer, and it multiplies no integers."""

    def start(self):
        super().start()
        collectives.on_nccl = lambda: True
        for name in ("all_reduce", "reduce_scatter_tensor", "reduce_scatter_single"):
            if hasattr(functional, name):
                setattr(functional, name, partial(dropping_nan, getattr(functional, name)))
        for name in ("all_reduce", "reduce", "broadcast"):
            setattr(dist, name, partial(contiguous_only, getattr(dist, name)))

    def ops(self):
        ops = super().ops()

        def matmul(x, y):
            if not x.is_floating_point():
                raise RuntimeError("\"addmm_cuda\" not implemented for 'Int'")
            return ops["matmul"](x, y)

        return {**ops, "matmul": matmul}


def dropping_nan(collective, x, *given, **named):
    by = str(given[0] if given else named["reduceOp"]).lower()
    if by in ("max", "min") and x.is_floating_point():
        x = torch.where(x.isnan(), -torch.inf if by == "max" else torch.inf, x)
    return collective(x, *given, **named)


def contiguous_only(collective, x, *given, **named):
    if not x.is_contiguous():
        raise ValueError("Tensors must be contiguous")
    return collective(x, *given, **named)
