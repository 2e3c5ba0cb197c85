"""From the arguments of `check_model` and `check_checkpoint` to a call."""

import inspect
from collections.abc import Callable
from numbers import Integral
from typing import Any

from sbpcheck.api.calls import blaming, call_name, check_type
from sbpcheck.backends.frameworks import MODEL_BACKEND
from sbpcheck.backends.models import ModelCall, ModelChecking
from sbpcheck.backends.registry import load as load_backend
from sbpcheck.oracle import InputError
from sbpcheck.oracle.calls.signature import Signature
from sbpcheck.oracle.models.axes import NamedMesh, checkpoint_id, model_id


def make_model_call(
    build: Any,
    parallelize: Any,
    batch: Any,
    loss: Any,
    mesh: object,
    data_axes: Any,
    optimizer: Any,
    steps: Any,
    step: Any,
    name: str | None,
) -> ModelCall:
    _check_shared(build, parallelize, optimizer, name)
    _check_function("loss", loss, "module", "batch")
    if step is not None:
        _check_function("step", step, "module", "batch")
    if isinstance(steps, bool) or not isinstance(steps, Integral) or int(steps) < 1:
        raise InputError(f"steps is {steps!r:.40}; give a whole number from 1 up")
    axes = [data_axes] if isinstance(data_axes, str) else data_axes
    if not (isinstance(axes, list | tuple | set) and all(isinstance(x, str) for x in axes)):
        raise InputError(f'data_axes is {data_axes!r:.60}; give names, as in ("dp",)')
    with blaming("mesh"):
        named = NamedMesh.of(mesh)
    signature = Signature(call_name(name, parallelize), model=model_id(named))
    call = ModelCall(
        signature, build, parallelize, batch, loss, tuple(axes), optimizer, int(steps), step
    )
    adapter = load_backend(MODEL_BACKEND)
    assert isinstance(adapter, ModelChecking)
    with blaming("batch"):
        adapter.check_batch(call, named)
    return call


def make_checkpoint_call(
    build: Any,
    parallelize: Any,
    src: object,
    dst: object,
    save: Any,
    load: Any,
    optimizer: Any,
    name: str | None,
) -> ModelCall:
    _check_shared(build, parallelize, optimizer, name)
    for argument, function in (("save", save), ("load", load)):
        if function is not None:
            third = ["optimizer"] * (optimizer is not None)
            _check_function(argument, function, "module", "folder", *third)
    with blaming("src"):
        source = NamedMesh.of(src)
    with blaming("dst"):
        target = None if dst is None else NamedMesh.of(dst)
    signature = Signature(call_name(name, parallelize), model=checkpoint_id(source, target))
    return ModelCall(signature, build, parallelize, optimizer=optimizer, save=save, load=load)


def _check_shared(build: Any, parallelize: Any, optimizer: Any, name: str | None) -> None:
    if hasattr(build, "named_parameters") and not isinstance(build, type):
        raise InputError("build is a module; give a function that makes it, as in lambda: Model()")
    _check_function("build", build)
    _check_function("parallelize", parallelize, "module", "device_mesh")
    if optimizer is not None:
        _check_function("optimizer", optimizer, "parameters")
    check_type("name", name, str | None, "a string")


def _check_function(argument: str, function: Any, *given: str) -> None:
    wanted = f"a function that can be called as {argument}({', '.join(given)})"
    check_type(argument, function, Callable, wanted)
    try:
        inspect.signature(function).bind(*given)
    except TypeError as error:
        raise InputError(
            f"{argument} does not take its arguments ({error}); give {wanted}"
        ) from None
    except ValueError:  # A built-in function may have no signature.
        pass
