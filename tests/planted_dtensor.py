"""Real DTensor ranks with planted faults."""

import os

from sbpcheck.backends import dtensor

RAISES, HANGS, DIES, WRONG = 11, 12, 13, 14


class Planted(dtensor.DTensorBackend):
    """Rank 1 misbehaves in casts of the lengths above."""

    def ops(self):
        return {"cast": self.cast}

    def cast(self, x, to):
        length = x.shape[0] if self.world.ranks == (1,) else None
        if length == RAISES:
            raise RuntimeError("planted")
        if length == HANGS:
            return x  # It skips the collective that the others wait in.
        if length == DIES:
            os.abort()
        y = dtensor.cast(x, to)
        if length == WRONG:
            y.to_local()[0] += 1
        return y


class LastRowLost(dtensor.DTensorBackend):
    """A cast from a nested split loses the last row on rank 3."""

    def ops(self):
        return {**super().ops(), "cast": self.cast}

    def cast(self, x, **arguments):
        y = dtensor.cast(x, **arguments)
        if self.world.ranks == (3,) and all(p.is_shard(0) for p in x.placements):
            y._local_tensor.data[-1:] = 0
        return y
