"""A model that holds given values, and its way into and out of a checkpoint."""

from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint import state_dict
from torch.distributed.checkpoint.metadata import TensorStorageMetadata

from sbpcheck.backends.dtensor.checkpoints import unwrapping
from sbpcheck.backends.dtensor.models.building import Workshop, running
from sbpcheck.backends.dtensor.models.reading import Model, arrays, local, modules_in
from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.models.tasks import Held, Hold, Inspect, Tensors, state_factor

_STEPS_TAKEN = 24  # times `state_factor`, for state that is not one value for each weight


def hold(workshop: Workshop, task: Hold) -> Held:
    call, model = workshop.call, workshop.model(task.start, task.mesh, task.seed)
    held, optimizers = model.held(), []
    if call.optimizer:
        with running("optimizer"):
            optimizers.append(call.optimizer(list(model.parameters.values())))
            if task.then != "load":
                _give_state(model, *optimizers)
    if task.then != "nothing":
        own, default = (call.save, save) if task.then == "save" else (call.load, load)
        with running(task.then), unwrapping():
            module = model.given if own else _only_module(model)
            (own or default)(module, Path(task.folder), *optimizers)
    if task.then == "load":
        held, before = model.held(), held
        held.before = before
    for optimizer in optimizers:
        held.state = {name: _state(optimizer, x) for name, x in model.parameters.items()}
    return held


def _only_module(model: Model) -> torch.nn.Module:
    module, *others = modules_in(model.given)
    if others:
        raise InputError("parallelize gives several modules; give save and load for them")
    return module


def save(module: Any, folder: Path, optimizer: Any = None) -> None:
    dcp.save(_state_dict(module, optimizer), checkpoint_id=folder)  # type: ignore[attr-defined]


def load(module: Any, folder: Path, optimizer: Any = None) -> None:
    dcp.load(state := _state_dict(module, optimizer), checkpoint_id=folder)  # type: ignore[attr-defined]
    if optimizer is None:
        state_dict.set_model_state_dict(module, state)
        return
    state_dict.set_model_state_dict(module, state["model"])
    state_dict.set_optimizer_state_dict(module, optimizer, state["optimizer"])


def _state_dict(module: Any, optimizer: Any) -> dict[str, Any]:
    weights = state_dict.get_model_state_dict(module)
    if optimizer is None:
        return weights
    return {"model": weights, "optimizer": state_dict.get_optimizer_state_dict(module, optimizer)}


def read(task: Inspect) -> Held:
    """Of a checkpoint that torch.distributed.checkpoint has just written for this check."""
    entries = dcp.FileSystemReader(task.folder).read_metadata().state_dict_metadata  # type: ignore[attr-defined]
    tensors = {
        name: torch.zeros(entry.size, dtype=entry.properties.dtype)
        for name, entry in entries.items()
        if isinstance(entry, TensorStorageMetadata)
    }
    with unwrapping():
        dcp.load(tensors, checkpoint_id=task.folder)  # type: ignore[attr-defined]
    return Held(arrays(tensors))


def _give_state(model: Model, optimizer: Any) -> None:
    """One step makes the state. Then the weights get their values back, and the state its own."""
    trained = [x for x in model.parameters.values() if x.requires_grad and x.numel()]
    before = [local(x).detach().clone() for x in trained]
    for x in trained:
        zeros = torch.zeros_like(x)
        x.grad = zeros.to_sparse(1) if isinstance(optimizer, torch.optim.SparseAdam) else zeros
    optimizer.step()
    optimizer.zero_grad()
    for x, values in zip(trained, before, strict=True):
        local(x).detach().copy_(values)
        for position, (_, state) in enumerate(sorted(_tensors_of(optimizer, x).items())):
            own = values if local(state).shape == values.shape else torch.tensor(_STEPS_TAKEN)
            local(state).copy_(own * state_factor(position))


def _tensors_of(optimizer: Any, parameter: torch.Tensor) -> dict[str, torch.Tensor]:
    inner = getattr(optimizer, "optim", optimizer)  # ZeroRedundancyOptimizer has the state there.
    state = inner.state.get(parameter, {})
    return {str(key): x for key, x in state.items() if isinstance(x, torch.Tensor)}


def _state(optimizer: Any, parameter: torch.Tensor) -> Tensors:
    return arrays(_tensors_of(optimizer, parameter))
