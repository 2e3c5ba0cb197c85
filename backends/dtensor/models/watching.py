"""Hooks on a model: its modules' outputs, its dtypes, and where it draws random numbers."""

import itertools
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Partial
from torch.utils import _pytree as pytree

from sbpcheck.backends.dtensor.models.reading import Model, array
from sbpcheck.backends.dtensor.observing import Observer
from sbpcheck.oracle.models.tasks import Output, Seen
from sbpcheck.oracle.tensors.dtypes import Array

_MOST_ELEMENTS = 2**25  # of the outputs that are kept


class Watcher(Observer):  # type: ignore[no-untyped-call]
    def __init__(self, model: Model, hooks: ExitStack) -> None:
        super().__init__()
        self._random: str | None = None
        self._backward: list[str] = []
        self._outputs: list[list[Output]] = []
        self._calls: list[tuple[int, str]] = []  # those under way, with their numbers
        self._numbers, self._room, self._tracing = itertools.count(), _MOST_ELEMENTS, False
        for name, module in model.modules.items():
            if not isinstance(module, torch.jit.ScriptModule):
                begin, end = partial(self._begin, name), partial(self._end, name)
                hooks.enter_context(module.register_forward_pre_hook(begin, prepend=True))
                hooks.enter_context(module.register_forward_hook(end))
        for name, x in model.parameters.items():
            if x.requires_grad and x.is_leaf:
                note = partial(self._note_gradient, name)
                hooks.enter_context(x.register_post_accumulate_grad_hook(note))  # type: ignore[no-untyped-call]

    def begin_batch(self, tracing: bool) -> None:
        self._tracing = tracing
        self._outputs += [[] for _ in range(tracing)]

    def seen(self) -> Seen:
        floats = [str(dtype).removeprefix("torch.") for dtype in self.floats]
        return Seen(floats, self._random, self.draws, self._backward, self._outputs)

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        self.seeded = False
        made = super().__torch_dispatch__(op, types, args, kwargs)
        # One random number decides whether a layer is dropped, and does so on every rank alike.
        if self._random is None and (self.draws or (self.seeded and made.numel() > 1)):
            self._random = self._calls[-1][1] if self._calls else ""
        return made

    def _begin(self, name: str, *_: Any) -> None:
        if not _recomputes():
            self._calls.append((next(self._numbers), name))

    def _end(self, name: str, _module: Any, _inputs: Any, returned: Any) -> None:
        if _recomputes() or not self._calls:
            return
        number, _ = self._calls.pop()
        if self._tracing:
            leaves = (x for x in pytree.tree_leaves(returned) if isinstance(x, torch.Tensor))
            tensors = [self._read(x) for x in leaves if x.is_floating_point()]
            self._outputs[-1].append(Output(name, [n for n, _ in self._calls], number, tensors))

    def _read(self, x: torch.Tensor) -> Array | None:
        """A masked or max partial is no plain summand."""
        placements = x.placements if isinstance(x, DTensor) else ()
        partials = [p for p in placements if isinstance(p, Partial)]
        if any(type(p) is not Partial or p.reduce_op not in ("sum", "avg") for p in partials):
            return None
        if x.numel() > self._room or x.is_meta or x.dtype not in self.floats:
            return None
        self._room -= x.numel()
        return array(x)

    def _note_gradient(self, name: str, _: torch.Tensor) -> None:
        self._backward.append(name)


def _recomputes() -> bool:
    """Activation checkpointing runs modules again, inside the backward pass."""
    return bool(torch._C._current_graph_task_id() != -1)
