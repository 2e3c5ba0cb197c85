"""Users' code that a host and its workers must have: modules to import, and checks."""

import importlib
import os
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from sbpcheck.backends import Backend
from sbpcheck.backends.checking import Checking
from sbpcheck.backends.user_calls import unpack
from sbpcheck.oracle import InputError
from sbpcheck.oracle.calls.signature import DATABASE
from sbpcheck.ranks.exceptions import location, summary
from sbpcheck.ranks.messages import Define

# In the environment, as that also reaches the ranks that a launcher starts.
_IMPORTS, _SUITES = "_SBPCHECK_IMPORTS", "_SBPCHECK_SUITES"
# A framework may choose among plans of equal cost in the order of a set, and so of string hashes.
_FIXED_HASHES = {"PYTHONHASHSEED": "18"}
DEFINED: list[Define] = []  # what the runner has sent to this host


@dataclass(frozen=True)
class Extras:
    """What a host needs besides the backend."""

    imports: tuple[str, ...] = ()
    suites: frozenset[str] = frozenset()  # those that the backend brings, and the run names
    forked: bool = False  # whether it is a fork of this process, and so has all of its code

    def __post_init__(self) -> None:
        for module in self.imports:
            if not all(map(str.isidentifier, module.split("."))) or module.endswith(".py"):
                raise InputError(
                    f"--import {module!r} is no module name; write it like checks or "
                    "tests.checks, and run from its folder"
                )

    def environment(self) -> dict[str, str]:
        own = {_IMPORTS: " ".join(self.imports), _SUITES: " ".join(self.suites)}
        return own | _FIXED_HASHES if DATABASE in self.suites else own


NO_EXTRAS = Extras()


def wanted_suites() -> list[str]:
    return os.environ.get(_SUITES, "").split()


def wanted_modules() -> list[str]:
    return os.environ.get(_IMPORTS, "").split()


def import_modules(modules: Iterable[str]) -> None:
    """Raises `InputError` if one of them does."""
    for module in modules:
        try:
            importlib.import_module(module)
        except (Exception, SystemExit) as error:
            if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
                raise InputError(
                    f"--import: there is no module {module!r}; install it, or run from its folder"
                ) from None
            cause = f"{summary(error)} ({location(error)})"
            raise InputError(f"--import {module} fails: {cause}; mend that first") from None


def load_in_worker(backend: Backend[Any]) -> None:
    """After `start`, all that the host has not loaded."""
    with backend.importing() if isinstance(backend, Checking) else nullcontext():
        import_modules(wanted_modules())
    for defined in DEFINED:
        unpack(defined.packed, defined.path)
