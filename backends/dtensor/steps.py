"""How a case's ops are called in each mode, and which call an error belongs to."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial, update_wrapper
from typing import Any

import torch

from sbpcheck.backends.dtensor.compiling import Compiler, NeedsTensorsError, Recording
from sbpcheck.backends.dtensor.refusals import VIEWS, Call, noting
from sbpcheck.backends.protocol import Program

Ops = Mapping[str, Callable[..., Any]]


def untraced(function: Callable[..., Any]) -> Callable[..., Any]:
    """For what a subclass's op may call. Dynamo can trace none of sbpcheck's own types."""
    disable: Callable[..., Callable[..., Any]] = torch.compiler.disable
    return disable(function)


class Steps:
    """The adapter's ops translate their arguments, and then give the call of torch to `run`."""

    def __init__(self) -> None:
        self._recording: Recording | None = None  # while a program is written down
        self._compiler: Compiler | None = None  # while one is compiled step by step
        self._gradient_of: Call | None = None  # while autograd is at the user's cast or view

    @property
    def compiling(self) -> bool:
        return bool(self._recording or self._compiler)

    def run(self, call: Callable[..., Any], *operands: Any, **arguments: Any) -> Any:
        if self._recording:
            return self._recording.write(call, *operands, **arguments)
        if self._compiler:
            call = self._compiler.compiled(call, fullgraph=True)
        return call(*operands, **arguments)

    def watched(self, ops: Ops, built_in: bool) -> Ops:
        """What is no mapping or no function stays as it is, for the runner to report."""
        if not isinstance(ops, Mapping):
            return ops
        return {
            name: op
            if isinstance(op, _Watched) or not callable(op)
            else _Watched(op, partial(self._call, name, op, built_in), name * built_in)
            for name, op in ops.items()
        }

    def as_one_graph(
        self, program: Program[Any], inputs: Sequence[Any], compiler: Compiler
    ) -> Callable[[], list[Any]]:
        """Raises `NeedsTensorsError`, before any step has run, if it cannot be one."""
        self._recording = recording = Recording()
        try:
            return recording.compiled(program(inputs), compiler)
        finally:
            self._recording = None

    def step_by_step(
        self, program: Program[Any], inputs: Sequence[Any], compiler: Compiler
    ) -> list[Any]:
        self._compiler = compiler
        try:
            return compiler.run(partial(program, inputs))
        finally:
            self._compiler = None

    def backward_pass(self, tensors: Sequence[Any]) -> AbstractContextManager[None]:
        """For the notes on its errors. `tensors` are those whose layouts the user has seen."""
        self._gradient_of = None
        return noting(lambda: self._gradient_of or Call(operands=tensors, backward=True))

    def _call(
        self, name: str, op: Callable[..., Any], built_in: bool, /, *operands: Any, **arguments: Any
    ) -> Any:
        asked, compiler = Call(name, operands, arguments), self._compiler
        if self._recording:
            if not built_in:
                raise NeedsTensorsError
            self._recording.asked = asked
        elif name in (*VIEWS, "slice"):
            # A graph cannot return a view of its input, and one graph for all steps would not.
            self._compiler = None
        elif compiler and not built_in:
            # What Dynamo cannot trace of a subclass's Python runs eagerly, and is no failure.
            op = compiler.compiled(op, fullgraph=False)
        try:
            with noting(lambda: asked):
                result = op(*operands, **arguments)
            if (name == "cast" or name in VIEWS) and not self.compiling:
                self._watch_gradient(result, asked)
        finally:
            self._compiler = compiler
        return result

    def _watch_gradient(self, result: Any, asked: Call) -> None:
        node = getattr(result, "grad_fn", None)
        if node is not None and result is not asked.operands[0]:
            # Without the operands, which the node would keep alive.
            node.register_prehook(partial(self._reach, replace(asked, operands=(), backward=True)))
            node.register_hook(partial(self._reach, None))

    def _reach(self, call: Call | None, *_gradients: Any) -> None:
        self._gradient_of = call


def is_built_in(op: object, name: str) -> bool:
    """Whether what a subclass's `ops` has under a name is the adapter's own op of that name."""
    return isinstance(op, _Watched) and op.built_in_as == name


class _Watched:
    """It has the op's signature, from which the runner learns what the op takes."""

    def __init__(self, op: Callable[..., Any], call: Callable[..., Any], built_in_as: str) -> None:
        update_wrapper(self, op, updated=())
        self._call, self.built_in_as = call, built_in_as

    @untraced
    def __call__(self, /, *operands: Any, **arguments: Any) -> Any:
        return self._call(*operands, **arguments)
