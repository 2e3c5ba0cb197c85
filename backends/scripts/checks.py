"""A user's own check as a script: the same call, narrowed to one case."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from sbpcheck.backends.checking import Checking
from sbpcheck.backends.protocol import Backend
from sbpcheck.backends.scripts.names import distinct
from sbpcheck.backends.scripts.protocol import Script, Scripted
from sbpcheck.backends.scripts.samples import tensor_names
from sbpcheck.backends.scripts.source import Lines, attribute, mapping, paragraphs
from sbpcheck.backends.user_calls import AS_WRITTEN, REGISTERED, UserCall
from sbpcheck.oracle.demos.descriptions import CheckDemo, NoScriptError
from sbpcheck.oracle.errors import InputError

_MOST_ELEMENTS = 512  # of a tensor that is written out
_PLAIN = (bool, int, str, type(None))
_SET_BY_THE_SCRIPT = ("raise_exception", "device", "timeout", "mode")
_IMPORTS = ["import jax.numpy as jnp", "import numpy as np", "import sbpcheck", "import torch"]


def registered_script(backend: Scripted, demo: CheckDemo) -> Script:
    assert isinstance(backend, Backend)
    name = demo.called.name
    return check_script(backend, demo, AS_WRITTEN[name], REGISTERED[name], backend.world.mode, True)


def check_script(
    backend: Scripted,
    demo: CheckDemo,
    written: "partial[Any]",
    call: UserCall,
    mode: str,
    is_registered: bool,
) -> Script:
    """`written` is the user's own call of the check, and `call` is what was made of it."""
    assert isinstance(backend, Checking)
    labels = [x.label for x in call.signature.tensors]
    options = {"mode": mode} if labels and backend.call_modes != (mode,) else {}
    setting = backend.setting(demo.size)
    if demo.seed:
        raise NoScriptError(f"it fails only with seed={demo.seed}, and a check takes no seed")
    name, writer = (
        demo.called.name,
        _Writer(backend, tensor_names(call.signature) or ["batch"], is_registered),
    )
    kept = {k: x for k, x in written.keywords.items() if k not in _SET_BY_THE_SCRIPT}
    given = [writer.argument(x, f"call.args[{n}]") for n, x in enumerate(written.args)]
    for key, x in (kept | dict(demo.narrowed) | options).items():
        given.append(f"{key}={writer.argument(x, f'call.keywords[{key!r}]')}")
    found = [f"call = sbpcheck.registered({name!r})"] * writer.needs_registration
    checking = f"sbpcheck.{written.func.__name__}({', '.join(given)})"
    code = paragraphs([*_IMPORTS, *writer.imports], [*found, *writer.tensors], [checking])
    meshes = [str(x) for key, x in demo.narrowed.items() if key in ("mesh", "src", "dst")]
    mesh = f"a mesh of shape {demo.inputs[0].mesh.shape}" if demo.inputs else " and ".join(meshes)
    operands = list(map(backend.operand, labels, demo.inputs))
    what = name if len(meshes) < 2 else f"the checkpoint of {name}"
    return Script(
        "\n".join(code),
        what,
        operands,
        mesh,
        setting,
        packages=[backend.framework],
        calls_sbpcheck=True,
    )


class _Writer:
    def __init__(self, backend: Scripted, names: list[str], is_registered: bool) -> None:
        self._names = names  # for its tensors, in order
        self._backend, self._is_registered = backend, is_registered
        self.imports: Lines = []
        self.tensors: Lines = []
        self.needs_registration = False

    def argument(self, value: object, registered: str) -> str:
        """Written out; or else taken from the registered call, by that source."""
        before = len(self.tensors)
        try:
            return self._source(value)
        except NoScriptError as error:
            if not self._is_registered:
                raise NoScriptError(
                    f"{error}; register the check, and use `sbpcheck repro`"
                ) from None
            del self.tensors[before:]
            self.needs_registration = True
            return registered

    def _source(self, value: Any) -> str:
        if type(value) in _PLAIN:
            return repr(value)
        if type(value) is float:
            return repr(value) if value - value == 0 else f'float("{value}")'
        if type(value) is list:
            return f"[{', '.join(map(self._source, value))}]"
        if type(value) is tuple:
            return f"({', '.join(map(self._source, value))}{',' * (len(value) == 1)})"
        if type(value) is dict and all(type(key) is str for key in value):
            return mapping((key, self._source(x)) for key, x in value.items())
        return self._function(value) if callable(value) else self._tensor(value)

    def _function(self, function: Callable[..., Any]) -> str:
        home = getattr(function, "__module__", None) or ""
        names = [str(getattr(function, key, "")) for key in ("__qualname__", "__name__")]
        for name in names if home in sys.modules and home != "__main__" else ():
            found = attribute(sys.modules[home], name)
            if found is function and all(map(str.isidentifier, home.split("."))):
                self.imports.append(f"import {home}")
                return f"{home}.{name}"
        raise NoScriptError(f"a script cannot import {names[1] or type(function).__name__}")

    def _tensor(self, value: object) -> str:
        assert isinstance(self._backend, Checking)
        try:
            arguments = self._backend.bind((value,), {})
        except InputError as error:
            raise NoScriptError(error.cause) from None
        if arguments.paths != [(0, "")] or not arguments.tensors:
            raise NoScriptError(f"a script cannot hold a {type(value).__name__}")
        if (x := arguments.examples[0]).size > _MOST_ELEMENTS:
            raise NoScriptError(f"a tensor of {x.size:,} elements is too long for a script")
        name = distinct(self._names + self._names[-1:] * len(self.tensors))[len(self.tensors)]
        self.tensors.append(self._backend.arrays.assignment(name, x))
        return name
