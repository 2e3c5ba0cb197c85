"""From what `--backend` says to an adapter."""

import importlib
import importlib.util
import re
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from sbpcheck.backends.isolation import OPT_OUT, enter_private_network
from sbpcheck.backends.protocol import Backend, Sample
from sbpcheck.oracle.cases.tags import TAGS
from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.tensors.splits import RULES

EXPECTATIONS = Path(__file__).parent / "expectations"
ENTRY_POINTS = "sbpcheck.backends"


class CannotRunError(Exception):
    """The input is fine, but this machine cannot run it. The message has cause and cure."""


@dataclass(frozen=True)
class _Location:
    path: str
    install: str = "install it"
    listens: bool = False  # whether the framework listens on every interface


def _own(package: str, name: str, requirement: str, listens: bool = False) -> _Location:
    return _Location(f"sbpcheck.backends.{package}:{name}", f"pip install {requirement}", listens)


_BUILT_IN = {
    "sim": _Location("sbpcheck.backends.sim:Sim"),
    "dtensor": _own("dtensor", "DTensorBackend", "torch==2.13.0"),
    "jax": _own("jax", "JaxBackend", "jax==0.10.2"),
    "oneflow": _Location(
        "sbpcheck.backends.oneflow:OneFlowBackend", "see docs/oneflow.md", listens=True
    ),
    "paddle": _own("paddle", "PaddleBackend", "paddlepaddle==3.3.1", listens=True),
    "mindspore": _own("mindspore", "MindSporeBackend", "mindspore==2.10.0", listens=True),
    "mpi": _own("mpi", "MpiBackend", "mpi4py mpich"),
}
NAMES = tuple(_BUILT_IN)
DEFAULT = "sim"
_CLASS = re.compile(r"\w+(\.\w+)*:\w+")


def locate(name: str) -> _Location:
    """Where a backend lives. This imports nothing."""
    name = name.strip()
    if name.lower() in _BUILT_IN:
        return _BUILT_IN[name.lower()]
    if _CLASS.fullmatch(name):
        return _Location(name)
    points = entry_points(group=ENTRY_POINTS)
    paths = {p.value.partition("[")[0].replace(" ", "") for p in points if _same(p.name, name)}
    if not paths:
        known = dict.fromkeys([*_BUILT_IN, *sorted(points.names)])
        raise InputError(f"unknown backend {name!r}; use {', '.join(known)} or module:Class")
    if len(paths) > 1:
        raise InputError(
            f"several packages have a backend {name!r}; name {' or '.join(sorted(paths))}"
        )
    if not _CLASS.fullmatch(path := paths.pop()):
        raise InputError(f"the entry point of backend {name} is {path!r}; write it as module:Class")
    return _Location(path)


def _same(a: str, b: str) -> bool:
    return a.lower() == b.lower()


def prepare(name: str) -> None:
    """What must precede `load`, in a process that has no threads yet."""
    location = locate(name)
    # A missing framework is the first thing to say, and `load` says it.
    if location.listens and importlib.util.find_spec(name.strip().lower()):
        _isolate(name)


def confine(name: str, backend: Backend[Any]) -> None:
    """What must follow `load`: an adapter of the user's may extend one whose framework listens."""
    bases = {base.__module__.rpartition(".")[0] for base in type(backend).__mro__}
    listening = (x.path.partition(":")[0] for x in _BUILT_IN.values() if x.listens)
    if not locate(name).listens and bases.intersection(listening):
        _isolate(name)


def _isolate(name: str) -> None:
    try:
        enter_private_network()
    except OSError as error:
        raise CannotRunError(
            f"backend {name} listens on every interface, and gets no network of its own ({error}); "
            f"allow user namespaces, or on a network that you trust set {OPT_OUT}=1"
        ) from None


def shipped_expectations(name: str, version: str = "") -> Path | None:
    """The expectations file of a built-in backend. Some versions of a framework have their own."""
    if (name := name.strip().lower()) not in _BUILT_IN:
        return None
    own = EXPECTATIONS / f"{name}-{_release(version)}.toml"
    return own if own.exists() else EXPECTATIONS / f"{name}.toml"


def suite_expectations(suite: str, name: str, version: str) -> Path | None:
    """Those of a suite that a backend brings, which hold for one release of its framework."""
    path = EXPECTATIONS / suite / f"{name.strip().lower()}-{_release(version)}.toml"
    return path if path.exists() else None


def _release(version: str) -> str:
    return ".".join(re.findall("[0-9]+", version)[:2])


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
        backend.name = vars(backend).get("name", class_name if ":" in name else name.strip())
    for promise in {"runs_side_by_side", "survives_errors"} - {*vars(found), *vars(backend)}:
        setattr(backend, promise, False)
    _check_declarations(name, backend)
    return backend


def _check_declarations(name: str, backend: Backend[Any]) -> None:
    if backend.split_rule not in RULES:
        raise InputError(
            f"backend {name} declares the split rule {backend.split_rule!r}; "
            f"declare one of {', '.join(RULES)}"
        )
    for declared in ("devices", "modes", "default_modes", "safe_imports"):
        if isinstance(value := getattr(backend, declared), str):
            raise InputError(f"backend {name} declares {declared} as a string; write ({value!r},)")
    if not backend.modes or not set(backend.default_modes) <= set(backend.modes):
        raise InputError(
            f"backend {name} has the modes {backend.modes} and the default_modes "
            f"{backend.default_modes}; declare one mode or more, with the default ones among them"
        )
    sampled = backend.sampled_modes
    if not (
        isinstance(sampled, Mapping)
        and set(sampled) < set(backend.default_modes or backend.modes[:1])
        and all(map(_is_sample, sampled.values()))
    ):
        raise InputError(
            f"backend {name} has the sampled_modes {sampled}; map some of its default_modes, but "
            "not all, each to a Sample with a whole number and a tuple of known tags"
        )


def _is_sample(sample: object) -> bool:
    if not (isinstance(sample, Sample) and type(sample.one_in) is int and sample.one_in >= 0):
        return False
    return isinstance(sample.tags, tuple | list) and all(tag in TAGS for tag in sample.tags)
