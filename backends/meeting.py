"""For frameworks whose ranks meet at a TCP port: agreeing on one, on one host."""

import socket
import time

from sbpcheck.backends.protocol import UnsupportedError, World

LOOPBACK = "127.0.0.1"


def agreed_port(world: World) -> int:
    """A free port on loopback, the same for every rank."""
    if world.meeting:
        raise UnsupportedError("this backend runs on one host only")
    note = world.folder / "port"
    if 0 in world.ranks:
        with socket.create_server((LOOPBACK, 0)) as probe:
            note.symlink_to(str(probe.getsockname()[1]))  # A link appears whole, or not at all.
    while not note.is_symlink():
        time.sleep(0.002)
    return int(note.readlink().name)


def await_listener(port: int) -> None:
    """Wait until rank 0 listens: a framework that finds the port closed sleeps for seconds."""
    while True:
        with socket.socket() as probe:
            # A socket may be given that very port, and then connects to itself.
            if not probe.connect_ex((LOOPBACK, port)) and probe.getsockname()[1] != port:
                return
        time.sleep(0.003)
