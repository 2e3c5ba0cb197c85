"""The runner's side of a torchrun world: its agents, once they have joined and been checked."""

import contextlib
import socket
import time
from collections.abc import Iterator

import msgspec

from sbpcheck.backends.protocol import Meeting
from sbpcheck.backends.registry import CannotRunError
from sbpcheck.ranks.channel import Channel
from sbpcheck.ranks.messages import Done, Ending, Fork, Hello, Loaded, NotLoaded, Stop, Stopped
from sbpcheck.ranks.multihost.handshake import CONTROL, LOST_SECONDS, Listener
from sbpcheck.ranks.multihost.rendezvous import Rendezvous, is_loopback, release

_IMPORT_SECONDS = 600
_FAREWELL_SECONDS = 10


class LostHostError(Exception):
    """An agent is gone, so the run cannot go on. No case is to blame for that."""


class Agent:
    """The runner's handle on one agent. It is used as a `HostHandle` is."""

    hello: Hello
    backend: Loaded

    def __init__(self, rank: int, connection: socket.socket, listener: Listener) -> None:
        self.rank, self.channel, self._listener = rank, Channel(connection), listener
        self.name, self._lost = f"process {rank}", False
        self._workers: list[socket.socket] = []

    def introduce(self, own: Loaded) -> None:
        """Raises `CannotRunError` unless it runs the same code as the runner."""
        self.channel.socket.settimeout(_IMPORT_SECONDS)
        try:
            hello = self.channel.receive()
            if not isinstance(hello, Hello):
                raise ConnectionError
            self.hello, self.name = hello, f"process {self.rank} on {hello.host}"
            self._need_same("sbpcheck", hello.release, release())
            loaded = self.channel.receive()
        except OSError:
            raise CannotRunError(f"{self.name} left while it joined; see its output") from None
        if not isinstance(loaded, Loaded):
            raise CannotRunError(
                f"{self.name}: {loaded.reason if isinstance(loaded, NotLoaded) else loaded}"
            )
        self._need_same(
            "the backend", f"{loaded.name} {loaded.version}", f"{own.name} {own.version}"
        )
        self.backend = loaded
        self.channel.socket.settimeout(2 * LOST_SECONDS)

    def fork(self, request: Fork) -> Channel:
        with self._talking():
            ticket = self._listener.expect(self.rank)
            self.channel.send(msgspec.structs.replace(request, ticket=ticket))
            if not (connection := self._listener.take(self.rank, ticket, LOST_SECONDS)):
                raise TimeoutError
        self._workers.append(connection)
        return Channel(connection)

    def stop_workers(self) -> list[Ending]:
        self._workers = []
        with self._talking():
            self.channel.send(Stop())
            if not isinstance(reply := self.channel.receive(), Stopped):
                raise ConnectionError
        return reply.endings

    def kill(self) -> None:
        """Cut off its workers. The agent itself stays, to be told that the run is over."""
        for connection in self._workers:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    @contextlib.contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            if self._lost:
                raise ConnectionError
            yield
        except OSError:
            self._lost = True
            raise LostHostError(f"{self.name} is lost; start it again, and add --resume") from None

    def _need_same(self, what: str, theirs: str, ours: str) -> None:
        if theirs != ours:
            raise CannotRunError(
                f"{what} is {theirs} in {self.name}, but {ours} in process 0; "
                "install the same on every host"
            )


class OtherHosts:
    """Listens from the start, so that agents can join while the runner selects its cases."""

    def __init__(self, world: Rendezvous) -> None:
        self._world, self._listener = world, Listener(world)
        self.agents: list[Agent] = []
        self._joined: dict[int, Agent] = {}
        self.refusal = ""  # why the run does not start, for the agents to say too

    def gather(self, own: Loaded) -> None:
        if missing := self._wait(self._world.patience):
            raise CannotRunError(
                f"process {missing[0]} of {self._world.size} did not join in "
                f"{self._world.patience:g} s; see its output, and check that it may reach port "
                f"{self._world.port} here"
            )
        self.agents = [self._joined[rank] for rank in sorted(self._joined)]
        for agent in self.agents:
            agent.introduce(own)

    def meetings(self) -> list[Meeting]:
        """For each process, where a new world's ranks can find each other."""
        seen = [agent.channel.socket.getsockname()[0] for agent in self.agents]
        here = next((each for each in seen if not is_loopback(each)), (*seen, "127.0.0.1")[0])
        family = socket.AF_INET6 if ":" in here else socket.AF_INET
        with socket.create_server((here, 0), family=family) as probe:
            port = probe.getsockname()[1]
        own = [here if a.rank == a.hello.local_rank else a.hello.address for a in self.agents]
        return [Meeting(here, port, address) for address in (here, *own)]

    def close(self) -> None:
        # Those that are still on their way would otherwise wait for a runner that has gone.
        self._wait(0 if self.agents or self.refusal else _FAREWELL_SECONDS)
        for agent in self._joined.values():
            with contextlib.suppress(OSError), agent.channel.socket as connection:
                connection.settimeout(1)
                agent.channel.send(Done(self.refusal))
                while connection.recv(2**16):  # Closing on unread bytes could discard the farewell.
                    pass
        self._listener.close()

    def _wait(self, seconds: float) -> list[int]:
        """The ranks that have still not joined."""
        deadline = time.monotonic() + seconds
        for rank in set(range(1, self._world.size)) - self._joined.keys():
            if connection := self._listener.take(
                rank, CONTROL, max(deadline - time.monotonic(), 0)
            ):
                self._joined[rank] = Agent(rank, connection, self._listener)
        return sorted(set(range(1, self._world.size)) - self._joined.keys())
