"""Lets one thread break off the request that another is blocked in."""

import contextlib
import socket
import threading
import time
from collections.abc import Iterator
from contextvars import ContextVar


class Cancelled(BaseException):
    """Unwinds a thread whose caller no longer waits for it."""


class Cancellation:
    def __init__(self) -> None:
        self.fired = threading.Event()
        self.lock = threading.Lock()
        self.socket: socket.socket | None = None

    def fire(self) -> None:
        with self.lock, contextlib.suppress(OSError):
            self.fired.set()
            if self.socket:
                # Below TLS, whose state belongs to the blocked thread.
                socket.socket.shutdown(self.socket, socket.SHUT_RDWR)


current: ContextVar[Cancellation | None] = ContextVar("cancellation", default=None)


def pause(seconds: float) -> None:
    cancellation = current.get()
    if not cancellation:
        time.sleep(seconds)
    elif cancellation.fired.wait(seconds):
        raise Cancelled


@contextlib.contextmanager
def blocked_on(connection: socket.socket) -> Iterator[None]:
    """A cancellation during the block hangs up, which also ends the command on the server."""
    cancellation = current.get() or Cancellation()
    with cancellation.lock:
        if cancellation.fired.is_set():
            raise Cancelled
        cancellation.socket = connection
    try:
        yield
    finally:
        with cancellation.lock:
            cancellation.socket = None
