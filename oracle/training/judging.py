"""Is each step of a training run what one device makes of the backend's own previous state?"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations, product
from typing import Any

import numpy as np

from sbpcheck.oracle.judge.claims import (
    Claims,
    Record,
    faults_of,
    joined,
    random_form_faults,
    wrong,
    wrong_tensor,
)
from sbpcheck.oracle.judge.feed import Feed
from sbpcheck.oracle.judge.reference import Reference, Terms
from sbpcheck.oracle.judge.verdict import Verdict
from sbpcheck.oracle.ops.calls import Calls
from sbpcheck.oracle.ops.references import reference_of
from sbpcheck.oracle.ops.tape import TapeEngine
from sbpcheck.oracle.tensors.dtypes import Array, widen
from sbpcheck.oracle.tensors.layout import Layout, Split
from sbpcheck.oracle.tensors.mesh import Mesh, name_ranks
from sbpcheck.oracle.tensors.sharding import combine
from sbpcheck.oracle.tensors.splits import overlap, regions
from sbpcheck.oracle.tensors.tensor import TensorType
from sbpcheck.oracle.training.description import Parameter, Training
from sbpcheck.oracle.training.loop import Loop
from sbpcheck.oracle.training.progress import (
    EVALUATION,
    LOSS,
    NORM,
    Microbatch,
    draw_name,
    part_name,
    unpack_feed,
)

# Machinery weighs and averages over ranks and microbatches in ways of its own.
_AVERAGING_ROUNDINGS = 16
# Frameworks keep rates, betas and loss scales in f32, whatever the dtype of the tensors.
_SETTING_ERROR = 2.0**-22
_CLIPPING_EPS = 1e-6  # PyTorch and OneFlow add this to the norm.


def training_faults(
    training: Training, feed: Feed, counts: Sequence[int], records: Sequence[Record]
) -> Iterator[Verdict]:
    """`counts` has the terms of each microbatch's loss.

    `records` has one for each step, and one for an evaluation.
    """
    run = Run(training, feed, counts)
    for step, record in enumerate(records):
        when = f"step {step + 1}" if step < run.training.steps else "after the last step"
        for fault in run.faults(step, record):
            yield replace(fault, reason=f"{when}: {fault.reason}")


class Run:
    """The oracle's loop. Each tensor that the backend has right takes the place of the oracle's."""

    def __init__(self, training: Training, feed: Feed, counts: Sequence[int]) -> None:
        self.graph, self.training, self.rule = training.graph, training, feed.rule
        fed = [Reference(x.type, value) for x, value in zip(feed.tensors, feed.values, strict=True)]
        variables, one, self.microbatches = unpack_feed(self.training, fed, counts)
        self._setting_error = _SETTING_ERROR * self.training.optimizer.sensitivity
        self.loop = Loop(training, TapeEngine(reference_of), variables, one)
        self.record: Record = {}

    def faults(self, step: int, record: Record) -> Iterator[Verdict]:
        self.record, size = record, self.training.accumulate
        microbatches = self.microbatches[step * size :][:size]
        yield from self._draw_faults(microbatches)
        if step == self.training.steps:
            yield from self._faults("evaluation", EVALUATION, self.loop.evaluate(*microbatches))
            return

        loss, gradients = self.loop.accumulate(microbatches)
        yield from self._faults("loss", LOSS, _averaged(loss))
        for p in self.training.parameters:
            name, gradients[p.name] = part_name("gradient", p.name), _averaged(gradients[p.name])
            if self.training.loss_scale != 1:
                gradients[p.name] = _widened(gradients[p.name], _SETTING_ERROR)
            if name in record:
                yield from self._promised("gradient", name, gradients[p.name], p, p.gradient)
                gradients[p.name] = self._own(name, gradients[p.name].type)
        if self.training.clip:
            norm = self.loop.norm(gradients)
            if NORM in record:
                yield from self._faults("norm", NORM, norm := _averaged(norm))
                norm = self._own(NORM, norm.type)
            gradients = self.loop.clipped(gradients, _widened(norm, absolute=_CLIPPING_EPS))
        yield from self._update_faults(gradients)
        for buffer in self.training.buffers:
            want = _widened(self.loop.variables[buffer.name], _SETTING_ERROR)
            yield from self._faults("buffer", buffer.name, _averaged(want))
            self.loop.variables[buffer.name] = self._own(buffer.name, want.type)

    def _update_faults(self, gradients: Mapping[str, Reference]) -> Iterator[Verdict]:
        loop, before = self.loop, dict(self.loop.variables)
        exact, inexact = loop.ops, Calls(self._with_inexact_settings)
        loop.ops = inexact
        loop.update(gradients)
        loop.ops = exact
        for p in self.training.parameters:
            for at, part in enumerate(self.training.optimizer.state):
                name, want = part_name(part, p.name), loop.state[p.name][at]
                yield from self._promised("state", name, want, p, p.state)
                loop.state[p.name][at] = self._own(name, want.type)
            want, own = loop.variables[p.name], loop.type_of(p).known_layout
            if state := loop.state[p.name]:  # Adam would magnify the bound of a small gradient.
                optimizer = self.training.optimizer
                want = optimizer.moved(inexact, before[p.name], state, loop.steps_done)
            yield from self._promised("parameter", p.name, want, p, own, before[p.name].value)
            loop.variables[p.name] = self._own(p.name, want.type)
        yield from self._hoarding_faults()

    def _hoarding_faults(self) -> Iterator[Verdict]:
        """To share out whole parameters is no split if one rank gets them all."""
        parts = self.training.optimizer.state[:1] if self.training.zero else ()
        for part, (mesh, parameters) in product(parts, self.loop.stages().items()):
            names = [part_name(part, parameter.name) for parameter in parameters]
            if len(names) > 1 and mesh.shape[self.training.data_axes[-1]] > 1:
                owners = (set(self.record[name] if self._owned(name) else ()) for name in names)
                for rank in sorted(set.intersection(*owners)):
                    reason = f"rank {rank} holds the {part} of every parameter, which must be split"
                    yield wrong_tensor("state", "layout", reason)

    def _with_inexact_settings(self, op: str, *operands: Reference, **arguments: Any) -> Reference:
        result: Reference = reference_of(op, *operands, **arguments)
        scaled = op == "mul" and "scalar" in arguments
        return _widened(result, self._setting_error) if scaled else result

    def _draw_faults(self, microbatches: list[Microbatch[Reference]]) -> Iterator[Verdict]:
        """What is drawn must be a tensor in range. It then fills its field."""
        for at, microbatch in enumerate(microbatches):
            fields = dict(microbatch.fields)
            for field in (field for field in self.training.fields if field.drawn):
                name, want = draw_name(field.name, at), self.graph.values[field.number].type
                yield from random_form_faults(name, want, self.record[name], self.rule)
                fields[field.number] = drawn = self._own(name, want)
                if not ((drawn.value >= 0) & (drawn.value < field.below)).all():
                    yield wrong("range", f"{name} are not all from 0 up to {field.below}")
            microbatches[at] = replace(microbatch, fields=fields)

    def _promised(
        self,
        role: str,
        name: str,
        want: Reference,
        parameter: Parameter,
        layout: Layout,
        before: Array | None = None,
    ) -> Iterator[Verdict]:
        """With ops it has just that layout. Machinery must split it where that layout does."""
        promised = self.loop.type_of(parameter).laid_out(layout)
        if not self.training.native:
            yield from self._faults(role, name, replace(want, type=promised), before)
            return
        yield from self._faults(role, name, want, before)
        claims = self._claims(name, promised)
        got = joined(claims, next(iter(claims.values())).type).type
        if any(claim.indirect for claim in claims.values()):
            return
        held = regions(got, self.rule)
        # Nothing but ZeRO makes a promise about gradients and state.
        for axis in range(len(layout)) if role == "parameter" else self.training.data_axes:
            if not isinstance(layout[axis], Split):
                continue
            for line in promised.mesh.groups([axis]):
                for a, b in combinations([rank for rank in line if rank in held], 2):
                    if overlap(held[a], held[b]) is not None:
                        yield wrong_tensor(
                            role,
                            "layout",
                            f"ranks {a} and {b} both hold the same elements of {name} "
                            f"({got.layout}), which must be split between them",
                        )

    def _faults(
        self, role: str, name: str, want: Reference, before: Array | None = None
    ) -> Iterator[Verdict]:
        claims = self._claims(name, want.type)
        mesh = next(iter(claims.values())).type.mesh if self._owned(name) else want.type.mesh
        if lacking := set(mesh.ranks) - claims.keys():
            yield wrong_tensor(role, "missing", f"{name} is not on {name_ranks(lacking)}")
        free = self.training.native or role in ("loss", "norm")
        want = replace(
            want, type=replace(want.type, mesh=mesh, layout=None if free else want.type.layout)
        )
        for fault in faults_of(role, name, want, claims, [], self.rule):
            hints = _multiple(self._own(name, want.type), want, before) if fault.excerpt else ()
            yield replace(fault, details=(*fault.details, *hints))

    def _owned(self, name: str) -> bool:
        """Whether ranks own it whole, as where an optimizer shares out whole parameters."""
        claims = self.record.get(name, {})
        alone = all(claim.type.mesh.ranks == (rank,) for rank, claim in claims.items())
        state = (
            part_name(part, p.name)
            for p in self.training.parameters
            for part in self.training.optimizer.state
        )
        return bool(claims) and alone and self.training.native and name in state

    def _claims(self, name: str, want: TensorType) -> Claims:
        claims = self.record.get(name, {})
        if not self._owned(name):
            return {rank: claim for rank, claim in claims.items() if rank in want.mesh.ranks}
        owners = Mesh((len(claims),), tuple(sorted(claims)))
        on_owners = {"mesh": owners, "layout": Layout.broadcast(owners)}
        return {r: replace(c, type=replace(c.type, **on_owners)) for r, c in claims.items()}  # type: ignore[arg-type]

    def _own(self, name: str, like: TensorType) -> Reference:
        """The backend's value, which is known to be a valid tensor."""
        claims = self._claims(name, like)
        got = joined(claims, next(iter(claims.values())).type)
        own = Reference.of_input(combine(got, self.rule), got, self.rule)
        return replace(own, type=like, partial=own.partial and got.type.mesh == like.mesh)


def _averaged(x: Reference) -> Reference:
    return x.rounded(replace(x.as_terms, grain=np.zeros(x.type.shape)), _AVERAGING_ROUNDINGS)


def _widened(x: Reference, relative: float = 0, absolute: float = 0) -> Reference:
    terms = x.as_terms
    error = terms.error + relative * terms.size + absolute
    return replace(x, terms=Terms(terms.size, np.zeros(x.type.shape), error))


def _multiple(got: Reference, want: Reference, before: Array | None) -> Iterator[str]:
    """Says so if all of it, or all of its change, is off by one factor."""
    start = 0 if before is None else widen(before)
    ours, theirs = (np.asarray(x.precise - start, np.float64) for x in (want, got))
    telling = np.abs(ours) > 10 * want.error
    if telling.any():
        ratios = theirs[telling] / ours[telling]
        ratio = float(np.median(ratios))
        if np.isfinite(ratio) and abs(ratio - 1) > 0.02 and np.allclose(ratios, ratio, rtol=0.03):
            yield f"{'it' if before is None else 'its change'} is {ratio:.3g} times what is right"
