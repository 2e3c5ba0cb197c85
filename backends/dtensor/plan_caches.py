"""Keeping a case's status its own: DTensor's plans hold masks, and calls that differ may share one.

Within a case they are kept, which is how the chain suite finds those faults. Each thread has its
own, and on a GPU autograd runs backward on a thread of its own.
"""

import threading

import torch
from torch.distributed.tensor import DTensor

_UP_TO_DATE: set[int] = set()  # the threads that hold no plans of earlier cases


def forget() -> None:
    _UP_TO_DATE.clear()
    _clear_this_thread()


def forget_in_backward(output: torch.Tensor) -> None:
    """Have the thread that runs backward from `output` catch up with the last `forget`."""
    if output.requires_grad:
        output.register_hook(_clear_this_thread)  # type: ignore[no-untyped-call]


def _clear_this_thread(_gradient: object = None) -> None:
    if threading.get_ident() not in _UP_TO_DATE:
        _UP_TO_DATE.add(threading.get_ident())
        DTensor._op_dispatcher.sharding_propagator.propagate_op_sharding.cache.cache_clear()
        getattr(torch._C, "_clear_DTensor_sharding_propagator_cache", lambda: None)()  # not in 2.8
