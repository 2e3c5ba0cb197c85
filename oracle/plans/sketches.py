"""A sketch file: a program with names, and with layouts on some tensors only."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
from msgspec import Struct

from sbpcheck.oracle.errors import InputError
from sbpcheck.oracle.programs.graph import Input, Step, Value, add_step
from sbpcheck.oracle.programs.syntax import find_op, parse_arguments
from sbpcheck.oracle.tensors.dtypes import parse_dtype
from sbpcheck.oracle.tensors.layout import B, Entry, Layout, Split
from sbpcheck.oracle.tensors.mesh import Mesh
from sbpcheck.oracle.tensors.tensor import TensorType, parse_shape, shape_name

# Text as in an id; or for each dimension of the tensor, the name of a mesh axis or none.
LayoutText = str | list[str | None] | None


class MeshEntry(Struct, forbid_unknown_fields=True):
    ranks: str | list[Any]  # as in an id, or as nested lists
    axes: list[str] = []


class TensorEntry(Struct, forbid_unknown_fields=True):
    shape: str | list[int]
    dtype: str = "f32"
    mesh: str = ""
    layout: LayoutText = None
    parameter: bool = False


class StepEntry(Struct, forbid_unknown_fields=True):
    name: str
    op: str
    operands: list[str] = []
    arguments: dict[str, str | int | float | bool | list[int]] = {}
    mesh: str = ""
    layout: LayoutText = None


class SketchFile(Struct):
    meshes: dict[str, MeshEntry]
    tensors: dict[str, TensorEntry]
    steps: list[StepEntry]


def read_sketch(file: SketchFile) -> tuple[list[Value], list[str]]:
    """Its values, as `complete` takes them, and their names."""
    return _Reader(file).read()


class _Reader:
    def __init__(self, file: SketchFile) -> None:
        if not (file.meshes and file.steps):
            raise InputError("it has no meshes or no steps; give one or more of each")
        self._file, self._values, self._names = file, list[Value](), list[str]()
        self._numbers: dict[str, int] = {}
        self._meshes = {name: _mesh(name, entry) for name, entry in file.meshes.items()}
        self._homes: dict[str, str] = {}  # by a value's name, that of its mesh

    def read(self) -> tuple[list[Value], list[str]]:
        for step in self._file.steps:
            try:
                self._add(step)
            except InputError as error:
                raise InputError(f"step {step.name}: {error}") from None
        for name in self._file.tensors.keys() - self._numbers.keys():
            raise InputError(f"no step uses the tensor {name}; drop it")
        return self._values, self._names

    def _add(self, entry: StepEntry) -> None:
        op, tensors = find_op(entry.op), self._file.tensors
        if entry.name in self._numbers or entry.name in tensors:
            raise InputError("its name is taken; give it another")
        for name in entry.operands:
            if name not in self._numbers and name not in tensors:
                raise InputError(f"{name} is no tensor and no earlier step; name one")
        if len(entry.operands) not in op.operand_counts:
            wanted = " and ".join(op.operands) or "none"
            raise InputError(f"{op.name} has {len(entry.operands)} operands; give it {wanted}")
        # A step runs where it says, or else where its tensors are, or else its earlier results.
        homes = [entry.mesh, *(tensors[n].mesh for n in reversed(entry.operands) if n in tensors)]
        homes += [*(self._homes.get(name, "") for name in entry.operands), *self._meshes]
        home = next(filter(None, homes))
        mesh, operands = self._find_mesh(home), [self._number(n, home) for n in entry.operands]

        whole: list[Value] = [
            Input(self._values[n].type.laid_out(Layout.broadcast(mesh), mesh)) for n in operands
        ]
        texts = {name.lower(): _text(value) for name, value in entry.arguments.items()}
        add_step(whole, op.name, range(len(operands)), parse_arguments(op, texts, mesh))
        step, *siblings = whole[len(operands) :]
        assert isinstance(step, Step)
        if siblings or "mesh" in step.keywords:
            raise InputError(
                "a sketch has no op of several results, and a mesh is no argument; change it"
            )
        self._keep(entry.name, replace(step, operands=tuple(operands)), home)
        if entry.layout is not None:
            layout = self._layout(entry.layout, home, step.type.ndim)
            add_step(self._values, "cast", [len(self._values) - 1], {"to": layout})
            self._names[-1] = f"{entry.name} as made"
            self._keep(entry.name, self._values.pop(), home)

    def _number(self, name: str, home: str) -> int:
        """A tensor with no mesh is on that of the first step that uses it."""
        if name not in self._numbers:
            entry = self._file.tensors[name]
            home, listed = entry.mesh or home, not isinstance(entry.shape, str)
            try:
                shape = parse_shape(shape_name(tuple(entry.shape)) if listed else str(entry.shape))  # type: ignore[arg-type]
                tensor = TensorType(parse_dtype(entry.dtype), shape, self._find_mesh(home), None)
                if entry.layout is not None:
                    tensor = tensor.laid_out(self._layout(entry.layout, home, len(shape)))
            except InputError as error:
                raise InputError(f"tensor {name}: {error}") from None
            self._keep(name, Input(tensor), home)
        return self._numbers[name]

    def _keep(self, name: str, value: Value, home: str) -> None:
        self._numbers[name], self._homes[name] = len(self._values), home
        self._values.append(value)
        self._names.append(name)

    def _find_mesh(self, name: str) -> Mesh:
        if name not in self._meshes:
            raise InputError(f"there is no mesh {name!r}; use {' or '.join(self._meshes)}")
        return self._meshes[name]

    def _layout(self, text: str | list[str | None], home: str, ndim: int) -> Layout:
        axes = self._file.meshes[home].axes
        parts = re.findall(r"\w+", text) if isinstance(text, str) else text
        dims = [None if part in (None, "None", "null") else part for part in parts]
        if not (None in dims or set(dims) & set(axes) or not dims):
            try:
                return Layout.parse(text)
            except InputError as error:
                raise InputError(
                    f"{error}; or the axes {', '.join(axes)}" if axes else str(error)
                ) from None
        if len(dims) != ndim:
            raise InputError(
                f"the layout {text} is not for {ndim} dimensions; give each an axis or None"
            )
        entries: dict[str, Entry] = {}
        for dim, axis in enumerate(dims):
            if axis is not None and (axis not in axes or axis in entries):
                raise InputError(
                    f"the layout {text} names {axis} twice, or mesh {home} has no such axis; "
                    f"use each of its axes ({', '.join(axes) or 'none is named'}) at most once"
                )
            entries |= {axis: Split(dim)} if axis else {}
        return Layout(entries.get(axis, B) for axis in axes or [""] * self._meshes[home].ndim)


def _mesh(name: str, entry: MeshEntry) -> Mesh:
    text = entry.ranks
    try:
        if not isinstance(text, str):
            grid = np.array(text, dtype=object)
            text = f"{shape_name(grid.shape)}@{','.join(map(str, grid.ravel()))}"
        mesh = Mesh.parse(text)
    except ValueError as error:
        raise InputError(f"mesh {name}: {error}") from None
    if entry.axes and not len(set(entry.axes)) == len(entry.axes) == mesh.ndim:
        raise InputError(f"mesh {name} has {mesh.ndim} axes; give each one name of its own")
    return mesh


def _text(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)
