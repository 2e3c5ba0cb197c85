"""A worker's part in the cases that take many steps: training runs and loaders."""

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sbpcheck.backends import Backend
from sbpcheck.fixtures.routines import sequences
from sbpcheck.oracle.loader.files import write_tokens
from sbpcheck.oracle.loader.judging import loaders_to_run
from sbpcheck.oracle.loader.loading import LoaderRun
from sbpcheck.oracle.programs.graph import Case
from sbpcheck.oracle.training.description import Field, Training
from sbpcheck.oracle.training.progress import EVALUATION, Microbatch, draw_name, unpack_feed
from sbpcheck.ranks.readings import AdapterError

# Native tensors by name. Each must be read before the next is asked for, as a step may change it.
Records = Iterator[Mapping[str, Any]]


@dataclass(frozen=True)
class BackendEngine:
    """What the training loop needs, from an adapter."""

    apply: Callable[..., Any]
    forward: Callable[..., Any]
    backward: Callable[..., Any]
    detach: Callable[[Any], Any]


def train(
    backend: Backend[Any],
    case: Case,
    training: Training,
    engine: BackendEngine,
    fed: Sequence[Any],
    counts: Sequence[int],
) -> Records:
    """What is to be read after each step, and after an evaluation."""
    variables, one, microbatches = unpack_feed(training, fed, counts)
    trainer = backend.trainer(case, engine, variables, one)

    def draw(field: Field) -> Any:
        ends = {"low": 0, "high": field.below, "out": case.values[field.number].type}
        return engine.forward(lambda _: [engine.apply("randint", **ends)], [])[0]

    for first in range(0, len(microbatches), training.accumulate):
        record, filled = dict[str, Any](), list[Microbatch[Any]]()
        for at, microbatch in enumerate(microbatches[first:][: training.accumulate]):
            drawn = {field: draw(field) for field in training.fields if field.drawn}
            record |= {draw_name(field.name, at): x for field, x in drawn.items()}
            fields = {**microbatch.fields, **{field.number: x for field, x in drawn.items()}}
            filled.append(replace(microbatch, fields=fields))
        if first < training.steps * training.accumulate:
            record |= trainer.step(filled).named(training)
        elif (result := trainer.evaluate(*filled)) is not None:
            record[EVALUATION] = result
        yield record


def load(backend: Backend[Any], case: Case, run: LoaderRun) -> Records:
    """The batches of each step. Every worker writes files of its own, as hosts share no folder."""
    with tempfile.TemporaryDirectory(dir=backend.world.folder) as folder:
        write_tokens(prefix := Path(folder) / "tokens", sequences(case), run.stored)
        loaders = {
            name: (loading.start, iter(backend.token_batches(prefix, loading)))
            for name, loading in loaders_to_run(run.loading, case.seed).items()
        }
        for step in range(run.loading.steps):
            record = {
                name: next(it, None) for name, (start, it) in loaders.items() if step >= start
            }
            if any(batch is None for batch in record.values()):
                raise AdapterError(f"token_batches gave no batch for step {step}")
            yield record
