"""Modules that workers import on first use. Their host then does so once, for all later workers."""

import importlib
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from sbpcheck.oracle.tensors.dtypes import DType, dtype_name

_FILE_NAME = "late-imports"
_FOR_ANY_BACKEND = ("sbpcheck.oracle", "ml_dtypes")


class LateImports:
    """A worker's notes, in its host's folder. `packages` are those that are safe before a fork."""

    def __init__(self, folder: Path, packages: Sequence[str]) -> None:
        self._folder, self._known = folder, set(sys.modules)
        self._prefixes = tuple(f"{package}." for package in (*_FOR_ANY_BACKEND, *packages))

    def note(self) -> None:
        if len(sys.modules) != len(self._known):
            new = [name for name in list(sys.modules) if name not in self._known]
            self._known = set(sys.modules)
            _note(self._folder, (x for x in new if f"{x}.".startswith(self._prefixes)))


def note_dtypes(folder: Path, dtypes: Iterable[DType]) -> None:
    """In the runner, before the ranks start. Each would else spend most of a second on bf16."""
    if any(dtype_name(dtype) == "bf16" for dtype in dtypes):
        _note(folder, ["ml_dtypes"])


def _note(folder: Path, modules: Iterable[str]) -> None:
    with suppress(OSError), (folder / _FILE_NAME).open("a", encoding="utf-8") as file:
        file.writelines(f"{name}\n" for name in modules)


def import_noted(folder: Path) -> None:
    """In the host, while it has no workers. What fails here is left to them."""
    with suppress(FileNotFoundError):
        names = (folder / _FILE_NAME).read_text(encoding="utf-8").split()
        (folder / _FILE_NAME).unlink()
        for name in dict.fromkeys(names):
            with suppress(Exception):
                importlib.import_module(name)
