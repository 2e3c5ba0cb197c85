"""Keeping ranks up: one pool at a time, started again when it is harmed or does not fit."""

import contextlib
import socket
from functools import cached_property
from pathlib import Path

from sbpcheck.backends.registry import CannotRunError
from sbpcheck.ranks.devices import DeviceRequest, RankLocation, Slot, locate_ranks, rank_locations
from sbpcheck.ranks.host_handle import HostHandle
from sbpcheck.ranks.messages import Define, Fork, Loaded, Tried, Try, Write, Written
from sbpcheck.ranks.multihost.agents import Agent, LostHostError, OtherHosts
from sbpcheck.ranks.multihost.rendezvous import Rendezvous
from sbpcheck.ranks.outcome import failure
from sbpcheck.ranks.pool import Pool, Starter
from sbpcheck.ranks.user_code import NO_EXTRAS, Extras
from sbpcheck.reports.results import Gpu, Hardware

_START_SECONDS = 120.0
_MAX_PROCESSES = 256


class Supervisor:
    def __init__(
        self,
        backend: str,
        device: DeviceRequest,
        timeout: float,
        world: Rendezvous | None = None,
        extras: Extras = NO_EXTRAS,
    ) -> None:
        self._device, self._timeout, self._world = device, timeout, world
        self._host = HostHandle(backend, device.kind, extras)
        try:
            self._others = OtherHosts(world) if world else None
        except CannotRunError:
            self._host.close()
            raise
        self._pool: Pool | None = None
        self._unstartable: dict[tuple[int, str], str] = {}
        self.cancelled, self.starts = False, 0

    @cached_property
    def backend(self) -> Loaded:
        """Once every host has loaded it, and has the device."""
        try:
            own = self._host.backend
            if self._others:
                self._others.gather(own)
            _ = self._locations
        except CannotRunError as error:
            if self._others:
                self._others.refusal = str(error)
            raise
        return own

    @property
    def hardware(self) -> Hardware:
        loaded, slots = [each.backend for each in self._starters], self._slots
        gpus = {
            (slots[location.slot].node, location.gpu): Gpu(
                slots[location.slot].host, location.gpu, loaded[location.slot].gpus[location.gpu]
            )
            for location in self._locations
            if location.gpu is not None
        }
        names = {name for each in loaded for name in each.versions}
        versions = {
            name: ", ".join(sorted({each.versions.get(name, "unknown") for each in loaded}))
            for name in sorted(names)
        }
        hosts = len({slot.node for slot in slots})
        return Hardware(hosts, list(gpus.values()), self._device.shared, versions)

    @property
    def folder(self) -> Path:
        """The host's own."""
        return self._host.folder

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

    def define(self, check: Define) -> None:
        """For all ranks from now on."""
        self.stop()
        self._host.defined = check
        self._unstartable.clear()

    def write_scripts(self, request: Write) -> Written:
        self._free_the_host()
        return self._host.ask(request, Written, request.timeout)

    def try_script(self, request: Try) -> Tried:
        self._free_the_host()
        return self._host.ask(request, Tried, request.seconds)

    def cancel(self) -> None:
        """From another thread: make the one that waits for the ranks return, and start no more."""
        self.cancelled = True
        for each in self._starters:
            each.kill()

    def close(self) -> None:
        with contextlib.ExitStack() as closing, contextlib.suppress(LostHostError):
            closing.callback(self._host.close)
            if self._others:
                closing.callback(self._others.close)
            self.stop()

    def _free_the_host(self) -> None:
        if self.cancelled:  # Or a new host would be started.
            raise CannotRunError("the run is cancelled")
        self.stop()

    @property
    def _starters(self) -> list[HostHandle | Agent]:
        return [self._host, *(self._others.agents if self._others else ())]

    @cached_property
    def _slots(self) -> list[Slot]:
        own = Slot(
            socket.gethostname(), len(self._host.backend.gpus), 0, 0 if self._world else None
        )
        return [own] + [
            Slot(a.hello.host, len(a.backend.gpus), a.rank - a.hello.local_rank, a.hello.local_rank)
            for a in (self._others.agents if self._others else ())
        ]

    @cached_property
    def _locations(self) -> list[RankLocation]:
        if self._host.backend.process_per_rank:
            return rank_locations(self._slots, self._device)
        # One process serves every rank, so only this host's devices are of use.
        return rank_locations([Slot(self._slots[0].host, self._slots[0].gpus)], self._device)

    def _forks(self, size: int, mode: str) -> list[tuple[Starter, Fork]]:
        taken, everyone = locate_ranks(size, self._locations, self._device), tuple(range(size))
        groups = list(zip(everyone)) if self.backend.process_per_rank else [everyone]
        spread = self._others and any(location.slot for location in taken)
        meetings = self._others.meetings() if self._others and spread else None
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
        if self.cancelled:
            return "the run is cancelled"
        self.starts += 1
        self._pool = Pool(self._forks(size, mode))
        seconds = max(_START_SECONDS, self._timeout)
        verdict = failure(self._pool.collect(seconds), set(range(size)), seconds)
        if verdict is None:
            return None
        self.stop()
        return verdict.reason
