"""A graph as text: `OP/MESH/OPERAND.../NAME=VALUE...[/+OP/OPERAND.../NAME=VALUE...]...`."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import TypeAlias

from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.ops.arguments import Argument, parse_number, parse_tensor
from sbpcheck.oracle.ops.definition import Op
from sbpcheck.oracle.ops.registry import OPS
from sbpcheck.oracle.programs.graph import Graph, Input, Step, Value, add_step
from sbpcheck.oracle.programs.setups import SETUPS
from sbpcheck.oracle.tensors.layout import Layout
from sbpcheck.oracle.tensors.mesh import Mesh

_EXAMPLE = "cast/2x2/f32:5x7:S0,S1/to=B,P"
_CASE_NAMES = ("grad", "sgd", "setup", "data", "seed")
_NAMED = re.compile(r"(\w+)\s*=(.*)", re.DOTALL)
_NEXT_STEP = re.compile(r"/\s*\+")
_OPEN = re.compile(r"([^:]*:[^:]*)(?::\s*\?)?")
_SHOW = {(op.name, p.name): p.show for op in OPS.values() for p in op.parameters}
_parse_input = lru_cache(maxsize=4096)(parse_tensor)

GraphFields: TypeAlias = tuple[tuple[Value, ...], Layout | None, float, str]


def graph_text(graph: Graph) -> str:
    """Canonical: in a fixed order, and with no defaults."""
    return "/".join(_parts(graph))


def _parts(graph: Graph) -> Iterator[str]:
    previous = -1
    for number, step in enumerate(graph.values):
        if not isinstance(step, Step):
            continue
        yield f"+{step.op}" if previous >= 0 else f"{step.op}/{graph.mesh}"
        earlier = [n for n in step.operands if n <= previous]
        implicit = earlier == [previous] and step.operands[0] == previous
        for n in step.operands[implicit:]:
            yield f"_{n}" if n <= previous else str(graph.values[n].type)
        yield from _shown_arguments(step)
        previous = number + step.results - 1
    if graph.grad:
        yield f"grad={graph.grad}"
    if graph.sgd:
        yield f"sgd={graph.sgd}"
    if graph.setup:
        yield f"setup={graph.setup}"


def shown_call(step: Step, operands: Iterable[str]) -> str:
    """A step as a call on operands of these names."""
    return f"{step.op}({', '.join([*operands, *_shown_arguments(step)])})"


def _shown_arguments(step: Step) -> list[str]:
    return [f"{name}={_SHOW[step.op, name](value)}" for name, value in step.arguments]


def parse_graph(text: str) -> Graph:
    return Graph(*parse_fields(text)[0])


def parse_fields(
    text: str, free_inputs: set[int] | None = None
) -> tuple[GraphFields, dict[str, str]]:
    """The graph's fields, and the texts of the id's `data=` and `seed=` if it has them.

    With `free_inputs`, an input may have the layout `?` or none. It is B, and its number goes
    there.
    """
    values: list[Value] = []
    settings: dict[str, str] = {}
    for source in _NEXT_STEP.split(text):
        if "grad" in settings:
            raise InputError("grad= is not on the last step; move it there")
        name, *parts = map(str.strip, source.split("/"))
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
        numbers = _add_operands(values, op, operands, mesh, free_inputs)
        add_step(values, op.name, numbers, parse_arguments(op, named, mesh))

    grad = Layout.parse(settings.pop("grad")) if "grad" in settings else None
    rate = parse_number(settings.pop("sgd")) if "sgd" in settings else 0
    if not 0 <= rate <= 1:
        raise InputError(f"sgd={rate} is no learning rate; use one from 0 to 1")
    if "setup" in settings and settings["setup"].lower() not in SETUPS:
        raise InputError(f"unknown setup={settings['setup'][:40]}; use one of {', '.join(SETUPS)}")
    return (tuple(values), grad, rate, settings.pop("setup", "").lower()), settings


def find_op(name: str) -> Op:
    if name.lower() not in OPS:
        raise InputError(
            f"unknown op {name[:40]!r}; use one of {', '.join(sorted(OPS))}, as in {_EXAMPLE}"
        )
    return OPS[name.lower()]


def _add_operands(
    values: list[Value], op: Op, texts: Sequence[str], mesh: Mesh, free_inputs: set[int] | None
) -> list[int]:
    """Append a step's new inputs to `values`, and return the numbers of all its operands."""
    earlier = {text: _earlier_value(text, len(values)) for text in texts if text.startswith("_")}
    implicit = values and not earlier and len(texts) != max(op.operand_counts)
    numbers = [len(values) - 1] if implicit else []
    if earlier:  # New inputs join the operands that they are used with.
        mesh = values[next(iter(earlier.values()))].type.mesh
    for text in texts:
        if free_inputs is not None and (bare := _OPEN.fullmatch(text)):
            free_inputs.add(len(values))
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
    return dict(_arguments(op.name, tuple(named.items()), mesh))


@lru_cache(maxsize=4096)
def _arguments(
    op_name: str, texts: tuple[tuple[str, str], ...], mesh: Mesh
) -> Mapping[str, Argument]:
    op, named = OPS[op_name], dict(texts)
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
