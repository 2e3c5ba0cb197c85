"""A mesh that a user's function closes over, as it arrives in a process with other devices."""

import math
from typing import Any

import jax
import numpy as np

from sbpcheck.oracle.calls.signature import AXIS_NAMES

_NAMES: dict[tuple[int, ...], tuple[str, ...]] = {}  # of its axes, by its shape


def reduce_for_pickle(value: object) -> Any:
    if isinstance(value, jax.sharding.Mesh):
        kinds = {"axis_types": value.axis_types} if hasattr(jax, "set_mesh") else {}
        return _mesh, (value.devices.shape, tuple(value.axis_names), kinds)
    return (_first_device, ()) if isinstance(value, jax.Device) else NotImplemented


def axis_names(shape: tuple[int, ...]) -> tuple[str, ...]:
    """For a case's mesh, so that it is the user's own if it has that one's shape."""
    return _NAMES.get(shape, tuple(AXIS_NAMES))


def _mesh(shape: tuple[int, ...], names: tuple[str, ...], kinds: dict[str, Any]) -> Any:
    """With another number of devices, as the reference has, each axis has just one."""
    _NAMES[shape], devices = names, jax.devices()
    fitted = shape if len(devices) == math.prod(shape) else (1,) * len(shape)
    return jax.sharding.Mesh(np.array(devices[: math.prod(fitted)]).reshape(fitted), names, **kinds)


def _first_device() -> Any:
    return jax.devices()[0]
