"""The op `checkpoint`, through Orbax."""

import importlib.util
import os
import tempfile
from pathlib import Path
from typing import Any

import jax
from jax import Array
from jax.sharding import NamedSharding

from sbpcheck.backends.protocol import UnsupportedError

NOT_TRACED = "Orbax saves arrays, and not the tracers of a jit or a gradient"


def check_concrete(x: Array) -> None:
    if isinstance(x, jax.core.Tracer):
        raise UnsupportedError(NOT_TRACED)


def check_installed() -> None:
    if not (importlib.util.find_spec("orbax") and importlib.util.find_spec("orbax.checkpoint")):
        raise UnsupportedError("checkpoints need Orbax; pip install orbax-checkpoint")


def save_and_restore(x: Array, sharding: NamedSharding, parent: Path) -> Array:
    """Arrays are immutable, so Orbax makes a new one, and is given only its type and sharding."""
    check_installed()
    # With this variable set, the import would start a server on every interface.
    os.environ.pop("ENABLE_ORBAX_PROMETHEUS_TELEMETRY", None)
    # Importing it at the top would slow the start of every run.
    ocp: Any = importlib.import_module("orbax.checkpoint")

    target = jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding)  # type: ignore[no-untyped-call, unused-ignore]
    # After a save has raised, threads may go on making folders: few here, and more with
    # `StandardCheckpointer`. That must not hide the error.
    with (
        tempfile.TemporaryDirectory(
            prefix="checkpoint-", dir=parent, ignore_cleanup_errors=True
        ) as folder,
        ocp.Checkpointer(ocp.StandardCheckpointHandler()) as checkpointer,
    ):
        path = Path(folder, "state").absolute()
        checkpointer.save(path, {"x": x})
        restored: Array = checkpointer.restore(path, {"x": target})["x"]
    return restored
