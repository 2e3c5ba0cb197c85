"""Case ids: `OP/MESH/OPERAND.../NAME=VALUE...[/+OP/OPERAND.../NAME=VALUE...]...`."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

from sbpcheck.oracle.cases.program_scenarios import PROGRAMS
from sbpcheck.oracle.cases.scenario_ids import scenario_case
from sbpcheck.oracle.cases.training_scenarios import SCENARIOS
from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.ops.arguments import Argument, parse_integer, parse_number, parse_tensor
from sbpcheck.oracle.ops.definition import Op
from sbpcheck.oracle.ops.registry import OPS
from sbpcheck.oracle.programs.graph import DEFAULT_RECIPE, Case, Input, Step, Value, add_step
from sbpcheck.oracle.tensors.layout import Layout
from sbpcheck.oracle.tensors.mesh import Mesh

_EXAMPLE = "cast/2x2/f32:5x7:S0,S1/to=B,P"
_CASE_NAMES = ("grad", "sgd", "data", "seed")
_NAMED = re.compile(r"(\w+)\s*=(.*)", re.DOTALL)
_OPEN = re.compile(r"([^:]*:[^:]*)(?::\s*\?)?")
_PROGRAM_SUITES = {name.partition("/")[0] for name in (*PROGRAMS, *SCENARIOS)}
_SHOW = {(op.name, p.name): p.show for op in OPS.values() for p in op.parameters}
_parse_input = lru_cache(maxsize=4096)(parse_tensor)


def case_id(case: Case) -> str:
    """The canonical id: a fixed order, and no defaults."""
    parts = [case.name] if case.name else list(_program_parts(case))
    if case.data != DEFAULT_RECIPE:
        parts.append(f"data={case.data}")
    if case.seed:
        parts.append(f"seed={case.seed}")
    return sys.intern("/".join(parts))  # A run holds each id in several places.


def _program_parts(case: Case) -> Iterator[str]:
    previous = -1
    for number, step in enumerate(case.values):
        if not isinstance(step, Step):
            continue
        yield f"+{step.op}" if previous >= 0 else f"{step.op}/{case.mesh}"
        earlier = [n for n in step.operands if n <= previous]
        implicit = earlier == [previous] and step.operands[0] == previous
        for n in step.operands[implicit:]:
            yield f"_{n}" if n <= previous else str(case.values[n].type)
        yield from _shown_arguments(step)
        previous = number + step.results - 1
    if case.grad:
        yield f"grad={case.grad}"
    if case.sgd:
        yield f"sgd={case.sgd}"


def shown_call(step: Step, operands: Iterable[str]) -> str:
    """A step as a call on operands of these names."""
    return f"{step.op}({', '.join([*operands, *_shown_arguments(step)])})"


def _shown_arguments(step: Step) -> list[str]:
    return [f"{name}={_SHOW[step.op, name](value)}" for name, value in step.arguments]


def parse_id(text: str, opened: set[int] | None = None) -> Case:
    """The case that an id names, in any letter case and any order of its `NAME=VALUE` parts.

    With `opened`, an input may have the layout `?` or none. It is B, and its number goes there.
    """
    try:
        named = text.partition("/")[0].strip().lower() in _PROGRAM_SUITES
        return _parse_named(text) if named else _parse(text, opened)
    except InputError as error:
        shown = text if len(text) <= 200 else f"{text[:200]}..."
        raise InputError(f"bad case id {shown!r}: {error}") from None


def _parse_named(text: str) -> Case:
    parts = [part.strip() for part in text.lower().split("/")]
    name = "/".join(parts[:2])
    if name not in PROGRAMS and name not in SCENARIOS:
        known = ", ".join([*PROGRAMS, *SCENARIOS])
        raise InputError(f"unknown program {name[:60]!r}; use one of {known}")
    given: dict[str, str] = {}
    for part in parts[2:]:
        key, _, value = (piece.strip() for piece in part.partition("="))
        if key in given:
            raise InputError(f"{key}= is given twice; keep one")
        given[key] = value
    if name in SCENARIOS:
        data, seed = given.pop("data", DEFAULT_RECIPE), _parse_seed(given.pop("seed", "0"))
        return replace(scenario_case(name, given), data=data, seed=seed)

    options = PROGRAMS[name].options
    for key, value in given.items():
        if key not in ("data", "seed") and value not in options.get(key, ()):
            known = ", ".join(f"{option}={'|'.join(values)}" for option, values in options.items())
            raise InputError(f"{name} has no '{key}={value}'; use {known}, data= or seed=")
    chosen = {key: given.pop(key, values[0]) for key, values in options.items()}
    case = _parse("/".join([PROGRAMS[name].expand(**chosen), *map("=".join, given.items())]))
    shown = (f"/{key}={value}" for key, value in chosen.items() if value != options[key][0])
    return replace(case, name=name + "".join(shown))


def _parse(text: str, opened: set[int] | None = None) -> Case:
    values: list[Value] = []
    settings: dict[str, str] = {}
    for source in re.split(r"/\s*\+", text):
        if "grad" in settings:
            raise InputError("grad= is not on the last step; move it there")
        name, *parts = (part.strip() for part in source.split("/"))
        op = find_op(name)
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
        numbers = _add_operands(values, op, operands, mesh, opened)
        add_step(values, op.name, numbers, parse_arguments(op, named, mesh))

    seed = _parse_seed(settings.get("seed", "0"))
    grad = Layout.parse(settings["grad"]) if "grad" in settings else None
    rate = parse_number(settings.get("sgd", "0"))
    if not 0 <= rate <= 1:
        raise InputError(f"sgd={rate} is no learning rate; use one from 0 to 1")
    return Case(tuple(values), grad, settings.get("data", DEFAULT_RECIPE).lower(), seed, rate)


def _parse_seed(text: str) -> int:
    if (seed := parse_integer(text)) < 0:
        raise InputError(f"seed={seed} is negative; use 0 or more")
    return seed


def find_op(name: str) -> Op:
    if name.lower() not in OPS:
        raise InputError(f"unknown op {name[:40]!r}; use one of {', '.join(OPS)}, as in {_EXAMPLE}")
    return OPS[name.lower()]


def _add_operands(
    values: list[Value], op: Op, texts: Sequence[str], mesh: Mesh, opened: set[int] | None
) -> list[int]:
    """Append a step's new inputs to `values`, and return the numbers of all its operands."""
    earlier = {text: _earlier_value(text, len(values)) for text in texts if text.startswith("_")}
    implicit = values and not earlier and len(texts) != max(op.operand_counts)
    numbers = [len(values) - 1] if implicit else []
    if earlier:  # New inputs join the operands that they are used with.
        mesh = values[next(iter(earlier.values()))].type.mesh
    for text in texts:
        if opened is not None and (bare := _OPEN.fullmatch(text)):
            opened.add(len(values))
            text = f"{bare[1]}:{Layout.broadcast(mesh)}"
        if text not in earlier:
            values.append(Input(_parse_input(text, mesh)))
        numbers.append(earlier.get(text, len(values) - 1))
    if len(numbers) not in op.operand_counts:
        counted = ", counting the last result" if len(numbers) > len(texts) else ""
        raise InputError(
            f"{op.name} has {len(numbers)} operands{counted}; give it {_operands_wanted(op)}"
        )
    return numbers


