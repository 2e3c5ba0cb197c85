"""From a program with layouts on some tensors to one with all, and with the casts that it needs.

A beam search picks, for each step, operand layouts that meet a signature. It wants the fewest
bytes in the forward pass, and then the fewest collectives and casts. An input with no layout fits
the other operands of its first step: it is split where they are, and makes no new split.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import product

from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.ops.inference import signature
from sbpcheck.oracle.ops.primitives.definition import non_partial_entries
from sbpcheck.oracle.ops.registry import OPS
from sbpcheck.oracle.plans.collectives import Collective, of_cast
from sbpcheck.oracle.plans.schedule import priced
from sbpcheck.oracle.programs.graph import Input, Step, Value, add_step
from sbpcheck.oracle.tensors.layout import B, Entry, Layout, Partial
from sbpcheck.oracle.tensors.mesh import Mesh
from sbpcheck.oracle.tensors.splits import IndivisibleError, regions
from sbpcheck.oracle.tensors.tensor import TensorType

_BEAM, _MOST_CROSSED = 48, 1000

_Cost = tuple[int, ...]
_Types = tuple[TensorType, ...]


@dataclass(frozen=True)
class Completed:
    values: list[Value]
    numbers: list[int]  # for each value of the sketch, its number among these
    layouts: list[TensorType]  # for each of these values, its type with a layout


@dataclass(frozen=True)
class _Draft:
    cost: _Cost
    # For each value that is still needed: the type that it is made in, and then its copies'.
    held: Mapping[int, _Types]
    choices: tuple[tuple[_Types, _Types], ...]  # each step's operands and results


def complete(sketch: Sequence[Value], rule: str) -> Completed:
    """An input may have no layout, and an operand may be on another mesh than its step."""
    steps = [(n, value) for n, value in enumerate(sketch) if isinstance(value, Step)]
    given = {n: (x.type,) for n, x in enumerate(sketch) if isinstance(x, Input) and x.type.layout}
    for (tensor,) in given.values():
        regions(tensor, rule)
    last_use = {operand: n for n, step in steps for operand in step.operands}
    beam = [_Draft((0,) * 5, given, ())]
    for number, step in steps:
        options = _Options(step, [sketch[n].type for n in step.operands], rule)
        best: dict[object, _Draft] = {}
        for draft in sorted(
            (after for before in beam for after in _continued(before, number, options)),
            key=lambda draft: draft.cost,
        ):
            live = {n: types for n, types in draft.held.items() if last_use.get(n, 0) > number}
            best.setdefault(frozenset(live.items()), replace(draft, held=live))
        if not (beam := [*best.values()][:_BEAM]):
            raise InputError(
                f"the split rule {rule} leaves {step.op} no layouts; use lengths that divide"
            )
    return _written(sketch, steps, beam[0])


class _Options:
    """The operand layouts that one step may run on."""

    def __init__(self, step: Step, operands: Sequence[TensorType], rule: str) -> None:
        self.step, self.rule = step, rule
        mesh = operands[0].mesh if OPS[step.op].lays_out and operands else step.type.mesh
        self._whole = [x.laid_out(Layout.broadcast(mesh), mesh) for x in operands]
        self.fitting, self.outcome = cache(self._fitting), cache(self._outcome)

    def around(self, held: Sequence[TensorType | None]) -> Iterator[_Types]:
        """Those that meet a signature; and the operands as they are, if it communicates itself."""
        own = [
            x if x and x.mesh == y.mesh else None for x, y in zip(held, self._whole, strict=True)
        ]
        fitting = []
        if not OPS[self.step.op].lays_out and "inplace" not in self.step.keywords:
            fitting = self.fitting(tuple(_partials(x, self._whole[0].mesh) for x in own))
        uncast = [
            types
            for types in fitting
            if all(x in (None, y) for x, y in zip(held, types, strict=True))
        ]
        if None in held and uncast:
            yield from uncast
            return
        yield from fitting
        choices = [[x] if x else _plain_types(y) for x, y in zip(own, self._whole, strict=True)]
        few = math.prod(map(len, choices)) <= _MOST_CROSSED
        yield from product(*choices) if few else [tuple(each[0] for each in choices)]

    def _fitting(self, partials: tuple[tuple[Entry, ...], ...]) -> list[_Types]:
        """A partial may stay. A new one would only put the traffic off."""
        rows = []
        for axis in range(self.step.type.mesh.ndim):
            entries = [
                [*non_partial_entries(x), *{own[axis]} - {B}]
                for x, own in zip(self._whole, partials, strict=True)
            ]
            crossed = (
                list(product(*entries))
                if math.prod(map(len, entries)) <= _MOST_CROSSED
                else [
                    (entry,) * len(entries)
                    for entry in entries[0]
                    if all(entry in e for e in entries)
                ]
            )
            rows.append([row for row in crossed if self._fit({axis: row})])
        return [types for picks in product(*rows) if (types := self._fit(dict(enumerate(picks))))]

    def _fit(self, rows: Mapping[int, Sequence[Entry]]) -> _Types | None:
        with suppress(InputError):
            types = tuple(
                x.laid_out(Layout(rows[a][at] if a in rows else B for a in range(x.mesh.ndim)))
                for at, x in enumerate(self._whole)
            )
            if signature(self.step.op, *types, rule=self.rule, **self.step.keywords):
                return types
        return None

    def _outcome(self, operands: _Types) -> tuple[_Types, _Cost] | None:
        try:
            for x in operands:
                regions(x, self.rule)
            results, collectives = priced(self.step, operands, self.rule)
        except IndivisibleError:
            return None
        # Casts that the plan shows are better than the same ones inside a step.
        step = self.step
        shown = OPS[step.op].lays_out or signature(
            step.op, *operands, rule=self.rule, **step.keywords
        )
        hidden, splits = 0 if shown else 2 * len(operands) + 1, sum(map(_splits, results))
        return tuple(results), (_bytes(collectives), _rounds(collectives), hidden, splits, 0)


def _splits(x: TensorType) -> int:
    return sum(entry != B for entry in x.known_layout)


def _partials(x: TensorType | None, mesh: Mesh) -> tuple[Entry, ...]:
    layout = x.known_layout if x else Layout.broadcast(mesh)
    return tuple(entry if isinstance(entry, Partial) else B for entry in layout)


def _plain_types(x: TensorType) -> list[TensorType]:
    return [
        x.laid_out(Layout(each)) for each in product(non_partial_entries(x), repeat=x.mesh.ndim)
    ]


def _continued(draft: _Draft, number: int, options: _Options) -> Iterator[_Draft]:
    step = options.step
    own = [draft.held[n][0] if n in draft.held else None for n in step.operands]
    for operands in dict.fromkeys(options.around(own)):
        if not (outcome := options.outcome(operands)):
            continue
        held, costs = dict(draft.held), [draft.cost, outcome[1]]
        for n, wanted in zip(step.operands, operands, strict=True):
            if n not in held:
                held[n] = (wanted,)
                costs.append((0, 0, 0, 0, -_splits(wanted)))
            elif wanted not in held[n]:
                costs.append(_cast_cost(held[n][0], wanted, options.rule))
                held[n] += (wanted,)
        held |= {number + at: (result,) for at, result in enumerate(outcome[0])}
        cost = tuple(map(sum, zip(*costs, strict=True)))
        yield _Draft(cost, held, (*draft.choices, (operands, outcome[0])))


@cache
def _cast_cost(x: TensorType, target: TensorType, rule: str) -> _Cost:
    """A partial is priced as if all-reduced, or open inputs would be split just to save on that."""
    kept = target.known_layout if x.mesh == target.mesh else Layout.broadcast(x.mesh)
    pairs = list(zip(x.known_layout, kept, strict=True))
    reduced = x.laid_out(Layout(B if isinstance(a, Partial) and a != b else a for a, b in pairs))
    collectives = [*of_cast(x, reduced, rule), *of_cast(reduced, target, rule)]
    return _bytes(collectives), _rounds(collectives), 1 + (x != reduced != target), 0, 0


def _bytes(collectives: Sequence[Collective]) -> int:
    return sum(sum(each.bytes_sent.values()) for each in collectives)


def _rounds(collectives: Sequence[Collective]) -> int:
    """How often a rank takes part in one."""
    return sum(len(each.ranks) for each in collectives)


def _written(
    sketch: Sequence[Value], steps: Sequence[tuple[int, Step]], draft: _Draft
) -> Completed:
    values, layouts = list[Value](), list[TensorType]()
    copies: dict[int, dict[TensorType, int]] = {}  # by the sketch's number; the original is first

    def place(n: int, tensor: TensorType) -> None:
        copies[n] = {tensor: len(values)}
        values.append(Input(tensor))
        layouts.append(tensor)

    def cast(n: int, wanted: TensorType) -> None:
        arguments = {"to": wanted.known_layout, "mesh": wanted.mesh}
        add_step(values, "cast", [next(iter(copies[n].values()))], arguments)  # type: ignore[arg-type]
        copies[n][wanted] = len(values) - 1
        layouts.append(wanted)

    for (number, step), (operands, results) in zip(steps, draft.choices, strict=True):
        pairs = list(zip(step.operands, operands, strict=True))
        # In an id, an input stands right before the step that first uses it.
        for n, wanted in sorted(pairs, key=lambda pair: pair[0] not in copies):
            if n not in copies and sketch[n].type.layout and sketch[n].type != wanted:
                place(n, sketch[n].type)
            if n in copies and wanted not in copies[n]:
                cast(n, wanted)
        for n, wanted in pairs:
            if n not in copies:
                place(n, wanted)
            elif wanted not in copies[n]:  # An open input that one step takes in two layouts.
                cast(n, wanted)
        add_step(values, step.op, [copies[n][wanted] for n, wanted in pairs], step.keywords)
        layouts += results
        copies |= {
            number + at: {x: len(values) - len(results) + at} for at, x in enumerate(results)
        }
    return Completed(values, [next(iter(copies[n].values())) for n in range(len(sketch))], layouts)
