"""A model's modules by name, and this rank's raw part of each of its tensors."""

import traceback
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.distributed.tensor import DTensor

from sbpcheck.backends.dtensor.translation import to_numpy
from sbpcheck.oracle.models.naming import dotted, module_names
from sbpcheck.oracle.models.tasks import Held, Tensors
from sbpcheck.oracle.tensors.dtypes import DTYPES, Array

_DEPTH = 4  # as from a tuple to a schedule, its list of stages, a stage and its module


class Model:
    """`given` is what the user's functions get: a module, or what holds a pipeline's modules."""

    def __init__(self, given: Any, origins: Mapping[nn.Module, str] | None = None) -> None:
        roots = modules_in(given)
        self.given, self._origins = given, origins
        root = roots[0] if len(roots) == 1 else nn.ModuleList(roots)
        self.modules = dict(root.named_modules())
        # These are what an optimizer gets. A wrapper may put others in their place while it runs.
        self.parameters = self.current("_parameters")

    def current(self, kind: str) -> dict[str, torch.Tensor]:
        """Each once. Not from `named_parameters`, as wrappers change the names that it gives."""
        names: dict[torch.Tensor, str] = {}
        for path, module in self.modules.items():
            for attribute, x in getattr(module, kind).items():
                if x is not None:
                    names.setdefault(x, dotted(path, attribute))
        return {name: x for x, name in names.items()}

    def buffers(self) -> Tensors:
        return arrays(self.current("_buffers"))

    def unsaved(self) -> list[str]:
        """The buffers that are not persistent."""
        return [
            dotted(path, attribute)
            for path, module in self.modules.items()
            for attribute in sorted(module._non_persistent_buffers_set)
        ]

    def held(self) -> Held:
        origins = self._origins or {}
        own = {path: origins[module] for path, module in self.modules.items() if module in origins}
        return Held(arrays(self.current("_parameters")), self.buffers(), self._members(), own)

    def module_that_raised(self, error: Exception) -> str:
        """The innermost one, by its name on one device."""
        names = {path: path for path in self.modules}
        if self._origins:
            own = {path: self._origins[x] for path, x in self.modules.items() if x in self._origins}
            held = Held(modules={path: [] for path in self.modules}, origins=own)
            names = module_names(held, (), dict.fromkeys(self._origins.values(), ()))
        by_id = {id(self.modules[path]): name for path, name in names.items()}
        owners = (frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__))
        return ["", *(by_id[id(owner)] for owner in owners if id(owner) in by_id)][-1]

    def _members(self) -> dict[str, list[str]]:
        names = {x: name for name, x in self.parameters.items()}
        return {
            path: [names[x] for x in nn.Module.parameters(module) if x in names]
            for path, module in self.modules.items()
        }


def modules_in(given: Any) -> list[nn.Module]:
    """Those that are in no other."""
    found = list(dict.fromkeys(_modules(given, _DEPTH)))
    inner = {each for module in found for each in module.modules() if each is not module}
    return [module for module in found if module not in inner]


def _modules(given: Any, depth: int) -> Iterator[nn.Module]:
    if isinstance(given, nn.Module):
        yield given
    elif depth and not isinstance(given, type):
        fields = given if isinstance(given, Mapping) else getattr(given, "__dict__", {})
        for each in given if isinstance(given, list | tuple) else fields.values():
            yield from _modules(each, depth - 1)


def local(x: torch.Tensor) -> torch.Tensor:
    return x._local_tensor if isinstance(x, DTensor) else x


def array(x: torch.Tensor) -> Array:
    own = local(x).detach()
    return np.array(to_numpy(own if own.layout == torch.strided else own.to_dense()), order="C")


def arrays(tensors: Mapping[str, torch.Tensor]) -> Tensors:
    """Without those that a rank keeps only on meta, and those in a dtype that is not judged."""
    return {
        name: array(x)
        for name, x in tensors.items()
        if not x.is_meta and str(x.dtype).removeprefix("torch.") in DTYPES.values()
    }
