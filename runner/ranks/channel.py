"""Messages over a socket: each is its length, then MessagePack."""

import socket
import struct
from collections.abc import Iterator

import msgspec

from sbpcheck.oracle.limits import MAX_TIMED_ELEMENTS
from sbpcheck.ranks.messages import AnyMessage, PackedArray

_LENGTH = struct.Struct("<Q")
_CHUNK = 2**16
_LONGEST = 4 * MAX_TIMED_ELEMENTS  # the largest benchmark, in f32


class Channel:
    """One end of a connection. It raises `OSError` once the other is gone, slow or garbled."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self._encoder = msgspec.msgpack.Encoder(enc_hook=PackedArray.of)
        self._decoder: msgspec.msgpack.Decoder[AnyMessage] = msgspec.msgpack.Decoder(
            AnyMessage, dec_hook=lambda _, packed: msgspec.convert(packed, PackedArray).unpack()
        )

    def send(self, message: AnyMessage) -> None:
        frame = bytearray(_LENGTH.size)
        self._encoder.encode_into(message, frame, _LENGTH.size)
        _LENGTH.pack_into(frame, 0, len(frame) - _LENGTH.size)
        self.socket.sendall(frame)

    def receive(self) -> AnyMessage:
        (length,) = _LENGTH.unpack(self._read(_LENGTH.size))
        return self._decode(self._read(length))

    def receive_waiting(self) -> Iterator[AnyMessage]:
        """The next message and any that wait behind it, with few system calls."""
        rest = self.socket.recv(_CHUNK)
        while True:
            (length,) = _LENGTH.unpack(self._read(_LENGTH.size, rest[: _LENGTH.size]))
            end = _LENGTH.size + length
            yield self._decode(self._read(length, rest[_LENGTH.size : end]))
            if not (rest := rest[end:]):
                return

    def send_socket(self, other: socket.socket) -> None:
        socket.send_fds(self.socket, [b"."], [other.fileno()])

    def receive_socket(self) -> socket.socket:
        _, descriptors, _, _ = socket.recv_fds(self.socket, 1, 1)
        if not descriptors:
            raise ConnectionResetError("the other end is gone")
        connection = socket.socket(fileno=descriptors[0])
        connection.set_inheritable(False)
        return connection

    def _read(self, count: int, start: bytes = b"") -> bytearray:
        if count > _LONGEST:
            raise ConnectionError(f"a message of {count} bytes is none of sbpcheck's")
        return read_exactly(self.socket, count, start)

    def _decode(self, frame: bytearray) -> AnyMessage:
        try:
            return self._decoder.decode(frame)
        except msgspec.DecodeError as error:
            raise ConnectionError(f"a message is garbled: {error}") from None


def read_exactly(connection: socket.socket, count: int, start: bytes = b"") -> bytearray:
    """`count` bytes, of which `start` have been received already."""
    buffer = bytearray(count)
    buffer[: len(start)] = start
    rest = memoryview(buffer)[len(start) :]
    while rest:
        received = connection.recv_into(rest)
        if not received:
            raise ConnectionResetError("the other end is gone")
        rest = rest[received:]
    return buffer
