"""A barrier between the workers of a world, on pipes that they inherit from the host.

Workers meet here between cases. Otherwise a collective that one rank skipped would pair with the
next case's, and the wrong case would take the blame.
"""

import os
import socket
import struct
from collections.abc import Sequence

_COUNT = struct.Struct("I")


class Barrier:
    """The last to arrive releases the others, so no worker is woken only to count."""

    def __init__(self, parties: int, ends: Sequence[int] = ()) -> None:
        self._others = parties - 1
        self._ends = ends or [*os.pipe(), *os.pipe(), *os.pipe()]
        # It holds how many have arrived. Whoever has read that has the lock on it.
        self._arrived = self._ends[:2]
        # Two, used in turn, so that a quick worker cannot take a slow one's release.
        self._releases = [self._ends[2:4], self._ends[4:]]
        if not ends:
            os.write(self._arrived[1], _COUNT.pack(0))

    def send(self, connection: socket.socket) -> None:
        """To a process that is no child of this one."""
        socket.send_fds(connection, [b"."], self._ends)

    @staticmethod
    def receive(connection: socket.socket, parties: int) -> "Barrier":
        return Barrier(parties, socket.recv_fds(connection, 1, 6)[1])

    def wait(self) -> None:
        if not self._others:
            return
        self._releases.reverse()
        (earlier,) = _COUNT.unpack(os.read(self._arrived[0], _COUNT.size))
        is_last = earlier == self._others
        os.write(self._arrived[1], _COUNT.pack(0 if is_last else earlier + 1))
        if is_last:
            os.write(self._releases[0][1], bytes(self._others))
        else:
            os.read(self._releases[0][0], 1)

    def close(self) -> None:
        for end in self._ends:
            os.close(end)
