"""Writing programs and their input shards into a folder."""

import math
import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from safetensors.numpy import save

from sbpcheck.exchange import formats
from sbpcheck.fixtures.feeds import make_feed
from sbpcheck.oracle import InputError, Layout, Mesh, TensorType
from sbpcheck.oracle.cases.case import Case
from sbpcheck.oracle.judge.feed import Feed
from sbpcheck.oracle.judge.randomness import first_seed
from sbpcheck.oracle.ops.registry import OPS
from sbpcheck.oracle.programs.graph import Graph, Step
from sbpcheck.oracle.programs.portable import input_names, outputs_of, value_name
from sbpcheck.oracle.tensors.dtypes import dtype_name
from sbpcheck.oracle.tensors.splits import IndivisibleError, regions


def obstacle(case: Case, rule: str) -> str:
    """Why a case cannot be exported; or nothing."""
    if not case.portable_graph():
        return f"only programs can be exported, and the suite {case.suite} has none"
    try:
        for tensor in case.fed_types + case.requested_types:
            regions(tensor, rule)
    except IndivisibleError:
        return f"the split rule {rule} cannot cut their tensors"
    return ""


def export(cases: Iterable[Case], rule: str, out: Path) -> tuple[int, Counter[str]]:
    """How many it wrote, and by reason how many it left out. Answers that are there stay."""
    listing, count, left_out = out / formats.CASES, 0, Counter[str]()
    _check_replaceable(listing)
    out.mkdir(parents=True, exist_ok=True)
    draft = listing.with_name(f".{formats.CASES}.{os.getpid()}")
    try:
        with draft.open("wb") as lines:
            for case in cases:
                if reason := obstacle(case, rule):
                    left_out[reason] += 1
                else:
                    lines.write(msgspec.json.encode(_export_one(case, rule, out)) + b"\n")
                    count += 1
        if not count:
            raise InputError(f"no selected case can be exported: {'; '.join(left_out)}")
        draft.replace(listing)
    finally:
        draft.unlink(missing_ok=True)
    return count, left_out


def _check_replaceable(listing: Path) -> None:
    if listing.exists():
        with listing.open("rb") as lines:
            first = lines.readline()
        if first and b'"folder"' not in first:
            raise InputError(f"{listing} is no export, and would be lost; give another --out")


def _export_one(case: Case, rule: str, out: Path) -> formats.ExportedCase:
    graph, feed = case.portable_graph(), make_feed(case, rule)
    assert graph
    described = _Describer(graph).case(case.id, rule, feed)
    (folder := out / described.folder).mkdir(exist_ok=True)
    named = list(zip(input_names(graph), feed.tensors, strict=True))
    for rank in range(graph.world_size):
        held = [(name, x) for name, x in named if rank in x.shards]
        shards = {name: np.array(x.shards[rank], order="C") for name, x in held}
        types = {name: str(x.type) for name, x in held}
        (folder / formats.input_file(rank)).write_bytes(save(shards, types or None))
    return described


class _Describer:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._meshes = graph, list(dict.fromkeys(x.mesh for x in graph.types))

    def case(self, name: str, rule: Any, feed: Feed) -> formats.ExportedCase:
        graph = self._graph
        inputs = [
            formats.Input(*self._tensor(each, x.type), list(x.strides) if x.strides else None)
            for each, x in zip(input_names(graph), feed.tensors, strict=True)
        ]
        outputs = [
            formats.Output(*self._tensor(x.name, x.type), x.kind, x.of, x.is_required, x.draw)
            for x in outputs_of(graph)
            if x.kind != "input"
        ]
        last = value_name(len(graph.values) - 1)
        return formats.ExportedCase(
            format=1,
            id=name,
            folder=formats.folder_of(name, rule),
            rule=rule,
            world_size=graph.world_size,
            setup=graph.setup,
            seed=first_seed(name),
            meshes=[formats.Mesh(list(mesh.shape), list(mesh.ranks)) for mesh in self._meshes],
            inputs=inputs,
            steps=[self._step(n, x) for n, x in enumerate(graph.values) if isinstance(x, Step)],
            backward=formats.Backward(last, graph.sgd or None) if graph.grad else None,
            outputs=outputs,
        )

    def _tensor(self, name: str, x: TensorType) -> tuple[str, Any, list[int], int, Any]:
        layout = list(map(str, x.layout)) if x.layout else None
        return name, dtype_name(x.dtype), list(x.shape), self._meshes.index(x.mesh), layout

    def _step(self, number: int, step: Step) -> formats.Step:
        types = self._graph.operand_types(step)
        defaults = {x.name: x.default(*types) for x in OPS[step.op].parameters if x.default}
        numbers = range(number, number + step.results)
        return formats.Step(
            step.op,
            list(map(value_name, step.operands)),
            {key: self._argument(x, number) for key, x in (defaults | step.keywords).items()},
            [formats.Tensor(*self._tensor(value_name(n), self._graph.types[n])) for n in numbers],
        )

    def _argument(self, value: object, number: int) -> object:
        if isinstance(value, Layout):
            return list(map(str, value))
        if isinstance(value, Mesh):
            return self._meshes.index(value)
        if isinstance(value, TensorType):
            return formats.Tensor(*self._tensor(value_name(number), value))
        if isinstance(value, np.dtype):
            return dtype_name(value)
        # JSON has no infinity.
        return str(value) if isinstance(value, float) and not math.isfinite(value) else value