def _earlier_value(text: str, count: int) -> int:
    if not re.fullmatch("_[0-9]{1,9}", text) or int(text[1:]) >= count:
        cure = f"use _0 to _{count - 1}" if count else "write the operand like f32:4x6:S0"
        raise InputError(f"{text!r} names no value of an earlier step; {cure}")
    return int(text[1:])


def _operands_wanted(op: Op) -> str:
    if not op.operands:
        return "none"
    counts = op.operand_counts
    how_many = f"{' or '.join(map(str, counts))} of " if len(counts) > 1 else ""
    how_many = f"{counts[0]} to {counts[-1]}: " if counts[-1] > len(op.operands) else how_many
    return f"{how_many}{' and '.join(op.operands)}, written like f32:4x6:S0"


def parse_arguments(op: Op, named: dict[str, str], mesh: Mesh) -> dict[str, Argument]:
    parameters = {parameter.name: parameter for parameter in op.parameters}
    for name in named:
        if name not in parameters:
            known = ", ".join(f"{known}=" for known in (*parameters, *_CASE_NAMES))
            raise InputError(f"{op.name} has no argument {name}=; use {known}")
    named = {p.name: p.implied for p in op.parameters if p.implied} | named
    for name, parameter in parameters.items():
        if parameter.required and name not in named:
            raise InputError(f"{op.name} needs {name}=; add it, as in /{name}={parameter.example}")
    return {
        name: parameters[name].parse(text, *[mesh] * parameters[name].on_mesh)
        for name, text in named.items()
    }
