"""Messages over a socket: each is its length, then MessagePack."""

import socket
import struct

import msgspec

from sbpcheck.ranks.messages import AnyMessage

_LENGTH = struct.Struct("<Q")
_ENCODER = msgspec.msgpack.Encoder()
_DECODER: msgspec.msgpack.Decoder[AnyMessage] = msgspec.msgpack.Decoder(AnyMessage)


class Channel:
    """One end of a socket pair. It raises `OSError` once the other end is gone or too slow."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection

    def send(self, message: AnyMessage) -> None:
        frame = bytearray(_LENGTH.size)
        _ENCODER.encode_into(message, frame, _LENGTH.size)
        _LENGTH.pack_into(frame, 0, len(frame) - _LENGTH.size)
        self.socket.sendall(frame)

    def receive(self) -> AnyMessage:
        (length,) = _LENGTH.unpack(self._read(_LENGTH.size))
        return _DECODER.decode(self._read(length))

    def send_socket(self, other: socket.socket) -> None:
        socket.send_fds(self.socket, [b"."], [other.fileno()])

    def receive_socket(self) -> socket.socket:
        _, descriptors, _, _ = socket.recv_fds(self.socket, 1, 1)
        if not descriptors:
            raise ConnectionResetError("the other end is gone")
        connection = socket.socket(fileno=descriptors[0])
        connection.set_inheritable(False)
        return connection

    def _read(self, count: int) -> bytearray:
        buffer = bytearray(count)
        rest = memoryview(buffer)
        while rest:
            received = self.socket.recv_into(rest)
            if not received:
                raise ConnectionResetError("the other end is gone")
            rest = rest[received:]
        return buffer
