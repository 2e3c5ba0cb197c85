"""A model's steps: on one device for all data ranks, or on one rank of its mesh."""

import numbers
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import loss as parallel_loss

from sbpcheck.backends.dtensor.jitter import Jitter, Rounding
from sbpcheck.backends.dtensor.models.batches import map_tensors, split_batch
from sbpcheck.backends.dtensor.models.building import Workshop, running
from sbpcheck.backends.dtensor.models.reading import array, arrays, local
from sbpcheck.backends.dtensor.models.watching import Watcher
from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.models.tasks import Held, Step, Tensors, Train, Trained
from sbpcheck.oracle.tensors.dtypes import Array

_LOSS_OF_A_LIST = "loss, on one batch of the list (a tuple would be split)"


def train(workshop: Workshop, task: Train) -> Trained:
    with ExitStack() as hooks:
        run = _Run(workshop, task, hooks)
        steps = [run.step(number) for number in range(workshop.call.steps)]
    return Trained(steps, run.held, run.watcher.seen() if run.watcher else None)


class _Run:
    def __init__(self, workshop: Workshop, task: Train, hooks: ExitStack) -> None:
        self._call, self._task, self._device = workshop.call, task, workshop.device
        mesh, (rank,), call = task.mesh, workshop.world.ranks, workshop.call
        self._model = workshop.model(
            task.start, mesh if task.parallel else None, task.seed, task.wide
        )
        self.held = self._model.held() if task.parallel else Held()
        parameters = self._model.parameters
        for name in task.spoil.get(rank, ()):
            local(parameters[name]).detach().add_(1)
        self._generator = torch.Generator().manual_seed(task.nudge.seed if task.nudge else 0)
        self._shifts = _nudge(parameters, task.nudge.amount, self._generator) if task.nudge else {}

        self._batches = split_batch(call.batch, mesh.data_size(call.data_axes))
        if task.parallel:
            self._batches = [self._batches[mesh.data_rank(rank, call.data_axes)]]
        elif not isinstance(call.batch, list):
            self._batches = [call.batch]
        self._buffers = [self._copy_of_buffers() for _ in self._batches]
        with running("optimizer"):
            wanted = call.optimizer and parameters
            self._optimizer = call.optimizer(list(parameters.values())) if wanted else None  # type: ignore[misc]
        self.watcher = Watcher(self._model, hooks) if task.watch else None

    def step(self, number: int) -> Step:
        losses, buffers = [], []
        for n, batch in enumerate(self._batches):
            if self.watcher:
                self.watcher.begin_batch(number == self._task.trace)
            self._take_buffers(n)
            placed = map_tensors(self._placed, batch)
            with self._mode(number, n):
                losses.append(self._forward_and_backward(placed))
            self._buffers[n] = self._copy_of_buffers()
            buffers.append(self._model.buffers())
        parameters = self._model.parameters
        for name, amount in self._task.nudge.gradients.items() if self._task.nudge else ():
            if (gradient := parameters[name].grad) is not None and not gradient.is_sparse:
                gradient += amount * _drawn(gradient, self._generator)
        gradients = {name: y for name, x in parameters.items() if (y := _gradient(x)) is not None}
        loss = losses[0] if len(losses) == 1 else np.asarray(np.mean(np.array(losses, np.float64)))
        weights = self._update() if self._optimizer else {}
        for x in parameters.values():
            x.grad = None
        return Step(loss, gradients, buffers, weights)

    def _mode(self, step: int, batch: int) -> AbstractContextManager[object]:
        nudge, modes = self._task.nudge, ExitStack()
        if self.watcher:
            modes.enter_context(self.watcher)
        if nudge and nudge.arithmetic and nudge.rounding:
            modes.enter_context(Rounding(getattr(torch, nudge.rounding)))
        if nudge and nudge.arithmetic:
            modes.enter_context(Jitter(hash((nudge.seed, step, batch)) % 2**32, nudge.amount))
        return modes

    def _placed(self, x: torch.Tensor) -> torch.Tensor:
        dtype = torch.float64 if self._task.wide and x.is_floating_point() else x.dtype
        return x.detach().to(self._device, dtype, copy=True).requires_grad_(x.requires_grad)

    def _forward_and_backward(self, batch: Any) -> Array | None:
        call, model = self._call, self._model
        if self._task.parallel and call.step:
            with running("step", model):
                loss = call.step(model.given, batch)
                return None if loss is None else _scalar(loss, "step")
        assert call.loss
        # `loss` cannot put the backward pass inside its `loss_parallel()`, so that is done here.
        enable = parallel_loss._enable_custom_loss_ops
        spy = mock.patch.object(parallel_loss, enable.__name__, wraps=enable)
        place = _LOSS_OF_A_LIST if isinstance(call.batch, list) else "loss"
        with running(place, model), spy as enabled:
            loss = call.loss(model.given, batch)
            value = _scalar(loss, "loss")
            if not isinstance(loss, torch.Tensor):
                raise InputError(
                    f"loss gives {type(loss).__name__}; return a tensor, without item()"
                )
        if loss.requires_grad:
            context = parallel_loss.loss_parallel() if enabled.called else nullcontext()
            with running("the backward pass", model), context:
                (loss if len(self._batches) == 1 else loss / len(self._batches)).backward()  # type: ignore[no-untyped-call]
        elif not self._task.parallel and any(x.requires_grad for x in model.parameters.values()):
            raise InputError("loss gives a tensor that has no gradient; do not detach it")
        return value

    def _update(self) -> Tensors:
        """A nudged run's weights are given without the nudge, so that the update's noise shows."""
        assert self._optimizer
        with running("the optimizer's step"):
            self._optimizer.step()
        parameters = self._model.parameters
        weights = arrays(parameters | {x: parameters[x] - y for x, y in self._shifts.items()})
        with running("the optimizer's zero_grad"):
            self._optimizer.zero_grad()
        return weights

    def _copy_of_buffers(self) -> dict[str, torch.Tensor]:
        """On one device, each listed batch has its own, as it would on its data rank.

        Caches are shared, since they go with plain attributes that say what they hold.
        """
        buffers = self._model.current("_buffers") if len(self._batches) > 1 else {}
        caches = self._model.unsaved()
        return {name: x.detach().clone() for name, x in buffers.items() if name not in caches}

    def _take_buffers(self, batch: int) -> None:
        own = self._buffers[batch]
        for name, x in self._model.current("_buffers").items() if own else ():
            if name in own and own[name].shape == x.shape:
                x.data = own[name]


