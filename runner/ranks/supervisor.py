"""Keeping ranks up: one pool at a time, started again when it is harmed or does not fit."""

import contextlib
import socket
from functools import cached_property

from sbpcheck.backends.registry import CannotRunError
from sbpcheck.ranks.cluster import Agent, Cluster, LostHostError
from sbpcheck.ranks.launcher import Launcher
from sbpcheck.ranks.messages import Fork, Loaded, Write
from sbpcheck.ranks.outcome import trouble
from sbpcheck.ranks.pool import Pool, Starter
from sbpcheck.ranks.rendezvous import Rendezvous
from sbpcheck.ranks.seating import Device, Seat, Slot, seated, seats
from sbpcheck.reports.results import Gpu, Hardware

_START_SECONDS = 120.0
_MAX_PROCESSES = 256


class Supervisor:
    def __init__(
        self, backend: str, device: Device, timeout: float, world: Rendezvous | None = None
    ) -> None:
        self._device, self._timeout, self._world = device, timeout, world
        self._launcher = Launcher(backend, device.kind)
        try:
            self._cluster = Cluster(world) if world else None
        except CannotRunError:
            self._launcher.close()
            raise
        self._pool: Pool | None = None
        self._unstartable: dict[tuple[int, str], str] = {}
        self._cancelled = False

    @cached_property
    def backend(self) -> Loaded:
        """Once every host has loaded it, and has the device."""
        try:
            own = self._launcher.backend
            if self._cluster:
                self._cluster.gather(own)
            _ = self._seats
        except CannotRunError as error:
            if self._cluster:
                self._cluster.refusal = str(error)
            raise
        return own

    @property
    def hardware(self) -> Hardware:
        loaded, slots = [each.backend for each in self._starters], self._slots
        gpus = {
            (slots[seat.slot].node, seat.gpu): Gpu(
                slots[seat.slot].host, seat.gpu, loaded[seat.slot].gpus[seat.gpu]
            )
            for seat in self._seats
            if seat.gpu is not None
        }
        names = {name for each in loaded for name in each.versions}
        versions = {
            name: ", ".join(sorted({each.versions.get(name, "unknown") for each in loaded}))
            for name in sorted(names)
        }
        hosts = len({slot.node for slot in slots})
        return Hardware(hosts, list(gpus.values()), self._device.shared, versions)

    def pool_for(self, size: int, mode: str) -> Pool:
        """Idle ranks. Raises `CannotRunError` if there can be none."""
        pool = self._pool
        if pool and (pool.size, pool.mode) == (size, mode) and pool.ready:
            return pool
        self.stop()
        if self.backend.process_per_rank and size > _MAX_PROCESSES:
            raise CannotRunError(f"it needs {size} processes, and the limit is {_MAX_PROCESSES}")
        if (size, mode) not in self._unstartable:
            # Twice, so that one unlucky start does not cost every case of this world size.
            problem = self._start(size, mode) and self._start(size, mode)
            if self._pool:
                return self._pool
            self._unstartable[size, mode] = f"a world of {size} does not start: {problem}"
        raise CannotRunError(self._unstartable[size, mode])

    def stop(self) -> None:
        """End the ranks, so that the next case gets fresh ones."""
        pool, self._pool = self._pool, None
        if pool:
            pool.stop()

    def scripts(self, cases: list[tuple[str, str]]) -> list[str]:
        """The standalone script of each id in its mode; or none at all, if the writing fails."""
        self.stop()
        return self._launcher.write_scripts(Write(cases, self._timeout))

    def cancel(self) -> None:
        """From another thread: make the one that waits for the ranks return, and start no more."""
        self._cancelled = True
        for each in self._starters:
            each.kill()

    def close(self) -> None:
        with contextlib.ExitStack() as closing, contextlib.suppress(LostHostError):
            closing.callback(self._launcher.close)
            if self._cluster:
                closing.callback(self._cluster.close)
            self.stop()

    @property
    def _starters(self) -> list[Launcher | Agent]:
        return [self._launcher, *(self._cluster.agents if self._cluster else ())]

    @cached_property
    def _slots(self) -> list[Slot]:
        own = Slot(
            socket.gethostname(), len(self._launcher.backend.gpus), 0, 0 if self._world else None
        )
        return [own] + [
            Slot(a.hello.host, len(a.backend.gpus), a.rank - a.hello.local_rank, a.hello.local_rank)
            for a in (self._cluster.agents if self._cluster else ())
        ]

    @cached_property
    def _seats(self) -> list[Seat]:
        if self._launcher.backend.process_per_rank:
            return seats(self._slots, self._device)
        # One process serves every rank, so only this host's devices are of use.
        return seats([Slot(self._slots[0].host, self._slots[0].gpus)], self._device)

    def _forks(self, size: int, mode: str) -> list[tuple[Starter, Fork]]:
        taken, everyone = seated(size, self._seats, self._device), tuple(range(size))
        groups = list(zip(everyone)) if self.backend.process_per_rank else [everyone]
        spread = self._cluster and any(seat.slot for seat in taken)
        meetings = self._cluster.meetings() if self._cluster and spread else None
        return [
            (
                self._starters[slot := taken[ranks[0]].slot],
                Fork(
                    size,
                    ranks,
                    self._device.kind,
                    mode,
                    gpus=tuple(gpu for rank in ranks if (gpu := taken[rank].gpu) is not None),
                    shares_gpus=self._device.shared,
                    meeting=meetings[slot] if meetings else None,
                ),
            )
            for ranks in groups
        ]

    def _start(self, size: int, mode: str) -> str | None:
        """Start the ranks, or say why they do not."""
        if self._cancelled:
            return "the run is cancelled"
        self._pool = Pool(self._forks(size, mode))
        seconds = max(_START_SECONDS, self._timeout)
        verdict = trouble(self._pool.collect(seconds), set(range(size)), seconds)
        if verdict is None:
            return None
        self.stop()
        return verdict.reason
