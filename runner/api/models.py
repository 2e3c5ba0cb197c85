"""`sbpcheck.check_model` and `sbpcheck.check_checkpoint`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from sbpcheck.api.model_calls import make_checkpoint_call, make_model_call
from sbpcheck.api.report import Report
from sbpcheck.api.running import run_model
from sbpcheck.api.scripts import as_written


def check_model(
    build: Callable[[], Any],
    parallelize: Callable[[Any, Any], Any],
    batch: Any,
    loss: Callable[[Any, Any], Any],
    *,
    mesh: Mapping[str, int],
    data_axes: Sequence[str] = ("dp",),
    optimizer: Callable[[Iterable[Any]], Any] | None = None,
    steps: int = 1,
    step: Callable[[Any, Any], Any] | None = None,
    name: str | None = None,
    device: str = "cpu",
    timeout: float | None = None,
    raise_exception: bool = True,
) -> Report:
    """Train a parallel model on real ranks, and hold every rank to the same model on one device.

    It compares the loss, each gradient, the buffers, and with an optimizer the weights.

    Args:
        build: `build()` gives the one-device `torch.nn.Module`.
        parallelize: `parallelize(module, device_mesh)` gives the parallel module, or None if it
            works in place. It must keep the weights of the module that it is given.
        batch: A tensor, tuple or dict, which is split along dimension 0 over the data ranks. Or a
            list with one batch for each data rank.
        loss: `loss(module, batch)` gives a scalar: the mean over that batch.
        mesh: The name and size of each axis, as in `{"dp": 2, "tp": 2}`.
        data_axes: The axes along which the ranks get different data, if the mesh has them.
        optimizer: `optimizer(parameters)` makes one.
        steps: How many steps to train, each on the same batch.
        step: `step(module, batch)` takes the place of forward and backward on the ranks. It gives
            the loss, or None on a rank that has none.
        name: For the id, which is `user/NAME/...`. By default, that of `parallelize`.
        device: As `--device`.
        timeout: The seconds after which one run of the model counts as a hang.
        raise_exception: Whether a report that is not `ok` raises.

    Raises:
        AssertionError: The report is not `ok`. It is the error's `report`.
        ValueError: An argument is bad.
    """
    __tracebackhide__ = True  # for pytest
    call = make_model_call(
        build, parallelize, batch, loss, mesh, data_axes, optimizer, steps, step, name
    )
    options = {"data_axes": data_axes, "optimizer": optimizer, "steps": steps, "step": step}
    written = as_written(check_model, build, parallelize, batch, loss, **options, name=name)
    return Report(run_model(call, written, device, timeout)).checked(raise_exception)


def check_checkpoint(
    build: Callable[[], Any],
    parallelize: Callable[[Any, Any], Any],
    *,
    src: Mapping[str, int],
    dst: Mapping[str, int] | None,
    save: Callable[[Any, Path], Any] | Callable[[Any, Path, Any], Any] | None = None,
    load: Callable[[Any, Path], Any] | Callable[[Any, Path, Any], Any] | None = None,
    optimizer: Callable[[Iterable[Any]], Any] | None = None,
    name: str | None = None,
    device: str = "cpu",
    timeout: float | None = None,
    raise_exception: bool = True,
) -> Report:
    """Save a parallel model under one mesh, load it under another, and compare every element.

    Args:
        build: As for `check_model`.
        parallelize: As for `check_model`. It is called with each of the meshes.
        src: The mesh that saves, as in `{"dp": 2, "tp": 2}`.
        dst: The mesh that loads. With None, the one-device model does.
        save: `save(module, folder)`, on every rank. By default, torch.distributed.checkpoint.
        load: `load(module, folder)`, likewise.
        optimizer: `optimizer(parameters)` makes one, whose state is checked too. `save` and `load`
            get it as a third argument.
        name: As for `check_model`.
        device: As `--device`.
        timeout: The seconds after which a save or a load counts as a hang.
        raise_exception: Whether a report that is not `ok` raises.

    Raises:
        AssertionError: The report is not `ok`. It is the error's `report`.
        ValueError: An argument is bad.
    """
    __tracebackhide__ = True
    call = make_checkpoint_call(build, parallelize, src, dst, save, load, optimizer, name)
    options = {"save": save, "load": load, "optimizer": optimizer, "name": name}
    written = as_written(check_checkpoint, build, parallelize, **options)
    return Report(run_model(call, written, device, timeout)).checked(raise_exception)
