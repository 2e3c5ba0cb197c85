"""A call: a user's function or an op of a framework's database, in one layout on one mesh."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from sbpcheck.oracle.calls.baseline import TRIALS, Baseline
from sbpcheck.oracle.calls.judging import TrialJudge
from sbpcheck.oracle.calls.one_device import NoBaselineError, results_of
from sbpcheck.oracle.calls.signature import DATABASE, CallName
from sbpcheck.oracle.cases.case import Case
from sbpcheck.oracle.cases.inputs import WantedInput
from sbpcheck.oracle.cases.named import NamedCase
from sbpcheck.oracle.cases.rank import NativeRecords, Rank
from sbpcheck.oracle.cases.recipes import DEFAULT_RECIPE
from sbpcheck.oracle.demos.calls import call_demo, rounder_call_feeds
from sbpcheck.oracle.demos.descriptions import CheckDemo, Demo
from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.judge.claims import Record
from sbpcheck.oracle.judge.feed import Feed
from sbpcheck.oracle.judge.verdict import Status, Verdict, is_failure
from sbpcheck.oracle.tensors.dtypes import Array, dtype_name, from_numpy_name
from sbpcheck.oracle.tensors.layout import B, Layout
from sbpcheck.oracle.tensors.mesh import Mesh, name_ranks
from sbpcheck.oracle.tensors.sharding import distribute
from sbpcheck.oracle.tensors.splits import region_shape, regions
from sbpcheck.oracle.tensors.tensor import TensorType, shape_name

T = TypeVar("T")
_FEWEST_BITS = 3  # of the summands of whole numbers


@dataclass(frozen=True)
class CallCase(NamedCase):
    """It runs twice: on the examples' own values, and on distinct ones."""

    on: Mesh
    inputs: tuple[TensorType, ...]
    grad: bool = False
    out: tuple[Layout, ...] = ()  # as in `Signature`
    data: str = DEFAULT_RECIPE
    seed: int = 0
    modes: tuple[str, ...] = field(default=(), compare=False)  # as in `Signature`

    @cached_property
    def name(self) -> str:
        parts = [self.called, self.on, *self.inputs, *(f"out={layout}" for layout in self.out)]
        sample = [f"sample={self.called.sample}"] * (self.called.sample is not None)
        return "/".join([*map(str, parts), *sample, *["backward=1"] * self.grad])

    @property
    def step_count(self) -> int:
        return 1 + self.grad

    @property
    def types(self) -> Sequence[TensorType]:
        """An op that takes no tensor is listed too, so that none is skipped in silence."""
        return self.inputs or [TensorType(np.dtype(bool), (0,), self.on, None)]

    @property
    def fed_types(self) -> list[TensorType]:
        return list(self.inputs) * len(TRIALS)

    def default_modes(self, own: Sequence[str], of_calls: Sequence[str]) -> Sequence[str]:
        return self.modes or of_calls

    def _own_tags(self) -> Iterable[str]:
        return ["grad"] * self.grad

    def wanted_inputs(self) -> Iterator[WantedInput]:
        raise InputError(f"{self.called} has its data only in a backend; use `sbpcheck run`")

    def own_feed(self, rule: str, baseline_of: Callable[[CallName, int], Baseline]) -> Feed:
        """The shared arrays are the positions of the gradients, and then the cotangents."""
        baseline = baseline_of(self.called, self.seed)
        self._check_fit(baseline, rule)
        values = [x for trial in baseline.trials for x in trial.inputs.values]
        tensors = [
            distribute(x, tensor, rule, f"{self.called}/{n}/{self.seed}", _bits(x, tensor))
            for n, (x, tensor) in enumerate(zip(values, self.fed_types, strict=True))
        ]
        cotangents = [x for trial in baseline.trials for x in trial.inputs.cotangents]
        shared = [np.array(baseline.wanted, np.int64), *cotangents]
        return Feed(values, tensors, rule, shared=shared, baseline=baseline)

    def _check_fit(self, baseline: Baseline, rule: str) -> None:
        signature, results = baseline.signature, results_of(baseline.trials[0].own)
        taken = [(from_numpy_name(x.dtype), x.shape) for x in signature.tensors]
        if taken != [(x.dtype, x.shape) for x in self.inputs]:
            names = ", ".join(f"{dtype_name(dtype)}:{shape_name(shape)}" for dtype, shape in taken)
            raise InputError(f"{self.id} does not fit the call, which takes {names}; list its ids")
        own = tuple(str(x.layout) for x in self.inputs), tuple(map(str, self.out))
        if own[1] != signature.out or (signature.layouts and own[0] not in signature.layouts):
            reason = "the check does not name these layouts"
            raise NoBaselineError(Verdict(Status.UNSUPPORTED, reason, symptom=reason))
        if len(self.out) not in (0, 1, len(results)):
            raise InputError(
                f"out has {len(self.out)} layouts, and the reference gives {len(results)} results; "
                "give one layout, or one for each"
            )
        for x, layout in zip(results, self.out * len(results), strict=False):
            try:
                claimed = TensorType(x.dtype, x.shape, self.on, None).laid_out(layout)
            except InputError as error:
                raise InputError(f"out does not fit the reference's result: {error}") from None
            regions(claimed, rule)

    @property
    def timeout_factor(self) -> int:
        """A framework may take ten seconds to plan one op of five tensors."""
        return 4 if self.suite == DATABASE else 1

    def execute(self, rank: Rank) -> NativeRecords:
        wanted, *cotangents = rank.shared
        positions = wanted.tolist() if self.grad else []
        return rank.run_call(self.called, self.out, positions, _for_each_trial(cotangents))

    def _faults(self, feed: Feed, records: Sequence[Record]) -> Iterator[Verdict]:
        """Examples may have ties, or hide a fault. So it is the last trial that must tell."""
        assert feed.baseline
        trials = zip(TRIALS, feed.baseline.trials, _for_each_trial(feed.tensors), strict=True)
        untold: list[Verdict] = []
        for number, (name, trial, fed) in enumerate(trials):
            tried = trial if self.grad else trial.without_gradients
            judge = TrialJudge(feed.baseline, tried, self.on, fed, self.out, feed.rule)
            forward, backward = records[2 * number : 2 * number + 2]
            untold = []
            for check in judge.checks({**forward, **backward}):
                if check.status == Status.NOT_RUN:
                    untold.append(replace(check, status=Status.UNSUPPORTED))
                elif is_failure(check.status):
                    yield replace(check, details=(*check.details, f"on {name}"))
                else:
                    yield check
        yield from untold

    def prefixes(self) -> Sequence[Case]:
        return [replace(self, grad=False)] * self.grad

    def on_one_rank(self) -> Case:
        return self._moved(Mesh.parse([1] * self.on.ndim), range(self.on.ndim))

    def simpler(self, rule: str) -> Iterator[Case]:
        if self.seed:
            yield self.with_data(self.data, 0)
        yield from self.prefixes()
        axes = range(self.on.ndim)
        for dropped in axes if self.on.ndim > 1 else ():
            kept = [axis for axis in axes if axis != dropped]
            if not any(x.known_layout.is_strided() for x in self.inputs):
                yield self._moved(Mesh.parse([self.on.shape[axis] for axis in kept]), kept)
        if (smallest := Mesh.parse([min(size, 2) for size in self.on.shape])) != self.on:
            yield self._moved(smallest, axes)
        for n, x in enumerate(self.inputs):
            for axis in (axis for axis in axes if x.known_layout[axis] != B):
                whole = replace(x, layout=x.known_layout.with_entry(axis, B))
                yield replace(self, inputs=(*self.inputs[:n], whole, *self.inputs[n + 1 :]))

    def _moved(self, mesh: Mesh, axes: Sequence[int]) -> "CallCase":
        def cut(layout: Layout) -> Layout:
            return Layout(layout[axis] for axis in axes)

        inputs = tuple(replace(x, mesh=mesh, layout=cut(x.known_layout)) for x in self.inputs)
        return replace(self, on=mesh, inputs=inputs, out=tuple(map(cut, self.out)))

    def demo(self, feed: Feed, verdict: Verdict) -> Demo:
        if self.suite == DATABASE:
            return call_demo(feed, verdict, self.on, self.grad)
        layouts = tuple(str(x.layout) for x in self.inputs)
        narrowed = {"meshes": [str(self.on)], "layouts": [layouts], "grad": self.grad}
        return CheckDemo(verdict, self.called, narrowed, self.inputs, self.world_size, self.seed)

    def rounder_feeds(self, feed: Feed) -> Iterator[Feed]:
        return rounder_call_feeds(feed) if self.suite == DATABASE else iter(())

    @property
    def shrinks_for_script(self) -> bool:
        return self.suite != DATABASE

    def explain(self, rule: str, feed: Callable[[], Feed]) -> Iterator[str]:
        yield self.id
        yield f"{self.called} on mesh {self.on} must give what it gives on one device."
        for n, x in enumerate(self.inputs):
            yield f"tensor {n} is {x}"
            held = {rank: shape_name(region_shape(r)) for rank, r in regions(x, rule).items()}
            for shape in dict.fromkeys(held.values()):
                yield f"  {shape} on {name_ranks(r for r in held if held[r] == shape)}"


def _for_each_trial(items: Sequence[T]) -> list[Sequence[T]]:
    count = len(items) // len(TRIALS)
    return [items[n * count : (n + 1) * count] for n in range(len(TRIALS))]


def _bits(x: Array, tensor: TensorType) -> int | None:
    """Summands of whole numbers stay small, as the call may turn each into a float."""
    if tensor.kind != "int":
        return None
    largest = max(int(x.max(initial=0)), -int(x.min(initial=0)))
    return max(largest.bit_length(), _FEWEST_BITS) if largest < 2**60 else None
