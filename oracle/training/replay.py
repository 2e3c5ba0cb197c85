"""One step of training on one device, from the state that the backend had before it."""

from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sbpcheck.oracle.judge.reference import Reference
from sbpcheck.oracle.ops.calls import Calls
from sbpcheck.oracle.ops.references import Bounds
from sbpcheck.oracle.ops.tape import TapeEngine
from sbpcheck.oracle.tensors.dtypes import Array
from sbpcheck.oracle.tensors.layout import Layout
from sbpcheck.oracle.tensors.tensor import TensorType
from sbpcheck.oracle.training.description import Parameter
from sbpcheck.oracle.training.loop import Loop
from sbpcheck.oracle.training.progress import EVALUATION, LOSS, NORM, Microbatch, part_name

# Machinery weighs and averages over ranks and microbatches in ways of its own.
_AVERAGING_ROUNDINGS = 16
# Frameworks keep rates, betas and loss scales in f32, whatever the dtype of the tensors.
_SETTING_ERROR = 2.0**-22
_CLIPPING_EPS = 1e-6  # PyTorch and OneFlow add this to the norm.


@dataclass(frozen=True, eq=False)
class Wanted:
    """A tensor that the step makes."""

    role: str
    name: str
    want: Reference
    promise: tuple[Parameter, Layout] | None = None  # whose tensor it is, and its layout
    before: Array | None = None  # of a parameter


class Replay:
    """Once a tensor has been asked for and judged, the backend's own takes its place."""

    def __init__(
        self,
        start: Loop[Reference],
        engine: Bounds,
        read: Set[str],
        own: Callable[[str, TensorType], Reference],
    ) -> None:
        """`read` has the names of the backend's tensors, and `own` gives their values."""
        self.training, self._engine, self._read, self._own = start.training, engine, read, own
        self.loop = Loop(start.training, TapeEngine(engine.apply), start.variables, start.one)
        self.loop.state, self.loop.steps_done = dict(start.state), start.steps_done

    def wanted(self, microbatches: Sequence[Microbatch[Reference]]) -> Iterator[Wanted]:
        if self.loop.steps_done == self.training.steps:
            yield Wanted("evaluation", EVALUATION, self.loop.evaluate(*microbatches))
            return
        loss, gradients = self.loop.accumulate(microbatches)
        yield Wanted("loss", LOSS, self._averaged(loss))
        for p in self.training.parameters:
            name, want = part_name("gradient", p.name), self._averaged(gradients[p.name])
            if self.training.loss_scale != 1:
                want = self._off_by_share(want, _SETTING_ERROR)
            if name in self._read:
                yield Wanted("gradient", name, want, (p, p.gradient))
                want = self._own(name, want.type)
            gradients[p.name] = want
        if self.training.clip:
            norm = self.loop.norm(gradients)
            if NORM in self._read:
                yield Wanted("norm", NORM, self._averaged(norm))
                norm = self._own(NORM, norm.type)
            norm = self._engine.off_by(norm, np.array(_CLIPPING_EPS))
            gradients = self.loop.clipped(gradients, norm)
        yield from self._updated(gradients)
        for buffer in self.training.buffers:
            want = self._off_by_share(self.loop.variables[buffer.name], _SETTING_ERROR)
            yield Wanted("buffer", buffer.name, self._averaged(want))
            self.loop.variables[buffer.name] = self._own(buffer.name, want.type)

    def _updated(self, gradients: Mapping[str, Reference]) -> Iterator[Wanted]:
        loop, before = self.loop, dict(self.loop.variables)
        exact, inexact = loop.ops, Calls(self._with_inexact_settings)
        loop.ops = inexact
        loop.update(gradients)
        loop.ops = exact
        for p in self.training.parameters:
            for at, part in enumerate(self.training.optimizer.state):
                name, want = part_name(part, p.name), loop.state[p.name][at]
                yield Wanted("state", name, want, (p, p.state))
                loop.state[p.name][at] = self._own(name, want.type)
            want, layout = loop.variables[p.name], loop.type_of(p).known_layout
            if state := loop.state[p.name]:  # Adam would magnify the bound of a small gradient.
                optimizer = self.training.optimizer
                want = optimizer.moved(inexact, before[p.name], state, loop.steps_done)
            yield Wanted("parameter", p.name, want, (p, layout), before[p.name].value)
            loop.variables[p.name] = self._own(p.name, want.type)

    def _with_inexact_settings(self, op: str, *operands: Reference, **arguments: Any) -> Reference:
        result: Reference = self._engine.apply(op, *operands, **arguments)
        share = _SETTING_ERROR * self.training.optimizer.sensitivity
        return (
            self._off_by_share(result, share) if op == "mul" and "scalar" in arguments else result
        )

    def _averaged(self, x: Reference) -> Reference:
        terms = replace(x.as_terms, grain=np.zeros(x.type.shape))
        return self._engine.rounded(x.rounded(terms, _AVERAGING_ROUNDINGS))

    def _off_by_share(self, x: Reference, share: float) -> Reference:
        return self._engine.off_by(x, np.asarray(share * x.as_terms.size))
