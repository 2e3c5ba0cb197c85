"""Finding the records that a package defines, so that no table has to name them."""

import importlib
import pkgutil
from collections.abc import Iterator
from types import ModuleType
from typing import TypeVar

T = TypeVar("T")


def instances_in(package: ModuleType, kind: type[T]) -> list[T]:
    """Each module-level instance of `kind` once, by module name and then as it is defined."""
    found = {id(value): value for value in _globals(package) if isinstance(value, kind)}
    return list(found.values())


def _globals(package: ModuleType) -> Iterator[object]:
    for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        yield from vars(importlib.import_module(module.name)).values()
