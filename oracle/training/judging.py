"""Is each step of a training run what one device makes of the backend's own previous state?"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from itertools import combinations, product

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
from sbpcheck.oracle.judge.comparing import MANY_DRAWS, Redraw, with_power
from sbpcheck.oracle.judge.feed import Feed
from sbpcheck.oracle.judge.reference import Reference
from sbpcheck.oracle.judge.verdict import Subject, Verdict
from sbpcheck.oracle.ops.noisy import Noisy
from sbpcheck.oracle.ops.references import BOUNDS, Bounds
from sbpcheck.oracle.ops.tape import TapeEngine
from sbpcheck.oracle.tensors.dtypes import Array, widen
from sbpcheck.oracle.tensors.layout import Layout, Split
from sbpcheck.oracle.tensors.mesh import Mesh, name_ranks
from sbpcheck.oracle.tensors.sharding import combine
from sbpcheck.oracle.tensors.splits import overlap, regions
from sbpcheck.oracle.tensors.tensor import TensorType
from sbpcheck.oracle.training.description import Training
from sbpcheck.oracle.training.loop import Loop
from sbpcheck.oracle.training.progress import (
    Microbatch,
    draw_name,
    part_name,
    unpack_feed,
)
from sbpcheck.oracle.training.replay import Replay, Wanted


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
        self.loop = Loop(training, TapeEngine(BOUNDS.apply), variables, one)
        self.conventions = feed.conventions
        self.record: Record = {}

    def faults(self, step: int, record: Record) -> Iterator[Verdict]:
        self.record, size = record, self.training.accumulate
        microbatches = self.microbatches[step * size :][:size]
        yield from self._draw_faults(microbatches)
        replay, redraw = self._replay(BOUNDS), self._redraws(microbatches)
        for wanted in replay.wanted(microbatches):
            judge = self._promised if wanted.promise else self._faults
            for check in judge(wanted, partial(redraw, wanted.name)):
                yield replace(check, subject=Subject(wanted.name, step=step))
        self.loop = replay.loop
        if step < self.training.steps:
            yield from self._hoarding_faults()

    def _replay(self, engine: Bounds) -> Replay:
        return Replay(self.loop, engine, self.record.keys(), self._own)

    def _redraws(
        self, microbatches: Sequence[Microbatch[Reference]]
    ) -> Callable[[str, int], Reference]:
        """Each draw replays the step just as far as the tensor that is being judged."""

        @cache
        def replayed(draw: int) -> Iterator[Wanted]:
            return self._replay(Noisy(draw, self.conventions)).wanted(microbatches)

        @lru_cache(maxsize=1 + MANY_DRAWS)
        def redraw(name: str, draw: int) -> Reference:
            return next(each.want for each in replayed(draw) if each.name == name)

        return redraw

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

    def _promised(self, wanted: Wanted, redraw: Redraw) -> Iterator[Verdict]:
        """With ops it has just that layout. Machinery must split it where that layout does."""
        assert wanted.promise is not None
        role, name, (parameter, layout) = wanted.role, wanted.name, wanted.promise
        promised = self.loop.type_of(parameter).laid_out(layout)
        if not self.training.native:
            yield from self._faults(
                replace(wanted, want=replace(wanted.want, type=promised)), redraw
            )
            return
        yield from self._faults(wanted, redraw)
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

    def _faults(self, wanted: Wanted, redraw: Redraw) -> Iterator[Verdict]:
        role, name, want = wanted.role, wanted.name, wanted.want
        claims = self._claims(name, want.type)
        mesh = next(iter(claims.values())).type.mesh if self._owned(name) else want.type.mesh
        if lacking := set(mesh.ranks) - claims.keys():
            yield wrong_tensor(role, "missing", f"{name} is not on {name_ranks(lacking)}")
        free = self.training.native or role in ("loss", "norm")
        want = replace(
            want, type=replace(want.type, mesh=mesh, layout=None if free else want.type.layout)
        )
        for fault in faults_of(role, name, want, claims, [], self.rule, redraw):
            if fault.excerpt and fault.basis == "measured":
                want = with_power(want, redraw)
            hints = (
                _multiple(self._own(name, want.type), want, wanted.before) if fault.excerpt else ()
            )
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
