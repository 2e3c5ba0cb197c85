"""What every script of JAX has: its imports, its devices and its meshes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import jax
import numpy as np

from sbpcheck.backends.jax.setups import setting as option_of
from sbpcheck.backends.jax.translation import HAS_EXPLICIT_AXES, Meshes
from sbpcheck.backends.scripts.source import Lines, block, function, paragraphs
from sbpcheck.oracle.calls.signature import AXIS_NAMES
from sbpcheck.oracle.judge.verdict import Status, Verdict
from sbpcheck.oracle.tensors.mesh import Mesh
from sbpcheck.oracle.tensors.tensor import TensorType

_IMPORTS = """\
import faulthandler
import importlib
import os
import sys
import tempfile
from math import inf, nan
from multiprocessing import Process

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
from jax import lax
from jax.sharding import AxisType, Mesh, NamedSharding"""
_IN_A_CHILD = [
    "child = Process(target=main)  # A crash ends only the child.",
    "child.start()",
    "child.join()",
    'sys.exit(f"it ended with the exit code {child.exitcode}" if child.exitcode else 0)',
]


def axis_name(axis: int) -> str:
    return AXIS_NAMES[axis] if axis < len(AXIS_NAMES) else f"axis{axis}"


@dataclass(frozen=True)
class Frame:
    meshes: Meshes
    jits: bool
    names: dict[Mesh, str]  # of the variables

    @staticmethod
    def of(devices: Sequence[object], mode: str, types: Iterable[TensorType]) -> "Frame":
        axes, _, execution = mode.partition("-")
        each = dict.fromkeys(x.mesh for x in types)
        names = {mesh: f"mesh{n + 1 if n else ''}" for n, mesh in enumerate(each)}
        return Frame(Meshes(devices, axes == "explicit", axis_name), execution == "jit", names)

    @property
    def mode(self) -> str:
        axes = f"with {'Explicit' if self.meshes.explicit else 'Auto'} axes"
        return f"under jit, {axes}" if self.jits else f"outside of jit, {axes}"

    def code(
        self,
        definitions: Lines,
        body: Lines,
        verdict: Verdict,
        *,
        x64: bool,
        setup: str = "",
        imports: Sequence[str] = (),
    ) -> str:
        count = len(self.meshes.devices)
        settings = [f'jax.config.update("jax_num_cpu_devices", {count})']
        if not hasattr(jax.config, "jax_num_cpu_devices"):  # jax 0.4
            settings = [
                f'os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count={count}"'
            ]
        settings += ['jax.config.update("jax_enable_x64", True)'] * x64
        settings += ["jax.config.update({!r}, {})".format(*option_of(setup))] if setup else []
        meshes = [self._mesh(mesh) for mesh in self.names]
        # jax 0.4 has no short name for it.
        spec = "from jax import P" if hasattr(jax, "P") else "P = jax.sharding.PartitionSpec"
        head = paragraphs([_IMPORTS, *imports, spec], settings)
        if verdict.status != Status.CRASH:
            return "\n".join(paragraphs([*head, *meshes], definitions, body))
        main = function("main", [], paragraphs(meshes, definitions, body))
        return "\n".join(paragraphs(head, main, block('if __name__ == "__main__"', _IN_A_CHILD)))

    def within(self, mesh: Mesh, lines: Lines) -> Lines:
        name = self.names[mesh]
        head = f"with jax.set_mesh({name})" if hasattr(jax, "set_mesh") else f"with {name}"
        return block(head, lines) if lines else []

    def _mesh(self, mesh: Mesh) -> str:
        axes = self.meshes.native(mesh).axis_names
        kind = f"AxisType.{'Explicit' if self.meshes.explicit else 'Auto'}"
        kinds = f", axis_types=({kind},){f' * {mesh.ndim}' * (mesh.ndim > 1)}" * HAS_EXPLICIT_AXES
        if mesh.ranks == tuple(range(len(self.meshes.devices))):
            return f"{self.names[mesh]} = jax.make_mesh({mesh.shape}, {axes}{kinds})"
        devices = f"np.take(jax.devices(), {np.reshape(mesh.ranks, mesh.shape).tolist()})"
        return f"{self.names[mesh]} = Mesh({devices}, {axes}{kinds})"


def setting(size: int) -> str:
    return f"jax {jax.__version__}, {size} CPU device{'s' * (size > 1)}"


def mesh_words(mesh: Mesh) -> str:
    shape = {axis_name(axis): size for axis, size in enumerate(mesh.shape)}
    devices = f" of the devices {list(mesh.ranks)}" * (mesh.ranks != tuple(range(mesh.size)))
    return f"the mesh {shape}{devices}".replace("'", '"')
