"""Adapters and checks whose scripts must not pass for the framework's own code."""

import torch
from torch.nn import functional

import sbpcheck
from sbpcheck.backends.dtensor import DTensorBackend, calls

# A fault in the adapter, which no script of torch alone has.
calls.CALLS["gelu"] = lambda x, approximate: 2 * x


class OwnRelu(DTensorBackend):
    def ops(self):
        return {**super().ops(), "relu": lambda x: 2 * x}


def smooth(x, target):
    return functional.smooth_l1_loss(x, target)


EXAMPLES = torch.tensor([1.0, 1.0, 7.0]), torch.ones(3)
sbpcheck.register("unnamed", sbpcheck.check, lambda x, target: smooth(x, target), *EXAMPLES)
