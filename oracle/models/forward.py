"""The first module whose output is wrong."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from sbpcheck.oracle.judge.comparing import FEW_DRAWS
from sbpcheck.oracle.models.arrangements import Expected, Finding, Form, describe, find_form
from sbpcheck.oracle.models.axes import NamedMesh
from sbpcheck.oracle.models.baseline import ModelBaseline
from sbpcheck.oracle.models.tasks import Output
from sbpcheck.oracle.tensors.dtypes import Array, precision, widen

_Calls: TypeAlias = dict[str, list[Output]]  # by the module's name on one device
_MOST_REORDERED = 8  # calls of one module


@dataclass(frozen=True)
class Traced:
    """One rank's run with hooks."""

    outputs: Sequence[Output]
    names: Mapping[str, str]  # of its modules, on one device
    weights: frozenset[str]  # the one-device parameters of which it holds any element


@dataclass(frozen=True, eq=False)
class Judged:
    output: Output  # on one device
    finding: Finding
    want: Expected


@dataclass(frozen=True)
class FirstWrong:
    module: str
    words: str
    details: list[str]
    suspects: list[str]  # it and the module before it, whose weights may tell more
    spreads: bool  # whether the last output is wrong too


def first_wrong_output(
    baseline: ModelBaseline, step: int, mesh: NamedMesh, ranks: Sequence[Traced]
) -> FirstWrong | None:
    own, *draws = (baseline.outputs(step, draw) for draw in (None, *range(FEW_DRAWS)))
    # A listed batch has a run of its own on one device, and is held to that.
    data = mesh.axes(baseline.built.data_axes) if baseline.built.listed_batches else []
    axes = [axis for axis in range(len(mesh.shape)) if axis not in data]
    found = []
    for batch, group in enumerate(mesh.grid.groups(axes)):
        outputs = [each[batch] for each in (own, *draws)]
        tracer = _Tracer(baseline, mesh, axes, [ranks[rank] for rank in group])
        found.append(_first_wrong(list(tracer.judged(outputs[0], outputs[1:]))))
    return next(filter(None, found), None)


class _Tracer:
    def __init__(
        self, baseline: ModelBaseline, mesh: NamedMesh, axes: list[int], ranks: Sequence[Traced]
    ) -> None:
        self._modules, self._rounding = baseline.built.modules, 2.0 ** -precision(baseline.dtype)
        self._axes = [(mesh.names[axis], mesh.shape[axis]) for axis in axes]
        self._ranks, self._calls = ranks, [_by_module(x.outputs, x.names) for x in ranks]

    def judged(self, own: Sequence[Output], draws: Sequence[Sequence[Output]]) -> Iterator[Judged]:
        """Each output that can be compared, by its worst tensor."""
        calls, *others = (_by_module(each, None) for each in (own, *draws))
        for output in own:
            name = output.module
            if output.number not in (numbers := [call.number for call in calls[name]]):
                continue
            turn, count = numbers.index(output.number), len(numbers)
            alike = [each[name][turn] for each in others if len(each.get(name, ())) == count]
            each = []
            for n in range(len(output.tensors)):
                want = self._expected(output, alike, n)
                if want and (finding := self._find(output, turn, count, n, want)):
                    each.append(Judged(output, finding, want))
            if each:
                yield max(each, key=lambda judged: judged.finding.form.value)

    def _expected(self, output: Output, draws: Sequence[Output], n: int) -> Expected | None:
        if (x := output.tensors[n]) is None or not x.size or not np.isfinite(x).all():
            return None
        right, others = widen(x), [each.tensors[n] for each in draws if len(each.tensors) > n]
        errors = [np.abs(widen(y) - right) for y in others if y is not None and y.shape == x.shape]
        if not errors:  # Its shape depends on the values, as that of an expert's output does.
            return None
        errors.append(np.abs(right) * self._rounding)
        typical = max(float(np.sqrt(np.mean(each**2))) for each in errors)
        return Expected(right, typical, max(float(each.max()) for each in errors))

    def _find(self, own: Output, turn: int, count: int, n: int, want: Expected) -> Finding | None:
        """A module's calls may come in another order, as when a model loops over a set."""
        first = self._find_at(own, turn, count, n, want)
        if not first or first.form != Form.WRONG or count > _MOST_REORDERED:
            return first
        others = (self._find_at(own, x, count, n, want) for x in range(count) if x != turn)
        return next((each for each in others if each and each.clearly_right), first)

    def _find_at(
        self, own: Output, turn: int, count: int, n: int, want: Expected
    ) -> Finding | None:
        """A pipeline's first call of a module may be just to learn its shapes."""
        stages = self._stages(own.module)
        findings = []
        for skipped in (0, count):
            held = [
                _microbatches(calls.get(own.module, [])[skipped:], own, turn, count, n)
                for calls in self._calls
            ]
            findings.append(find_form(held, self._axes, stages, want))
        return min(filter(None, findings), key=lambda x: x.form.value, default=None)

    def _stages(self, module: str) -> list[str]:
        held = np.empty(len(self._ranks), object)
        held[:] = [rank.weights.intersection(self._modules[module]) for rank in self._ranks]
        grid = held.reshape([size for _, size in self._axes])
        return [
            name
            for axis, (name, _) in enumerate(self._axes)
            if np.any(grid != np.take(grid, [0], axis))
        ]


