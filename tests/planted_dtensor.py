"""Real DTensor ranks, one of which misbehaves in casts of the lengths below."""

import os

from sbpcheck.backends import dtensor

RAISES, HANGS, DIES, WRONG = 11, 12, 13, 14


class Planted(dtensor.DTensorBackend):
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
