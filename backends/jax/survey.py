"""What one pass through a program has asked for, noted beside JAX's own arrays and tracers.

A tracer does not name its devices, and a jit must be given its run-time arguments and its results'
shardings from outside.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from sbpcheck.backends.jax.translation import Meshes
from sbpcheck.oracle.tensors.mesh import Mesh


@dataclass
class Note:
    """A value's mesh, and the shardings that steps ask of it and of its gradient."""

    value: Any  # It is kept, so that no other value gets its `id`.
    mesh: Mesh
    sharding: Any = None
    gradient_sharding: Any = None
    draw: Hashable = None  # the arguments, if the adapter's own randint made it


class Survey:
    def __init__(self, meshes: Meshes) -> None:
        self._meshes = meshes
        self._notes: dict[int, Note] = {}
        self._latest: Mesh | None = None
        # For each call, a function that makes its run-time arguments by name.
        self.late: list[Callable[[], dict[str, Any]]] = []

    def add(self, value: Any, mesh: Mesh) -> Note:
        self._latest = mesh
        note = self._notes.setdefault(id(value), Note(value, mesh))
        note.mesh = mesh
        return note

    def of(self, value: Any) -> Note:
        """A value that no step has made, such as one inside an override, is on the latest mesh."""
        if id(value) in self._notes:
            return self._notes[id(value)]
        return self.add(value, self._latest or self._meshes.claim(value)[0])

    def begin(self, operands: Sequence[Any], given: dict[str, Any]) -> Mesh:
        """Note a step's call, and return the mesh that it starts on."""
        mesh: Mesh = given["out"].mesh if "out" in given else self.of(operands[0]).mesh
        self._latest = mesh
        if gradto := given.get("gradto"):
            self.of(operands[0]).gradient_sharding = self._meshes.sharding(mesh, gradto)
        return mesh

    def end(self, result: Any, start: Mesh, given: dict[str, Any]) -> None:
        mesh = given.get("mesh") or start
        layout = given["out"].layout if "out" in given else given.get("to")
        for value in result if isinstance(result, tuple) else [result]:
            note = self.add(value, mesh)
            if layout:
                note.sharding = self._meshes.sharding(mesh, layout)
