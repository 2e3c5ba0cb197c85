"""A training run: a model that is trained for several steps, and read after each."""

from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass, replace
from typing import Any

from sbpcheck.oracle.cases.inputs import Labels, UniformFloats
from sbpcheck.oracle.cases.rank import NativeRecords, Rank
from sbpcheck.oracle.cases.recipes import Recipe
from sbpcheck.oracle.cases.scenario import ScenarioCase
from sbpcheck.oracle.cases.tags import graph_tags
from sbpcheck.oracle.demos.descriptions import Demo, TrainingDemo
from sbpcheck.oracle.judge.claims import Record
from sbpcheck.oracle.judge.feed import Feed
from sbpcheck.oracle.judge.verdict import Verdict
from sbpcheck.oracle.plans.plan import Plan, plan_training
from sbpcheck.oracle.programs.graph import Step
from sbpcheck.oracle.programs.syntax import shown_call
from sbpcheck.oracle.tensors.tensor import TensorType
from sbpcheck.oracle.training.description import Field, Training, Uniform
from sbpcheck.oracle.training.judging import training_faults
from sbpcheck.oracle.training.progress import EVALUATION, Microbatch, draw_name, unpack_feed

_ONE, _SAMPLES = Uniform(0, centre=1), Uniform(1.5)


@dataclass(frozen=True, kw_only=True)
class TrainingCase(ScenarioCase):
    training: Training

    @property
    def types(self) -> list[TensorType]:
        return self.training.graph.types

    @property
    def ops(self) -> list[str]:
        return [step.op for step in self.training.graph.steps]

    @property
    def requested_types(self) -> list[TensorType]:
        requested, types = self.training.graph.requested_types, self.types
        for parameter in self.training.parameters:
            own = types[parameter.number]
            requested += [own.laid_out(parameter.gradient), own.laid_out(parameter.state), own]
        return requested

    def _own_tags(self) -> Iterator[str]:
        yield from ("grad", *graph_tags(self.training.graph))
        if self.training.accumulate > 1:
            yield "accumulation"
        if self.training.native:
            yield "native"

    @property
    def fed_types(self) -> list[TensorType]:
        return self.training.fed_types

    def wanted_inputs(self) -> Iterator[UniformFloats | Labels]:
        name, types = self.id, iter(self.fed_types)
        for variable in self.training.variables:
            yield UniformFloats(f"{name}#{variable.name}", next(types), variable.start)
        yield UniformFloats(name, next(types), _ONE)
        for microbatch in range(self.training.microbatches):
            for field in self.training.fed_fields:
                key = f"{name}#{field.name}#{microbatch}"
                if not field.below:
                    yield UniformFloats(key, next(types), _SAMPLES)
                else:
                    yield Labels(
                        key, next(types), field.below, self._ignored(field.number, microbatch)
                    )

    @property
    def counts(self) -> list[int]:
        """How many terms each microbatch's loss has, where it has targets; else 1 for each."""
        targets, microbatches = self.training.targets, range(self.training.microbatches)
        if targets is None:
            return [1 for _ in microbatches]
        return [self.types[targets].size - self._ignored(targets, each) for each in microbatches]

    def _ignored(self, field: int, microbatch: int) -> int:
        """How many of the first targets: never all, and never as many as the microbatch before."""
        if self.data != "ignored" or field != self.training.targets:
            return 0
        (rows,) = self.types[field].shape
        return (rows - 1, 0, rows // 2)[microbatch % 3]

    def _unmet_need(self, recipe: Recipe) -> str:
        if recipe.ignored != "some":
            return super()._unmet_need(recipe)
        if self.training.targets is None:
            return "targets; use it on a scenario with a cross-entropy"
        return ""

    @property
    def timeout_factor(self) -> int:
        return 4  # It is many programs.

    def execute(self, rank: Rank) -> NativeRecords:
        """A record after each step, and one after an evaluation."""
        run = self.training
        variables, one, microbatches = unpack_feed(run, rank.place_inputs(), self.counts)
        if any(field.drawn for field in run.fields):
            rank.seed(0, generator=False)
        trainer = rank.trainer(run, variables, one)
        for first in range(0, len(microbatches), run.accumulate):
            record, filled = dict[str, Any](), list[Microbatch[Any]]()
            for at, microbatch in enumerate(microbatches[first:][: run.accumulate]):
                drawn = {field: self._draw(rank, field) for field in run.fields if field.drawn}
                record |= {draw_name(field.name, at): x for field, x in drawn.items()}
                fields = {**microbatch.fields, **{field.number: x for field, x in drawn.items()}}
                filled.append(replace(microbatch, fields=fields))
            if first < run.steps * run.accumulate:
                record |= trainer.step(filled).named(run)
            elif (result := trainer.evaluate(*filled)) is not None:
                record[EVALUATION] = result
            yield record

    def _draw(self, rank: Rank, field: Field) -> Any:
        arguments = {"low": 0, "high": field.below, "out": self.types[field.number]}
        return rank.forward(lambda _: [rank.apply("randint", **arguments)], [], outputs=1)[0]

    def progress_note(self, records_read: int) -> str:
        return f"in step {records_read + 1}"

    def _faults(self, feed: Feed, records: Sequence[Record]) -> Iterator[Verdict]:
        return training_faults(self.training, feed, self.counts, records)

    def demo(self, feed: Feed, verdict: Verdict) -> Demo:
        run = self.training
        if verdict.subject and verdict.subject.step < run.steps:
            run = replace(run, steps=verdict.subject.step + 1, evaluation=None)
        targets = -1 if run.targets is None else run.targets
        ignored = [self._ignored(targets, each) for each in range(run.microbatches)]
        return TrainingDemo(verdict, run, ignored)

    @property
    def shrinks_for_script(self) -> bool:
        return True

    def explain(self, rule: str, feed: Callable[[], Feed]) -> Iterator[str]:
        run = self.training
        yield from (self.id, self.variant.scenario.meaning)
        steps = f"{run.steps} step{'s' * (run.steps > 1)}"
        microbatches = f", each of {run.accumulate} microbatches" if run.accumulate > 1 else ""
        yield f"{steps} of {run.optimizer}{microbatches}, on the loss _{run.loss}"
        if run.loss_scale != 1:
            yield f"the loss is scaled by {run.loss_scale:g}"
        if run.clip:
            yield f"gradients are clipped to a global norm of {run.clip:g}"
        yield from (f"{x.name} becomes _{x.successor} after each microbatch" for x in run.buffers)
        if run.evaluation is not None:
            yield f"_{run.evaluation} is evaluated after the last step"
        yield ""
        for number, value in enumerate(run.graph.values):
            made = run.names.get(number, "")
            if isinstance(value, Step):
                made = shown_call(value, (f"_{n}" for n in value.operands))
            yield f"  _{number} = {made}: {value.type} on mesh {value.type.mesh}"
        yield ""
        for p in run.parameters:
            yield f"  {p.name} keeps its gradient as {p.gradient}, and is updated as {p.state}"
        yield from ("", f"its collectives: sbpcheck plan {self.id}")

    def plan(self, rule: str, free_inputs: Set[int]) -> Plan:
        return replace(plan_training(self.training, rule), id=self.id)
