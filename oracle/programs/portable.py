"""A program for a runtime that reads files: its tensors' names, and its answers as a record."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, get_args

from sbpcheck.oracle.judge.claims import Claim, Claims, Record
from sbpcheck.oracle.judge.feed import Feed
from sbpcheck.oracle.judge.randomness import Probe
from sbpcheck.oracle.programs.graph import Graph
from sbpcheck.oracle.programs.observation import named
from sbpcheck.oracle.tensors.tensor import TensorType

COTANGENT = "cotangent"
Kind = Literal["result", "gradient", "update", "draw", "input"]


@dataclass(frozen=True)
class Output:
    name: str
    type: TensorType  # with a layout if the program asks for one
    kind: Kind
    of: str  # the value that it is, or that it belongs to
    draw: Probe | None = None

    @property
    def is_required(self) -> bool:
        return self.kind not in ("draw", "input")


def value_name(number: int) -> str:
    return f"_{number}"


def input_names(graph: Graph) -> list[str]:
    """For each of `Graph.fed_types`."""
    return [*map(value_name, graph.inputs), *[COTANGENT] * bool(graph.grad)]


def outputs_of(graph: Graph) -> Iterator[Output]:
    """All that a runtime may answer with."""
    types = graph.types
    for n in graph.outputs:
        yield Output(value_name(n), types[n], "result", value_name(n))
    for n in graph.differentiated:
        yield Output(f"grad_{n}", graph.gradient_type(n), "gradient", value_name(n))
    for n in graph.differentiated if graph.sgd else ():
        yield Output(f"new_{n}", types[n].resized(types[n].shape), "update", value_name(n))
    sources = [n for n, step in enumerate(graph.values) if step in graph.sources]
    for probe in get_args(Probe):
        for n, step in zip(sources, graph.sources, strict=True):
            made = step.replicated().type if probe == "whole" else step.type
            yield Output(f"{probe}_{n}", made, "draw", value_name(n), probe)
    for name, tensor in zip(input_names(graph), graph.fed_types, strict=True):
        yield Output(name, tensor, "input", name)


def record_of(graph: Graph, feed: Feed, answered: Mapping[str, Claims]) -> Record:
    """`answered` has every required output. An input that it lacks is taken to be as it must be."""
    outputs = list(outputs_of(graph))

    def claims(*kinds: Kind) -> list[Claims]:
        return [answered[x.name] for x in outputs if x.kind in kinds]

    becomes = {value_name(n): made for n, made in graph.overwritten.items() if made is not None}
    fed = []
    for name, tensor in zip(input_names(graph), feed.tensors, strict=True):
        as_fed = {rank: Claim(tensor.type, shard) for rank, shard in tensor.shards.items()}
        due = answered[value_name(becomes[name])] if name in becomes else as_fed
        fed.append(answered.get(name, due))
    record = named("outputs", claims("result")) | named("fed", fed)
    record |= named("gradients", claims("gradient", "update"))
    for probe in get_args(Probe):
        draws = [x for x in outputs if x.draw == probe]
        # A program's own results are draws too, if a runtime gives no others.
        names = [x.name if x.name in answered or probe != "first" else x.of for x in draws]
        is_due = probe != "whole" or feed.conventions.layout_invariant_rng
        if is_due and all(name in answered for name in names):
            record |= named(probe, [answered[name] for name in names])
    return record
