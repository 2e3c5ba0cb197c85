"""How fast the machine is right now, by fixed work in which the backend has no part.

It takes as many processes as the backend does, which wake each other in a ring as ranks do in a
collective: a busy machine slows that far more than it does one loop.
"""

import contextlib
import os
import statistics
from collections.abc import Callable, Mapping

from sbpcheck.backends import Backend
from sbpcheck.oracle import Layout, Sharded
from sbpcheck.oracle.cases.ids import parse_id
from sbpcheck.ranks.messages import Timing
from sbpcheck.ranks.session import Session

# Stored runs are compared by what this work takes, so it must never change.
_LAPS, _ITEMS = 4, 300
_TIMING = Timing(warmups=1, samples=5)


class Ring(Backend[Sharded]):
    """An adapter, so that its processes are started and scheduled just as the ranks are."""

    name = "ring"
    process_per_rank = True

    def start(self) -> None:
        (rank,) = self.world.ranks
        self._own, self._next = self._pipe(rank), self._pipe((rank + 1) % self.world.size)

    def place(self, tensor: Sharded) -> Sharded:
        return tensor

    def read(self, tensor: Sharded) -> Sharded:
        return tensor

    def ops(self) -> Mapping[str, Callable[..., Sharded]]:
        return {"cast": self._work}

    def _pipe(self, rank: int) -> int:
        path = self.world.folder / f"to-{rank}"
        with contextlib.suppress(FileExistsError):
            os.mkfifo(path)
        return os.open(path, os.O_RDWR)

    def _work(self, x: Sharded, to: Layout) -> Sharded:
        for _ in range(_LAPS):
            sorted({str(number): number for number in range(_ITEMS)})
            os.write(self._next, b".")
            os.read(self._own, 1)
        return x


def ring_session() -> Session:
    return Session(f"{__name__}:{Ring.__name__}")


def time_fixed_work(ring: Session, processes: int) -> float | None:
    """The seconds that the work takes; or None, if its processes are harmed."""
    case = parse_id(f"cast/{processes}/f32:1:B/to=B")
    _, timed = ring.measure(case, ring.modes[0], _TIMING)
    # Not the least: one sample is so short that it can slip between the turns of other programs.
    return statistics.mean(timed.seconds) if timed else None
