"""Keeping ranks up: one pool at a time, started again when it is harmed or does not fit."""

from sbpcheck.backends.registry import CannotRunError
from sbpcheck.ranks.launcher import Launcher
from sbpcheck.ranks.messages import Loaded
from sbpcheck.ranks.outcome import trouble
from sbpcheck.ranks.pool import Pool

_START_SECONDS = 120.0
_MAX_PROCESSES = 256


class Supervisor:
    def __init__(self, backend: str, device: str, timeout: float) -> None:
        self._option, self._device, self._timeout = backend, device, timeout
        self._launcher = Launcher(backend)
        self._pool: Pool | None = None
        self._unstartable: dict[tuple[int, str], str] = {}
        self._cancelled = False

    @property
    def backend(self) -> Loaded:
        return self._launcher.backend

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
        if self._pool:
            self._pool.stop()
        self._pool = None

    def cancel(self) -> None:
        """From another thread: make the one that waits for the ranks return, and start no more."""
        self._cancelled = True
        self._launcher.kill()

    def close(self) -> None:
        try:
            self.stop()
        finally:
            self._launcher.close()

    def _start(self, size: int, mode: str) -> str | None:
        """Start the ranks, or say why they do not."""
        if self._cancelled:
            return "the run is cancelled"
        if not self._launcher.alive:
            self._launcher.close()
            self._launcher = Launcher(self._option)
        self._pool = Pool(self._launcher, size, self._device, mode)
        seconds = max(_START_SECONDS, self._timeout)
        verdict = trouble(self._pool.collect(seconds), set(range(size)), seconds)
        if verdict is None:
            return None
        self.stop()
        return verdict.reason
