"""The part of the adapter that writes scripts."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping

from jax import Array

from sbpcheck.backends.checking import Checking
from sbpcheck.backends.jax.scripts import arrays, frame
from sbpcheck.backends.jax.scripts.calls import call_scripts
from sbpcheck.backends.jax.scripts.programs import program_scripts
from sbpcheck.backends.jax.scripts.training import training_script
from sbpcheck.backends.jax.translation import Meshes
from sbpcheck.backends.protocol import Backend
from sbpcheck.backends.scripts.checks import registered_script
from sbpcheck.backends.scripts.protocol import Operand, Script, Scripted, ops_of
from sbpcheck.backends.user_calls import find_call
from sbpcheck.oracle.demos.descriptions import CallDemo, CheckDemo, Demo, ProgramDemo
from sbpcheck.oracle.tensors.tensor import TensorType

_TERMS = {
    "is split": "is sharded",
    "a cast": "a reshard",
    "a partial": "an unreduced axis",
    "partial": "unreduced",
    "rank": "device",
    "ranks": "devices",
}


class JaxScripts(Backend[Array], Scripted):
    arrays, terms = arrays.ARRAYS, _TERMS
    _meshes: Meshes

    @abstractmethod
    def _check_own_code(self, ops: Iterable[str]) -> None: ...

    def scripts(self, demo: Demo, timeout: float) -> Iterator[Script]:
        if isinstance(demo, CheckDemo):
            yield registered_script(self, demo)
            return
        self.start()  # Tracing a step needs devices.
        self._check_own_code(ops_of(demo))
        devices, mode = self._meshes.devices, self.world.mode
        if isinstance(demo, ProgramDemo):
            yield from program_scripts(
                demo, frame.Frame.of(devices, mode, demo.graph.types), timeout
            )
        elif isinstance(demo, CallDemo):
            assert isinstance(self, Checking)
            own = frame.Frame.of(devices, mode, (x.type for x in demo.fed))
            yield from call_scripts(find_call(self, demo.called), demo, own, timeout)
        else:
            yield training_script(
                demo, frame.Frame.of(devices, mode, demo.training.graph.types), timeout
            )

    def operand(self, name: str, tensor: TensorType) -> Operand:
        return arrays.operand(name, tensor)

    def setting(self, size: int) -> str:
        return frame.setting(size)

    def script_environment(self) -> Mapping[str, str]:
        return {"JAX_PLATFORMS": "cpu"}
