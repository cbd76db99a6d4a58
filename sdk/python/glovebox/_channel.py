"""Frames on an upgraded connection, which one thread may read while others write."""

import contextlib
import enum
import json
import select
import ssl
import struct
import threading
from collections.abc import Callable
from typing import TypeVar

from . import _cancel, errors
from ._transport import CHUNK_BYTES, Reply

T = TypeVar("T")
HEADER = struct.Struct("<I3xB")
NUMBER = struct.Struct("<I")
DATA_BYTES_MAX = 64 * 1024
RECEIVED_BYTES_MAX = 64 * 1024 * 1024
POLL_MS = 1000  # Another thread may close the socket between an attempt and the poll.


class Kind(enum.IntEnum):
    REQUEST = 1
    REPLY = 2
    ERROR = 3
    DATA = 5
    END = 6
    STDOUT = 8
    STDERR = 9
    CREDIT = 10
    RESIZE = 18
    SIGNAL = 19


class Channel:
    """A broken connection is an OSError, and an ERROR frame is the error that it holds."""

    def __init__(self, reply: Reply) -> None:
        self._socket, early = reply.switch_protocols()
        self._received = bytearray(early)
        self._using = threading.Lock()  # TLS allows one call at a time, so none of them blocks.
        self._sending = threading.Lock()

    def _when_ready(self, attempt: Callable[[], T], event: int) -> T:
        while True:
            poller = select.poll()
            with self._using:
                try:
                    return attempt()
                except ssl.SSLWantReadError:
                    poller.register(self._socket, select.POLLIN)
                except ssl.SSLWantWriteError:
                    poller.register(self._socket, select.POLLOUT)
                except BlockingIOError:
                    poller.register(self._socket, event)
            with _cancel.blocked_on(self._socket):
                poller.poll(POLL_MS)

    def send(self, kind: Kind, payload: bytes = b"") -> None:
        rest = memoryview(HEADER.pack(len(payload), kind) + payload)
        with self._sending:
            while rest:
                rest = rest[self._when_ready(lambda: self._socket.send(rest), select.POLLOUT):]

    def _take(self, size: int) -> bytes:
        while len(self._received) < size:
            if not (data := self._when_ready(lambda: self._socket.recv(CHUNK_BYTES),
                                             select.POLLIN)):
                raise ConnectionError("the connection was closed")
            self._received += data
        taken = bytes(self._received[:size])
        del self._received[:size]
        return taken

    def receive(self) -> tuple[int, bytes]:
        size, kind = HEADER.unpack(self._take(HEADER.size))
        if size > RECEIVED_BYTES_MAX:
            raise ConnectionError(f"a frame of {size} bytes is too large")
        payload = self._take(size)
        if kind == Kind.ERROR:
            raise errors._from_reply(json.loads(payload)["error"])
        return kind, payload

    def close(self) -> None:
        with self._using, contextlib.closing(self._socket):
            _cancel.hang_up(self._socket)
