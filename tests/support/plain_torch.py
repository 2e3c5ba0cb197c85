"""A case on plain, single-process torch."""

import numpy as np
import torch

from sbpcheck.backends.dtensor import DTensorBackend
from sbpcheck.backends.dtensor.calls import CALLS
from sbpcheck.backends.dtensor.translation import to_numpy, to_torch

CONVENTIONS = DTensorBackend.conventions


def run(case, values):
    """The outputs, gradients and updates, as numpy arrays."""
    fed = [to_torch(np.array(value)) for value in values]
    leaves = [fed[case.inputs.index(n)].requires_grad_() for n in case.differentiated]

    def apply(op, *operands, **arguments):
        return operands[0].clone() if op == "cast" else CALLS[op](*operands, **arguments)

    results = case.run(fed, lambda step, operands: apply(step.op, *operands, **step.keywords))
    gradients = list(torch.autograd.grad(results[-1], leaves, fed[-1])) if case.grad else []
    return [to_numpy(x) for x in (*results, *gradients, *case.updates(leaves, gradients, apply))]


def lacks(step):
    return (step.op, True) in {
        ("nll", "smoothing" in step.keywords),
        ("update_slice", "traced" in step.keywords),
    }
