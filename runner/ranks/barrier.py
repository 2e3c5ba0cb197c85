"""A barrier between the workers of a world, on pipes that they inherit from the host.

Workers meet here between cases. Otherwise a collective that one rank skipped would pair with the
next case's, and the wrong case would take the blame.
"""

import os
import socket
from collections.abc import Sequence


class Barrier:
    def __init__(self, parties: int, ends: Sequence[int] = ()) -> None:
        self._others = parties - 1
        self._ends = ends = ends or [*os.pipe(), *os.pipe(), *os.pipe()]
        self._arrivals = ends[:2]
        # Two, used in turn, so that a quick worker cannot take a slow one's release.
        self._releases = [ends[2:4], ends[4:]]

    def send(self, connection: socket.socket) -> None:
        """To a process that is no child of this one."""
        socket.send_fds(connection, [b"."], self._ends)

    @staticmethod
    def receive(connection: socket.socket, parties: int) -> "Barrier":
        return Barrier(parties, socket.recv_fds(connection, 1, 6)[1])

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
        for end in self._ends:
            os.close(end)
