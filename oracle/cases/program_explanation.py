"""A program in pictures: who holds what before and after, and the least traffic between the two."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from sbpcheck.oracle import InputError
from sbpcheck.oracle.cases.pictures import array_rows, shard_boxes
from sbpcheck.oracle.errors import ConventionError, RefusalError, UndecidableError, UndeclaredError
from sbpcheck.oracle.judge.feed import Feed
from sbpcheck.oracle.judge.reference import Reference
from sbpcheck.oracle.ops.registry import OPS
from sbpcheck.oracle.plans.traffic import cheapest_fit, least_bytes, one_collective
from sbpcheck.oracle.programs.evaluation import evaluate_with_power
from sbpcheck.oracle.programs.graph import Graph, Step
from sbpcheck.oracle.tensors.sharding import distribute
from sbpcheck.oracle.tensors.tensor import Sharded, TensorType

_MOST_ELEMENTS = 2**22  # All of them are made, though only a few are shown.
_COLLECTIVE_NAMES = {
    "all_reduce": "an all-reduce",
    "reduce_scatter": "a reduce-scatter",
    "all_gather": "an all-gather",
    "all_to_all": "an all-to-all",
}


def explain_program(graph: Graph, rule: str, make_feed: Callable[[], Feed]) -> Iterator[str]:
    feed = make_feed() if graph.elements <= _MOST_ELEMENTS else None
    names = [*(f"input _{n}" for n in graph.inputs), "cotangent"]
    for name, tensor in zip(
        names, feed.tensors if feed else map(_empty, graph.fed_types), strict=False
    ):
        yield from ("", f"before: {name}, {tensor.type} on mesh {tensor.type.mesh}")
        yield from shard_boxes(tensor, rule, numbers=bool(feed))

    laid_out = {n: graph.values[n].type for n in graph.inputs}
    yield from ("", f"the least communication, under the split rule {rule}:")
    for number, step in enumerate(graph.values):
        if isinstance(step, Step):
            yield from _traffic(number, step, laid_out, rule)

    if feed is None:
        for number in filter(laid_out.__contains__, graph.outputs):
            yield from (
                "",
                f"after: result _{number}, {laid_out[number]} on mesh {laid_out[number].mesh}",
            )
            yield from shard_boxes(_empty(laid_out[number]), rule, numbers=False)
        yield from ("", f"values are shown only for cases of up to {_MOST_ELEMENTS:,} elements")
        return
    try:
        outputs, gradients = evaluate_with_power(graph, feed)
    except RefusalError as error:
        yield from ("", f"there is no right result, and every rank must refuse: {error}")
        return
    except UndeclaredError as error:
        why = f"it depends on the backend's convention for {error.subject}"
        yield from ("", f"the right result is open: {why}")
        return
    except (ConventionError, UndecidableError) as error:
        yield from ("", f"the right result is open: {error}")
        return
    for number, want in zip(graph.outputs, outputs, strict=True):
        random = bool(graph.drawn) and (number in graph.drawn or number > min(graph.drawn))
        yield from _after(f"result _{number}", want, laid_out.get(number), random, rule)
    roles = [(role, n) for role in ("gradient", "update") for n in graph.differentiated]
    for (role, number), want in zip(roles, gradients, strict=False):
        forced = (
            graph.gradient_type(number) if role == "gradient" else replace(want.type, layout=None)
        )
        name = f"{role} of input _{number}"
        yield from _after(
            name,
            replace(want, type=forced),
            forced if forced.layout else None,
            bool(graph.drawn),
            rule,
        )


def _empty(tensor: TensorType) -> Sharded:
    return Sharded(tensor, {})


def _after(
    name: str, want: Reference, tensor: TensorType | None, random: bool, rule: str
) -> Iterator[str]:
    with np.errstate(all="ignore"):
        value = want.value.astype(want.type.dtype)
    if random:
        yield from ("", f"the right {name} depends on what is drawn")
    else:
        bound = f"to within {want.error.max():.2g}" if want.error.any() else "exactly"
        yield from ("", f"the right {name}, {bound}:", *(f"  {row}" for row in array_rows(value)))
    if tensor:
        yield from ("", f"after: {name}, {tensor} on mesh {tensor.mesh}")
        if not want.type.layout:
            yield "  (the backend may choose any other layout)"
        if tensor.known_layout.partial_axes():
            yield "  (any parts that reduce to that value are right)"
        yield from shard_boxes(distribute(value, tensor, rule, "explain"), rule, numbers=not random)


def _traffic(number: int, step: Step, laid_out: dict[int, TensorType], rule: str) -> Iterator[str]:
    """What a step must send. Its results' layouts, if they follow, go in `laid_out`."""
    head, op = f"  _{number} = {step.op}:", OPS[step.op]
    operands = [laid_out[n] for n in step.operands if n in laid_out]
    if step.type.layout:
        laid_out[number] = step.type
    try:
        if len(operands) < len(step.operands):
            yield f"{head} that depends on the layouts that the backend chose before"
        elif op.suite == "cast":
            yield f"{head} {_cast(operands[0], step.type, rule)}"
        elif op.suite == "checkpoint":
            yield f"{head} its data goes through files; a cast would send this:"
            yield f"    _{step.operands[0]}: {_cast(operands[0], step.type, rule)}"
        elif op.lays_out:
            yield f"{head} {'what its groups exchange' if operands else 'nothing'}"
        elif fit := cheapest_fit(step.op, operands, rule, **step.keywords):
            types, layout, cost = fit
            if step.results == 1:
                laid_out[number] = replace(step.type, layout=layout)
            how = f"{cost:,} bytes, of the ways that cast its operands first" if cost else "nothing"
            yield f"{head} {how}; the result is then {layout}"
            for n, before, after in zip(step.operands, operands, types, strict=True):
                yield from [f"    _{n}: {_cast(before, after, rule)}"] * (before != after)
        else:
            yield f"{head} its operands have too many layouts to try"
    except InputError as error:
        yield f"{head} not worked out, as {error.cause}"


def _cast(source: TensorType, target: TensorType, rule: str) -> str:
    cost, size = least_bytes(source, target, rule), source.size * source.dtype.itemsize
    head = f"{source.layout} to {target.layout}"
    if not cost:
        return f"{head} sends nothing"
    amount = f"{head} sends {cost:,} bytes, {cost / size:.3g} times the tensor"
    # With several partial axes, the least traffic may come from regrouping the summands.
    regrouped = len(source.known_layout.partial_axes()) > 1
    if regrouped or not (found := one_collective(source, target)):
        return f"{amount}, from rank to rank"
    kind, axis = found
    return f"{amount}: {_COLLECTIVE_NAMES[kind]} along mesh axis {axis}"