def _by_module(outputs: Sequence[Output], names: Mapping[str, str] | None) -> _Calls:
    """Of a wrapper and what it wraps, the wrapper counts."""
    named = {x.number: x.module if names is None else names.get(x.module) for x in outputs}
    calls: _Calls = {}
    for output in outputs:
        name = named[output.number]
        if name is not None and name not in map(named.get, output.enclosing):
            calls.setdefault(name, []).append(output)
    return calls


def _microbatches(calls: list[Output], own: Output, turn: int, count: int, n: int) -> Array | None:
    """One rank's tensor `n` of a module's call, joined over the times that it ran the model."""
    if not calls or len(calls) % count or any(len(x.tensors) != len(own.tensors) for x in calls):
        return None
    each = [x for call in calls[turn::count] if (x := call.tensors[n]) is not None]
    if len(each) < len(calls) // count or len({x.shape[1:] for x in each}) > 1:
        return None
    return widen(each[0] if len(each) == 1 else np.concatenate(np.atleast_1d(*each)))


def _first_wrong(judged: Sequence[Judged]) -> FirstWrong | None:
    """An output may differ by design, as without its bias. Then one around it is right again."""
    right = {x.output.number for x in judged if x.finding.clearly_right}
    wrong = [
        x for x in judged if x.finding.form == Form.WRONG and right.isdisjoint(x.output.enclosing)
    ]
    if not wrong:
        last = judged[-1] if judged else None
        source = last and _source(judged, len(judged))
        return FirstWrong(source[0], source[1], [], [source[0]], False) if source else None
    first, before = wrong[0], judged.index(wrong[0])
    words, worst = describe(first.finding.assembly, first.want)
    module, source = first.output.module, _source(judged, before)
    suspects = [module, *(x.output.module for x in judged[max(before - 2, 0) : before])]
    if source and not module:  # The model itself has no name to give.
        module, words = source
    elif source:
        words += f"; before it, in the output of {source[0]}, {source[1]}"
    return FirstWrong(module, words, [worst], suspects, not judged[-1].finding.clearly_right)


def _source(judged: Sequence[Judged], end: int) -> tuple[str, str] | None:
    """The module since which all outputs before `end` have been summands, or out of order."""
    start = end
    while start and _oddity(judged[start - 1].finding):
        start -= 1
    if start == end or not judged[start].output.module:
        return None
    return judged[start].output.module, _oddity(judged[start].finding)


def _oddity(finding: Finding) -> str:
    if finding.form == Form.SUMMANDS:
        axes = " and ".join(finding.assembly.summed)
        return f"each rank holds a summand that was never reduced over {axes}"
    if finding.form == Form.PERMUTED and finding.whole_on_each:
        return "rows or columns are in the wrong place"
    return ""
