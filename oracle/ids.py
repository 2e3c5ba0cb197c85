"""Case ids: `OP/MESH/OPERAND.../NAME=VALUE...[/+OP/OPERAND.../NAME=VALUE...]...`."""

import re
from collections.abc import Sequence
from functools import lru_cache

from sbpcheck.oracle.case import DEFAULT_RECIPE, Case, Input, Step
from sbpcheck.oracle.dtypes import parse_dtype
from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.layout import Layout
from sbpcheck.oracle.mesh import Mesh
from sbpcheck.oracle.ops import OPS
from sbpcheck.oracle.ops.definition import Argument, Op, parse_integer
from sbpcheck.oracle.tensor import TensorType, parse_shape

_EXAMPLE = "cast/2x2/f32:5x7:S0,S1/to=B,P"
_CASE_NAMES = ("grad", "data", "seed")
_NAMED = re.compile(r"(\w+)\s*=(.*)", re.DOTALL)


def case_id(case: Case) -> str:
    """The canonical id: a fixed order, and no defaults."""
    parts: list[str] = []
    previous = -1
    for number, step in enumerate(case.values):
        if not isinstance(step, Step):
            continue
        parts += [f"+{step.op}"] if parts else [step.op, str(case.mesh)]
        earlier = [n for n in step.operands if n <= previous]
        implicit = earlier == [previous] and step.operands[0] == previous
        parts += [
            f"_{n}" if n <= previous else str(case.values[n].type) for n in step.operands[implicit:]
        ]
        parts += [f"{name}={value}" for name, value in step.arguments]
        previous = number
    if case.grad:
        parts.append(f"grad={case.grad}")
    if case.data != DEFAULT_RECIPE:
        parts.append(f"data={case.data}")
    if case.seed:
        parts.append(f"seed={case.seed}")
    return "/".join(parts)


def parse_id(text: str) -> Case:
    """The case that an id names, in any letter case and any order of its `NAME=VALUE` parts."""
    try:
        return _parse(text)
    except InputError as error:
        shown = text if len(text) <= 200 else f"{text[:200]}..."
        raise InputError(f"bad case id {shown!r}: {error}") from None


def _parse(text: str) -> Case:
    values: list[Input | Step] = []
    settings: dict[str, str] = {}
    for source in re.split(r"/\s*\+", text):
        if "grad" in settings:
            raise InputError("grad= is not on the last step; move it there")
        name, *parts = (part.strip() for part in source.split("/"))
        op = _find_op(name)
        if "" in parts:
            raise InputError("it has an empty part; remove the stray '/'")
        if values:
            mesh = values[-1].type.mesh
        elif parts:
            mesh = Mesh.parse(parts.pop(0))
        else:
            raise InputError(f"it has no mesh; write it like {_EXAMPLE}")

        operands: list[str] = []
        named: dict[str, str] = {}
        for part in parts:
            if match := _NAMED.fullmatch(part):
                key = match[1].lower()
                into = settings if key in _CASE_NAMES else named
                if key in into:
                    raise InputError(f"{key}= is given twice; keep one")
                into[key] = match[2].strip()
            else:
                operands.append(part)
        numbers = _add_operands(values, op, operands, mesh)
        values.append(Step.after(values, op.name, numbers, _arguments(op, named)))

    seed = parse_integer(settings.get("seed", "0"))
    if seed < 0:
        raise InputError(f"seed={seed} is negative; use 0 or more")
    grad = Layout.parse(settings["grad"]) if "grad" in settings else None
    return Case(tuple(values), grad, settings.get("data", DEFAULT_RECIPE).lower(), seed)


def _find_op(name: str) -> Op:
    if name.lower() not in OPS:
        raise InputError(f"unknown op {name[:40]!r}; use one of {', '.join(OPS)}, as in {_EXAMPLE}")
    return OPS[name.lower()]


def _add_operands(
    values: list[Input | Step], op: Op, texts: Sequence[str], mesh: Mesh
) -> list[int]:
    """Append a step's new inputs to `values`, and return the numbers of all its operands."""
    earlier = {text: _earlier_value(text, len(values)) for text in texts if text.startswith("_")}
    numbers = [len(values) - 1] if values and not earlier else []
    if earlier:  # New inputs join the operands that they are used with.
        mesh = values[next(iter(earlier.values()))].type.mesh
    for text in texts:
        if text not in earlier:
            values.append(Input(_parse_input(text, mesh)))
        numbers.append(earlier.get(text, len(values) - 1))
    if len(numbers) != len(op.operands):
        counted = ", counting the last result" if len(numbers) > len(texts) else ""
        raise InputError(
            f"{op.name} has {len(numbers)} operands{counted}; "
            f"give it {' and '.join(op.operands)}, written like f32:4x6:S0"
        )
    return numbers


def _earlier_value(text: str, count: int) -> int:
    if not re.fullmatch("_[0-9]{1,9}", text) or int(text[1:]) >= count:
        cure = f"use _0 to _{count - 1}" if count else "write the operand like f32:4x6:S0"
        raise InputError(f"{text!r} names no value of an earlier step; {cure}")
    return int(text[1:])


@lru_cache(maxsize=4096)
def _parse_input(text: str, mesh: Mesh) -> TensorType:
    fields = text.split(":")
    if len(fields) != 3:
        raise InputError(
            f"{text!r} is no operand and no NAME=VALUE; write an operand as DTYPE:SHAPE:LAYOUT"
        )
    dtype, shape, layout = fields
    bare = TensorType(parse_dtype(dtype), parse_shape(shape), mesh, None)
    return bare.laid_out(Layout.parse(layout))


def _arguments(op: Op, named: dict[str, str]) -> dict[str, Argument]:
    parameters = {parameter.name: parameter for parameter in op.parameters}
    for name in named:
        if name not in parameters:
            known = ", ".join(f"{known}=" for known in (*parameters, *_CASE_NAMES))
            raise InputError(f"{op.name} has no argument {name}=; use {known}")
    for name, parameter in parameters.items():
        if parameter.required and name not in named:
            raise InputError(f"{op.name} needs {name}=; add it, as in /{name}={parameter.example}")
    return {name: parameters[name].parse(text) for name, text in named.items()}
