"""MLLP: 0x0B, a message, and 0x1C 0x0D."""

import socket
import time

MOST_BYTES = 1 << 20
_START, _END = b"\x0b", b"\x1c"


class TooLong(Exception):
    def __init__(self, beginning: bytes) -> None:
        self.beginning = beginning


def framed(message: bytes) -> bytes:
    return _START + message + _END + b"\r"


class Frames:
    """The messages that come over one connection, however they are split or joined on the way."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection, self._buffer = connection, bytearray()

    def wait(self) -> None:
        """For as long as it takes, until the next message begins. Raises EOFError if the connection ends first."""
        self.connection.settimeout(None)
        while not self._buffer.strip():
            self._buffer = bytearray(self._receive())

    def read(self, deadline: float) -> bytes:
        """`deadline` is by `time.monotonic`. Raises TooLong, TimeoutError, EOFError or another OSError."""
        searched = 0
        while (end := self._buffer.find(_END, searched, MOST_BYTES + 3)) < 0:  # the CR after it may be missing
            if (searched := len(self._buffer)) >= MOST_BYTES + 3:
                raise TooLong(bytes(self._buffer[:4096]).lstrip())
            self._expect(deadline)
            self._buffer += self._receive()
        frame, self._buffer = bytes(self._buffer[:end]), self._buffer[end + 1 :]
        return frame[frame.rfind(_START + b"MSH") + 1 :].lstrip()  # a sender may break off, and begin again

    def skip(self, deadline: float) -> None:
        """To the end of a message that is too long."""
        while (end := self._buffer.find(_END)) < 0:
            self._expect(deadline)
            self._buffer = bytearray(self._receive())
        del self._buffer[: end + 1]

    def _expect(self, deadline: float) -> None:
        if (left := deadline - time.monotonic()) <= 0:
            raise TimeoutError
        self.connection.settimeout(left)

    def _receive(self) -> bytes:
        if not (content := self.connection.recv(1 << 16)):
            raise EOFError
        return content
