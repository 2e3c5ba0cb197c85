"""The right results of a graph."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np

from sbpcheck.oracle.errors import ConventionError, InputError
from sbpcheck.oracle.judge.comparing import Redraw, with_power
from sbpcheck.oracle.judge.feed import Feed
from sbpcheck.oracle.judge.reference import Reference
from sbpcheck.oracle.ops.noisy import Noisy
from sbpcheck.oracle.ops.references import BOUNDS, Bounds
from sbpcheck.oracle.ops.registry import OPS
from sbpcheck.oracle.ops.tape import Tape
from sbpcheck.oracle.programs.graph import Graph, Step
from sbpcheck.oracle.tensors.dtypes import Array


def evaluate(
    graph: Graph,
    feed: Feed,
    strict: bool = False,
    drawn: Mapping[int, Array] | None = None,
    engine: Bounds = BOUNDS,
) -> tuple[list[Reference], list[Reference]]:
    """The references of the graph's outputs; and of its gradients, and then the updated inputs.

    `strict` makes no allowance for the inputs' summands, which is quicker and never more lenient.
    `drawn` has the backend's random results, by their numbers.
    """
    fed = [
        Reference(tensor.type, value) if strict else Reference.of_input(value, tensor, feed.rule)
        for value, tensor in zip(feed.values, feed.tensors, strict=True)
    ]
    fed = list(map(engine.rounded, fed))
    tape, random = Tape(engine.apply), iter(graph.drawn)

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
        return outputs, gradients + graph.updates(inputs, gradients, engine.apply)


def redraws(
    graph: Graph, feed: Feed, strict: bool = False, drawn: Mapping[int, Array] | None = None
) -> Callable[[int], Redraw]:
    """For each of what `evaluate` gives, by its position: a way to get it with noise."""

    @cache
    def noisy(draw: int) -> list[Reference]:
        outputs, gradients = evaluate(graph, feed, strict, drawn, Noisy(draw, feed.conventions))
        return outputs + gradients

    return lambda position: lambda draw: noisy(draw)[position]


def evaluate_with_power(graph: Graph, feed: Feed) -> tuple[list[Reference], list[Reference]]:
    """As `evaluate`, but with measured noise in the place of a bound that has no power."""
    outputs, gradients = evaluate(graph, feed)
    redraw = redraws(graph, feed)
    every = [with_power(x, redraw(position)) for position, x in enumerate(outputs + gradients)]
    return every[: len(outputs)], every[len(outputs) :]
