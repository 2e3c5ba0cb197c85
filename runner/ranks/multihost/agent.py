"""An agent: any process of a torchrun world but the first. It starts ranks for the runner."""

import contextlib
import socket
import time
from contextlib import closing

from sbpcheck.backends.registry import CannotRunError
from sbpcheck.oracle import InputError
from sbpcheck.ranks.channel import Channel
from sbpcheck.ranks.host_handle import HostHandle
from sbpcheck.ranks.messages import Done, Fork, Hello, NotLoaded, Stopped
from sbpcheck.ranks.multihost.handshake import CONTROL, connect_to_runner
from sbpcheck.ranks.multihost.rendezvous import Rendezvous, release
from sbpcheck.ranks.user_code import NO_EXTRAS, Extras


def serve(world: Rendezvous, backend: str, device: str, extras: Extras = NO_EXTRAS) -> None:
    """Until the run is over. It imports just this process's own `--backend` and `--import`."""
    with closing(HostHandle(backend, device, extras)) as host, _connect(world) as connection:
        runner = Channel(connection)
        try:
            address = connection.getsockname()[0]
            runner.send(Hello(release(), socket.gethostname(), world.local_rank, address))
            try:
                runner.send(host.backend)
            except (InputError, CannotRunError) as error:
                runner.send(NotLoaded(str(error), bad_input=False))
            while not isinstance(request := runner.receive(), Done):
                if isinstance(request, Fork):
                    with connect_to_runner(world, request.ticket) as theirs:
                        host.fork_on(request, theirs)
                else:
                    runner.send(Stopped(host.stop_workers()))
        except OSError:
            raise CannotRunError(
                f"process {world.rank} lost the runner at {world.address}; see process 0's output"
            ) from None
    if request.refusal:
        raise CannotRunError(request.refusal)


def _connect(world: Rendezvous) -> socket.socket:
    deadline = time.monotonic() + world.patience
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            return connect_to_runner(world, CONTROL)
        time.sleep(0.2)
    raise CannotRunError(
        f"no runner answers at {world.address} port {world.port} in {world.patience:g} s; "
        "see process 0's output, and check that this host may reach that port"
    )
