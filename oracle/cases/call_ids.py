"""Reading the id of a call, as in `opdb/add/2/f32:4:S0/f32:4:P/sample=3/backward=1`."""

import re

from sbpcheck.oracle.calls.signature import DATABASE, LIBRARY, USER, CallName
from sbpcheck.oracle.cases.call import CallCase
from sbpcheck.oracle.cases.case import Case
from sbpcheck.oracle.cases.model import parse_model
from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.ops.arguments import parse_integer
from sbpcheck.oracle.tensors.dtypes import DType, from_numpy_name, parse_dtype
from sbpcheck.oracle.tensors.layout import Layout
from sbpcheck.oracle.tensors.mesh import Mesh, MeshLike
from sbpcheck.oracle.tensors.tensor import TensorType, parse_shape

NAME = re.compile(r"[\w.-]{1,100}")
_FORM = "write it like opdb/NAME/2/f32:4x6:S0/sample=0, or take one from `sbpcheck list`"
_UNSIGNED = ("uint16", "uint32", "uint64")  # which the oracle's own ops do not take


def parse_call(text: str) -> tuple[Case, dict[str, str]]:
    """The case, and its `data=` and `seed=`. The name keeps its letter case: `t` is not `T`."""
    suite, name, grid, *parts = [*(part.strip() for part in text.split("/")), "", ""]
    if not (NAME.fullmatch(name) and grid):
        raise InputError(f"a name and a mesh must follow {suite}/; {_FORM}")
    if suite.lower() == LIBRARY or (suite.lower() == USER and "=" in grid):
        return _parse_model(CallName(suite.lower(), name), [grid, *filter(None, parts)])
    mesh, inputs, out, given = whole_mesh(grid), list[TensorType](), list[Layout](), {}
    for part in filter(None, parts):
        key, equals, value = (piece.strip() for piece in part.partition("="))
        if not equals or ":" in key:
            inputs.append(_tensor(part, mesh))
        elif (key := key.lower()) == "out":
            out.append(Layout.parse_on(value, mesh))
        elif key in given or key not in ("sample", "backward", "data", "seed"):
            raise InputError(f"{key[:40]}= is unknown or given twice; {_FORM}")
        else:
            given[key] = value
    sample = parse_integer(given.pop("sample")) if "sample" in given else None
    if (sample is not None and sample >= 0) != (suite.lower() == DATABASE):
        raise InputError(f"ids of {DATABASE}, and no others, have a sample= of 0 or more; {_FORM}")
    if (backward := given.pop("backward", "0")) not in ("0", "1"):
        raise InputError(f"backward={backward[:40]} is unknown; use 0 or 1")
    called = CallName(suite.lower(), name, sample)
    return CallCase(called, mesh, tuple(inputs), backward == "1", tuple(out)), given


def _parse_model(called: CallName, parts: list[str]) -> tuple[Case, dict[str, str]]:
    pairs = [part.partition("=") for part in parts]
    given = {key.strip().lower(): value.strip() for key, _, value in pairs}
    if len(given) < len(parts):
        raise InputError("a part is given twice; keep one")
    settings: dict[str, str] = {key: given.pop(key) for key in ("data", "seed") if key in given}
    return parse_model(called, given), settings


def whole_mesh(text: MeshLike) -> Mesh:
    mesh = Mesh.parse(text)
    if max(mesh.ranks) >= mesh.size:
        raise InputError(f"mesh {mesh} leaves ranks out; a call runs on all ranks from 0 up")
    return mesh


def _tensor(text: str, mesh: Mesh) -> TensorType:
    if len(pieces := text.split(":")) != 3:
        raise InputError(f"{text[:40]!r} is not a tensor; write it like f32:4x6:S0")
    unplaced = TensorType(_dtype(pieces[0].strip().lower()), parse_shape(pieces[1]), mesh, None)
    return unplaced.laid_out(Layout.parse_on(pieces[2], mesh))


def _dtype(name: str) -> DType:
    return from_numpy_name(name) if name in _UNSIGNED else parse_dtype(name)
