"""The demo of a program, and rounder data for it."""

from collections.abc import Iterator, Set
from dataclasses import replace

import numpy as np

from sbpcheck.oracle.demos.answers import Answer
from sbpcheck.oracle.demos.descriptions import NoScriptError, ProgramDemo
from sbpcheck.oracle.demos.round_numbers import ROUNDINGS, laid_out_like, rounded_values
from sbpcheck.oracle.demos.subjects import to_compare
from sbpcheck.oracle.errors import RefusalError, UndecidableError, UnjudgeableError
from sbpcheck.oracle.judge.feed import Feed
from sbpcheck.oracle.judge.reference import Reference
from sbpcheck.oracle.judge.verdict import Verdict
from sbpcheck.oracle.ops.definition import Indexes, Rare
from sbpcheck.oracle.programs.evaluation import evaluate_with_power
from sbpcheck.oracle.programs.graph import Graph
from sbpcheck.oracle.programs.needs import roles
from sbpcheck.oracle.tensors.tensor import TensorType


def rounder_program_feeds(graph: Graph, feed: Feed) -> Iterator[Feed]:
    asked = roles(graph)
    kept = [isinstance(asked.get(n), Indexes | Rare) for n in graph.inputs]
    kept += [False] * bool(graph.grad)
    for how in ROUNDINGS if feed.values else ():
        values = rounded_values(feed.values, kept, how)
        tensors = laid_out_like(values, feed.tensors, kept, how, feed.rule)
        yield replace(feed, values=values, tensors=tensors)


def program_demo(graph: Graph, feed: Feed, verdict: Verdict, involved: Set[int]) -> ProgramDemo:
    demo = ProgramDemo(verdict, graph, feed.values, feed.tensors, sorted(involved))
    try:
        answers = list(_answers(graph, feed))
    except RefusalError as error:
        return replace(demo, refusal=str(error))
    except (UndecidableError, UnjudgeableError) as error:
        raise NoScriptError(str(error)) from None
    if verdict.subject and verdict.subject.name not in (answer.name for answer in answers):
        raise NoScriptError(f"a script cannot show that {verdict.reason}")
    return replace(demo, answers=to_compare(answers, verdict, feed.rule))


def _answers(graph: Graph, feed: Feed) -> Iterator[Answer]:
    """Random results have the oracle's own draws, whose errors are of the same size."""
    outputs, gradients = evaluate_with_power(graph, feed)
    yield from (_answer(f"result {n}", x, x.type) for n, x in enumerate(outputs))
    count = len(graph.differentiated)
    for at, x in enumerate(gradients):
        number = graph.differentiated[at % count]
        role, spec = (
            ("update", x.type) if at >= count else ("gradient", graph.gradient_type(number))
        )
        yield _answer(f"{role} {graph.inputs.index(number)}", x, spec)
    becomes = {graph.inputs.index(n): result for n, result in graph.overwritten.items()}
    for position, (value, fed) in enumerate(zip(feed.values, feed.tensors, strict=True)):
        after = Reference(fed.type, value)
        if (result := becomes.get(position)) is not None:
            after = outputs[graph.outputs.index(result)]
        yield _answer(f"argument {position}", after, after.type)


def _answer(name: str, want: Reference, spec: TensorType) -> Answer:
    if spec.layout is None and spec.mesh.size.bit_count() > 1:
        want = want.divided_among(spec.mesh.size)  # The backend may have made summands.
    with np.errstate(all="ignore"):
        return Answer(name, spec, want.value.astype(spec.dtype), np.asarray(want.error))
