"""From the arguments of `check` to a call. A mistake in one is reported under its name."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from sbpcheck.backends.checking import Call, Checking
from sbpcheck.backends.frameworks import NO_TENSOR, backend_for, backend_of_framework
from sbpcheck.backends.registry import load
from sbpcheck.oracle import InputError, Layout, Mesh
from sbpcheck.oracle.calls.signature import USER, CallName, Parameter, Signature
from sbpcheck.oracle.cases.call_ids import NAME, whole_mesh
from sbpcheck.oracle.limits import MAX_CALL_ELEMENTS, MAX_CALL_RANKS
from sbpcheck.oracle.tensors.dtypes import from_numpy_name
from sbpcheck.ranks.session import find_mode


def make_call(
    fn: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None,
    meshes: object,
    layouts: object,
    grad: bool,
    reference: Callable[..., Any] | None,
    local: bool,
    out: object,
    backend: str | None,
    mode: str | None,
    name: str | None,
) -> tuple[str, Checking, Call]:
    """Before the call come what `--backend` would say, and that adapter."""
    check_type("fn", fn, Callable, "a function")
    check_type("reference", reference, Callable | None, "a function")
    check_type("kwargs", kwargs, Mapping | None, "a dict")
    for argument, value in (("grad", grad), ("local", local)):
        check_type(argument, value, bool, "True or False")
    for argument, text in (("backend", backend), ("mode", mode), ("name", name)):
        check_type(argument, text, str | None, "a string")
    for argument, given in (("layouts", layouts), ("reference", reference), ("out", out)):
        if local and given is None:
            raise InputError(f"local=True needs {argument}; give it")
    if out is not None and not local:
        raise InputError("out is for local=True, as other results claim their own layouts; drop it")

    own = backend_for((tuple(args), dict(kwargs or {})))
    with blaming("backend"):
        adapter = load(option := backend or own)
        if not isinstance(adapter, Checking) or backend_of_framework(adapter.framework) != own:
            raise InputError(f"{option} cannot run these examples; use {own}")
    with blaming("mode"):
        modes = (find_mode(mode, adapter.name, adapter.modes),) if mode else ()
    arguments = adapter.bind(args, kwargs or {})
    tensors = arguments.parameters(fn if reference is None else reference)
    if not tensors:
        raise InputError(NO_TENSOR)
    if (elements := sum(math.prod(x.shape) for x in tensors)) > MAX_CALL_ELEMENTS:
        raise InputError(
            f"args has {elements:,} elements, and the limit is {MAX_CALL_ELEMENTS:,}; "
            "give smaller examples"
        )

    with blaming("meshes"):
        grids = _meshes(meshes)
    with blaming("layouts"):
        combinations = () if layouts is None else _combinations(layouts, tensors, grids)
    with blaming("out"):
        claimed = () if out is None else _claimed(out, combinations)
    called = call_name(name, fn)
    signature = Signature(
        called, tensors, grad, tuple(map(str, grids)), combinations, claimed, modes
    )
    whole = fn if reference is None else reference
    return (
        option,
        adapter,
        Call(signature, fn, whole, arguments, adapter.framework, adapter.settings()),
    )


def check_type(argument: str, value: object, kind: Any, wanted: str) -> None:
    if not isinstance(value, kind):
        raise InputError(f"{argument} is {type(value).__name__}; give {wanted}")


@contextmanager
def blaming(argument: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{argument}: {error}") from None


def call_name(name: str | None, fn: Callable[..., Any]) -> CallName:
    if name is None:
        inner = getattr(fn, "func", fn)  # of a partial
        own = str(getattr(inner, "__name__", getattr(inner, "_name", type(inner).__name__)))
        name = re.sub(r"[^\w.-]+", "_", own).strip("_")[:100] or "fn"
    if not NAME.fullmatch(name):
        raise InputError(f"name is {name[:120]!r}; use up to 100 letters, digits and . _ -")
    return CallName(USER, name)


def _listed(given: object, example: str) -> list[Any]:
    """One string stands for a list of it."""
    items = [given] if isinstance(given, str | int) else given
    if not isinstance(items, list | tuple) or not items:
        raise InputError(f"{given!r:.60} is no list with something in it; write it like {example}")
    return list(items)


def _meshes(given: object) -> list[Mesh]:
    meshes = list(dict.fromkeys(map(whole_mesh, _listed(given, '("2", "2x2")'))))
    for mesh in (mesh for mesh in meshes if mesh.size > MAX_CALL_RANKS):
        raise InputError(f"mesh {mesh} has {mesh.size} ranks; use at most {MAX_CALL_RANKS}")
    return meshes


def _combinations(
    given: object, tensors: Sequence[Parameter], meshes: Sequence[Mesh]
) -> tuple[tuple[str, ...], ...]:
    example = f"[{('S0', *'B' * (len(tensors) - 1))}]"
    combinations = []
    for texts in (_listed(each, example) for each in _listed(given, example)):
        if len(texts) != len(tensors):
            raise InputError(
                f"{tuple(texts)} has {len(texts)} layouts for the {len(tensors)} tensors "
                f"{', '.join(x.label for x in tensors)}; write it like {example}"
            )
        parsed = list(map(Layout.parse, texts))
        mesh = next((mesh for mesh in meshes if mesh.ndim == len(parsed[0])), None)
        if not mesh:
            raise InputError(
                f"{parsed[0]} has {len(parsed[0])} entries, and none of the meshes has that many "
                "axes; add one to meshes"
            )
        for layout, x in zip(parsed, tensors, strict=True):
            with blaming(x.label):
                layout.check(mesh, len(x.shape), from_numpy_name(x.dtype))
        combinations.append(tuple(map(str, parsed)))
    return tuple(dict.fromkeys(combinations))


def _claimed(given: object, combinations: Sequence[Sequence[str]]) -> tuple[str, ...]:
    claimed = list(map(Layout.parse, _listed(given, '"S0" or ("S0", "B")')))
    if len({len(layout) for layout in [*claimed, *(Layout.parse(x[0]) for x in combinations)]}) > 1:
        raise InputError(
            "it and all of layouts need the same number of entries; call check for each"
        )
    return tuple(map(str, claimed))
