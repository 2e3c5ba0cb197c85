"""A barrier between the workers of a world, on pipes that they inherit from the host.

Workers meet here between cases. Otherwise a collective that one rank skipped would pair with the
next case's, and the wrong case would take the blame.
"""

import os


class Barrier:
    def __init__(self, parties: int) -> None:
        self._others = parties - 1
        self._arrivals = os.pipe()
        # Two, used in turn, so that a quick worker cannot take a slow one's release.
        self._releases = [os.pipe(), os.pipe()]

    def wait(self, leader: bool) -> None:
        if not self._others:
            return
        self._releases.reverse()
        if not leader:
            os.write(self._arrivals[1], b".")
            os.read(self._releases[0][0], 1)
        else:
            missing = self._others
            while missing:
                missing -= len(os.read(self._arrivals[0], missing))
            os.write(self._releases[0][1], bytes(self._others))

    def close(self) -> None:
        for pipe in (self._arrivals, *self._releases):
            for end in pipe:
                os.close(end)
