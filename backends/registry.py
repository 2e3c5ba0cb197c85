"""From what `--backend` says to an adapter."""

import importlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sbpcheck.backends.protocol import Backend
from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.splits import RULES

EXPECTATIONS = Path(__file__).parent / "expectations"


class CannotRunError(Exception):
    """The input is fine, but this machine cannot run it. The message has cause and cure."""


@dataclass(frozen=True)
class _Location:
    path: str
    install: str = "install it"


_BUILT_IN = {
    "sim": _Location("sbpcheck.backends.sim:Sim"),
    "dtensor": _Location("sbpcheck.backends.dtensor:DTensorBackend", "pip install torch==2.13.0"),
    "jax": _Location("sbpcheck.backends.jax:JaxBackend", "pip install jax==0.10.2"),
    "oneflow": _Location("sbpcheck.backends.oneflow:OneFlowBackend", "use tox -e oneflow"),
    "paddle": _Location(
        "sbpcheck.backends.paddle:PaddleBackend", "pip install paddlepaddle==3.3.1"
    ),
}


def locate(name: str) -> _Location:
    """Where a backend lives. This imports nothing."""
    name = name.strip()
    if name.lower() in _BUILT_IN:
        return _BUILT_IN[name.lower()]
    if not re.fullmatch(r"\w+(\.\w+)*:\w+", name):
        raise InputError(f"unknown backend {name!r}; use {', '.join(_BUILT_IN)} or module:Class")
    return _Location(name)


def shipped_expectations(name: str) -> Path | None:
    """The expectations file of a built-in backend."""
    name = name.strip().lower()
    return EXPECTATIONS / f"{name}.toml" if name in _BUILT_IN else None


def load(name: str) -> Backend[Any]:
    """Import a backend's framework and make its adapter."""
    location = locate(name)
    module, class_name = location.path.split(":")
    try:
        found = getattr(importlib.import_module(module), class_name, None)
    except ModuleNotFoundError as error:
        if f"{module}.".startswith(f"{error.name}."):
            raise InputError(
                f"unknown backend {name!r}: there is no module {module!r}; "
                "install it, or run from its folder"
            ) from None
        raise CannotRunError(
            f"backend {name} needs {error.name or error}, which is not installed; "
            f"{location.install}"
        ) from None
    if not (isinstance(found, type) and issubclass(found, Backend)):
        raise InputError(
            f"unknown backend {name!r}: {module} has no Backend called {class_name}; "
            "name a subclass of sbpcheck.backends.Backend"
        )
    backend: Backend[Any] = found()
    if "name" not in vars(found):  # A subclass must not pass for the backend that it extends.
        backend.name = vars(backend).get("name", class_name)
    if backend.split_rule not in RULES:
        raise InputError(
            f"backend {name} declares the split rule {backend.split_rule!r}; "
            f"declare one of {', '.join(RULES)}"
        )
    for declared in ("devices", "modes", "default_modes"):
        if isinstance(value := getattr(backend, declared), str):
            raise InputError(f"backend {name} declares {declared} as a string; write ({value!r},)")
    if not backend.modes or not set(backend.default_modes) <= set(backend.modes):
        raise InputError(
            f"backend {name} has the modes {backend.modes} and the default_modes "
            f"{backend.default_modes}; declare one mode or more, with the default ones among them"
        )
    return backend
