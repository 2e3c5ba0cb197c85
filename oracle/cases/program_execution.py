"""Running a program inside a rank."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from sbpcheck.oracle.cases.rank import NativeRecords, Rank
from sbpcheck.oracle.judge.randomness import Probe
from sbpcheck.oracle.programs.graph import Graph, Step
from sbpcheck.oracle.programs.observation import named


def execute_program(graph: Graph, rank: Rank) -> NativeRecords:
    def program(inputs: Sequence[Any]) -> list[Any]:
        rank.steps_done = 0  # A mode that compiles may call it more than once.
        return graph.run(inputs, rank.run_step)

    rank.set_up(graph.setup)
    if graph.sources:
        yield from _probes(graph, rank)
    fed = rank.place_inputs()
    _seed(graph, rank, 0)
    gradients: Sequence[Any] = ()
    if graph.grad:
        wanted = [graph.inputs.index(number) for number in graph.differentiated]
        outputs, gradients = rank.backward(program, fed[:-1], wanted, fed[-1], len(graph.outputs))
        leaves = [fed[position] for position in wanted]
        gradients = [*gradients, *graph.updates(leaves, gradients, rank.apply)]
    else:
        outputs = rank.forward(program, list(fed), len(graph.outputs))
    yield named("outputs", outputs) | named("gradients", gradients) | named("fed", fed)


def _seed(graph: Graph, rank: Rank, offset: int) -> None:
    """Seed what the graph draws from. The global seed stays as it is for a generator's draws."""
    steps = (graph.values[n] for n in graph.drawn)
    for generator in sorted({isinstance(x, Step) and "generator" in x.keywords for x in steps}):
        rank.seed(offset, generator)


def _probes(graph: Graph, rank: Rank) -> NativeRecords:
    """Run the random steps alone, under each of the seedings that their properties compare."""

    def draw(steps: Sequence[Step], _inputs: Sequence[Any]) -> list[Any]:
        drawn = []
        for step, original in zip(steps, graph.sources, strict=True):
            rank.steps_done = graph.steps.index(original)
            drawn.append(rank.apply(step.op, **step.keywords))
        return drawn

    seedings: dict[Probe, int | None] = {"first": 0, "next": None, "again": 0, "other_seed": 1}
    if rank.conventions.layout_invariant_rng:
        seedings["whole"] = 0
    for probe, offset in seedings.items():
        if offset is not None:
            _seed(graph, rank, offset)
        steps = [step.replicated() if probe == "whole" else step for step in graph.sources]
        yield named(probe, rank.forward(partial(draw, steps), [], len(steps)))
