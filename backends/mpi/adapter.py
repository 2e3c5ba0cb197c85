"""The adapter of `mpi`."""

import os
import re
import shlex
import shutil
import sysconfig
from collections.abc import Callable, Sequence

from mpi4py import MPI

from sbpcheck.backends.mpi import benchmarking
from sbpcheck.backends.mpi.network import MpiNetwork
from sbpcheck.backends.protocol import UnsupportedError
from sbpcheck.backends.registry import CannotRunError
from sbpcheck.backends.sim import Sim
from sbpcheck.oracle.errors import RefusalError
from sbpcheck.oracle.tensors.tensor import Sharded

# By library, the options that keep it on this host's loopback and let ranks outnumber cores.
_OPTIONS = {
    "MPICH": "-launcher fork -hosts 127.0.0.1 -iface lo",
    "Open MPI": "--oversubscribe --bind-to none --mca pml ob1 --mca btl self,vader",
}


class MpiBackend(Sim):
    name = "mpi"
    process_per_rank = True

    def __init__(self) -> None:
        super().__init__()
        self._mpiexec = _find_mpiexec()

    def version(self) -> str:
        """The library's own, such as `5.0.1+mpich`."""
        vendor, numbers = MPI.get_vendor()
        return f"{'.'.join(map(str, numbers))}+{re.sub('[^a-z0-9]', '', vendor.lower())}"

    def launcher(self, size: int) -> Sequence[str]:
        return [*self._mpiexec, "-n", str(size)]

    def start(self) -> None:
        if self.world.meeting:
            raise UnsupportedError("the mpi backend runs on one host")
        if self.world.size > 1:  # A rank that spins would keep the one it waits for off its core.
            os.environ.setdefault("MPIR_CVAR_ENABLE_HEAVY_YIELD", "1")
        MPI.Init()
        if (size := MPI.COMM_WORLD.size) != self.world.size:
            raise UnsupportedError(
                f"{self._mpiexec[0]} gives a world of {size}, and so is of another MPI than "
                "mpi4py's; set SBPCHECK_MPIEXEC"
            )
        self._network = MpiNetwork(MPI.Intracomm(MPI.COMM_WORLD.Split(key=self.world.ranks[0])))

    def raw_collective(self, tensor: Sharded, kind: str, axis: int) -> Callable[[], object]:
        return benchmarking.raw_collective(tensor, kind, axis, self.world.ranks[0])

    def bytes_sent(self) -> None:
        """The library picks its own algorithms, and moves their bytes through shared memory."""

    def refusal(self, error: Exception) -> str | None:
        # As an error, each call that must be refused would cost a launch.
        return str(error) if isinstance(error, RefusalError) else None


def _find_mpiexec() -> list[str]:
    if given := shlex.split(os.environ.get("SBPCHECK_MPIEXEC", "")):
        return given
    # pip puts it beside Python, which need not be on the path.
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
    if not (found := shutil.which("mpiexec", path=path)):
        raise CannotRunError(
            "backend mpi finds no mpiexec; pip install mpich, or set SBPCHECK_MPIEXEC"
        )
    return [found, *_OPTIONS.get(MPI.get_vendor()[0], "").split()]
