"""The right results of a graph."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sbpcheck.oracle.errors import ConventionError, InputError
from sbpcheck.oracle.judge.feed import Feed
from sbpcheck.oracle.judge.reference import Reference
from sbpcheck.oracle.ops.references import reference_of
from sbpcheck.oracle.ops.registry import OPS
from sbpcheck.oracle.ops.tape import Tape
from sbpcheck.oracle.programs.graph import Graph, Step
from sbpcheck.oracle.tensors.dtypes import Array


def evaluate(
    graph: Graph, feed: Feed, strict: bool = False, drawn: Mapping[int, Array] | None = None
) -> tuple[list[Reference], list[Reference]]:
    """The references of the graph's outputs; and of its gradients, and then the updated inputs.

    `strict` makes no allowance for the inputs' summands, which is quicker and never more lenient.
    `drawn` has the backend's random results, by their numbers.
    """
    fed = [
        Reference(tensor.type, value) if strict else Reference.of_input(value, tensor, feed.rule)
        for value, tensor in zip(feed.values, feed.tensors, strict=True)
    ]
    tape, random = Tape(reference_of), iter(graph.drawn)

    def apply(step: Step, operands: list[Reference]) -> Any:
        op, arguments = OPS[step.op], step.keywords
        if op.conventions:
            arguments |= op.conventions(feed.conventions, feed.rule, *(x.type for x in operands))
        if op.drawn is not None:
            arguments["drawn"] = (drawn or {}).get(next(random))
        try:
            return tape.apply(step.op, *operands, **arguments)
        except InputError as error:  # A convention changed a dtype that a later step relies on.
            cause = error.cause
            raise ConventionError(
                f"under the backend's conventions, {step.op} is illegal: {cause}"
            ) from None

    with np.errstate(all="ignore"):
        outputs = graph.run(fed, apply)
        if not graph.grad:
            return outputs, []
        inputs = [fed[graph.inputs.index(number)] for number in graph.differentiated]
        gradients = tape.gradients(outputs[-1], fed[-1], inputs)
        return outputs, gradients + graph.updates(inputs, gradients, reference_of)
