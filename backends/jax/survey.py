"""What a program will need, found by running it on stand-ins before JAX sees any of it.

A jit must be given its mesh, its run-time arguments and its results' shardings from outside.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from sbpcheck.backends.jax.translation import Meshes
from sbpcheck.oracle.tensors.mesh import Mesh


@dataclass(eq=False)
class StandIn:
    """A value's mesh, and the shardings that steps ask of it and of its gradient."""

    mesh: Mesh
    sharding: Any = None
    gradient_sharding: Any = None


@dataclass
class Survey:
    meshes: Meshes
    inputs: Sequence[StandIn]
    outputs: Sequence[StandIn] = ()
    # For each step: the call, the mesh that it starts on, and its run-time arguments by name.
    calls: list[Hashable] = field(default_factory=list)
    starts: list[Mesh] = field(default_factory=list)
    late: list[dict[str, Any]] = field(default_factory=list)
    only_draws: bool = True
    changes_mesh: bool = False

    def note(
        self, op: str, operands: Sequence[StandIn], given: dict[str, Any], late: dict[str, Any]
    ) -> StandIn:
        """Record a step, and return the stand-in of its result."""
        out = given.get("out")
        start = out.mesh if out else operands[0].mesh
        self.calls.append((op, *given.items()))
        self.starts.append(start)
        self.late.append(late)
        self.only_draws &= not operands
        self.changes_mesh |= "mesh" in given
        if "gradto" in given:
            operands[0].gradient_sharding = self.meshes.sharding(start, given["gradto"])
        mesh, layout = given.get("mesh", start), out.layout if out else given.get("to")
        return StandIn(mesh, layout and self.meshes.sharding(mesh, layout))