def _nudge(
    parameters: dict[str, torch.Tensor], amount: float, generator: torch.Generator
) -> dict[str, torch.Tensor]:
    """By how much each has moved."""
    shifts = {}
    for name, x in parameters.items():
        if x.is_floating_point():
            own = x.detach()
            moved = torch.addcmul(own, own, _drawn(own, generator), value=amount).to(x.dtype)
            shifts[name] = moved - own
            own.copy_(moved)
    return shifts


def _drawn(like: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """From -1 to 1, in f32 at least."""
    drawn = torch.empty(like.shape, dtype=torch.promote_types(like.dtype, torch.float32))
    return drawn.uniform_(-1, 1, generator=generator).to(like.device)


def _scalar(loss: Any, function: str) -> Array:
    if isinstance(loss, numbers.Real):
        return np.array(float(loss))
    if not isinstance(loss, torch.Tensor):
        raise InputError(f"{function} gives {type(loss).__name__}, and no scalar; return the mean")
    if loss.numel() != 1 or not loss.is_floating_point():
        raise InputError(
            f"{function} gives a tensor of {loss.dtype} with the shape {tuple(loss.shape)}, and no "
            "float scalar; return the mean"
        )
    whole = loss.detach()
    return array(whole.full_tensor() if isinstance(whole, DTensor) else whole).reshape(())


def _gradient(parameter: torch.Tensor) -> Array | None:
    """A DTensor may say that its gradient is partial. The optimizer then reduces it, as here."""
    gradient = getattr(parameter, "main_grad", parameter.grad)  # where Megatron accumulates it
    if gradient is None:
        return None
    if isinstance(gradient, DTensor) and isinstance(parameter, DTensor):
        gradient = gradient.redistribute(placements=parameter.placements)
    made = array(gradient)
    if made.shape != (shape := tuple(local(parameter).shape)):
        raise RuntimeError(
            f"a local parameter has the shape {shape}, and its gradient {made.shape}"
        )
    return made
