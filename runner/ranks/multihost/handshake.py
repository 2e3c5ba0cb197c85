"""Connections between hosts. Each end proves that it has the run's key before anything is read.

The handshake has a fixed size and never changes, so that any two releases can get past it and
learn that they differ.
"""

import contextlib
import hmac
import secrets
import socket
import struct
import threading
import time

from sbpcheck.backends.registry import CannotRunError
from sbpcheck.ranks.channel import read_exactly
from sbpcheck.ranks.multihost.rendezvous import Rendezvous

CONTROL = 0  # the ticket of an agent's own connection; each worker's has a random one
_GREETING = b"sbpcheck"
_NONCE, _PROOF = 16, 32
_CLAIM = struct.Struct(f"<IQ{_NONCE}s")  # rank, ticket, nonce
_HANDSHAKE_SECONDS = 10.0
# A host that stops answering is lost after about this long, even while nothing is being sent.
LOST_SECONDS = 20


class Listener:
    """The runner's listening socket. It lets in only the connections that it expects."""

    def __init__(self, world: Rendezvous) -> None:
        self._key, self._changed = world.key, threading.Condition()
        self._expected: dict[tuple[int, int], socket.socket | None] = {
            (rank, CONTROL): None for rank in range(1, world.size)
        }
        try:
            family, address = world.listening_address()
            self._socket = socket.create_server((address, world.port), family=family)
        except OSError as error:
            raise CannotRunError(
                f"cannot listen at {world.address} port {world.port} ({error.strerror}); "
                "check MASTER_ADDR, or set SBPCHECK_PORT to a free port on every host"
            ) from None
        threading.Thread(target=self._accept, daemon=True).start()

    def expect(self, rank: int) -> int:
        """A ticket for one connection."""
        with self._changed:
            self._expected[rank, (ticket := 1 + secrets.randbelow(2**63))] = None
        return ticket

    def take(self, rank: int, ticket: int, seconds: float) -> socket.socket | None:
        with self._changed:
            self._changed.wait_for(lambda: self._expected.get((rank, ticket), True), seconds)
            connection = self._expected.get((rank, ticket))
            if connection:
                del self._expected[rank, ticket]
        return connection

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()
        with self._changed:
            for connection in filter(None, self._expected.values()):
                connection.close()
            self._expected.clear()
            self._changed.notify_all()

    def _accept(self) -> None:
        while self._socket.fileno() >= 0:
            try:
                connection, _ = self._socket.accept()
            except OSError:
                time.sleep(0.05)
                continue
            # In a thread of its own, or a stranger that says nothing would hold up the rest.
            threading.Thread(target=self._admit, args=[connection], daemon=True).start()

    def _admit(self, connection: socket.socket) -> None:
        with contextlib.suppress(OSError):
            _tune(connection)
            connection.sendall(_GREETING + (nonce := secrets.token_bytes(_NONCE)))
            claim = bytes(read_exactly(connection, _CLAIM.size))
            proof = read_exactly(connection, _PROOF)
            rank, ticket, _ = _CLAIM.unpack(claim)
            with self._changed:
                awaited = self._expected.get((rank, ticket), connection) is None
                if awaited and hmac.compare_digest(
                    proof, _prove(self._key, b"agent", nonce, claim)
                ):
                    connection.sendall(_prove(self._key, b"runner", nonce, claim))
                    self._expected[rank, ticket] = connection
                    self._changed.notify_all()
                    return
        connection.close()


class TurnedAwayError(CannotRunError):
    """What listens there is not this run's runner."""


def connect_to_runner(world: Rendezvous, ticket: int) -> socket.socket:
    """A connection to the runner. Raises `OSError` if nothing listens there yet."""
    connection = socket.create_connection((world.address, world.port), _HANDSHAKE_SECONDS)
    with contextlib.suppress(OSError):
        _tune(connection)
        greeting = bytes(read_exactly(connection, len(_GREETING) + _NONCE))
        if greeting.startswith(_GREETING):
            nonce, claim = (
                greeting[-_NONCE:],
                _CLAIM.pack(world.rank, ticket, secrets.token_bytes(_NONCE)),
            )
            connection.sendall(claim + _prove(world.key, b"agent", nonce, claim))
            proof = read_exactly(connection, _PROOF)
            if hmac.compare_digest(proof, _prove(world.key, b"runner", nonce, claim)):
                connection.settimeout(None)
                return connection
    connection.close()
    raise TurnedAwayError(
        f"what listens at {world.address} port {world.port} does not take process {world.rank} for "
        "part of its run; give every host the same SBPCHECK_TOKEN and run id, or set SBPCHECK_PORT"
    )


def _prove(key: bytes, role: bytes, nonce: bytes, claim: bytes) -> bytes:
    return hmac.digest(key, role + nonce + claim, "sha256")


def _tune(connection: socket.socket) -> None:
    connection.settimeout(_HANDSHAKE_SECONDS)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in (
        ("TCP_KEEPIDLE", LOST_SECONDS // 2),
        ("TCP_KEEPINTVL", 2),
        ("TCP_KEEPCNT", LOST_SECONDS // 4),
    ):
        if hasattr(socket, name):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
