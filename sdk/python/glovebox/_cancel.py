"""Lets one thread break off the request that another is blocked in."""

import contextlib
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar


class Cancelled(BaseException):
    """Unwinds a thread whose caller no longer waits for it."""


class Cancellation:
    def __init__(self) -> None:
        self.fired = threading.Event()
        self.lock = threading.Lock()
        self.wake: Callable[[], None] | None = None

    def fire(self) -> None:
        with self.lock:
            self.fired.set()
            if self.wake:
                self.wake()


current: ContextVar[Cancellation | None] = ContextVar("cancellation", default=None)


def pause(seconds: float) -> None:
    cancellation = current.get()
    if not cancellation:
        time.sleep(seconds)
    elif cancellation.fired.wait(seconds):
        raise Cancelled


def hang_up(connection: socket.socket) -> None:
    """Wakes every thread that is blocked on it. It acts below TLS, whose state is theirs."""
    with contextlib.suppress(OSError):
        socket.socket.shutdown(connection, socket.SHUT_RDWR)


@contextlib.contextmanager
def _woken_by(wake: Callable[[], None]) -> Iterator[threading.Event]:
    cancellation = current.get() or Cancellation()
    with cancellation.lock:
        if cancellation.fired.is_set():
            raise Cancelled
        cancellation.wake = wake
    try:
        yield cancellation.fired
    finally:
        with cancellation.lock:
            cancellation.wake = None


def blocked_on(connection: socket.socket) -> contextlib.AbstractContextManager[object]:
    """A cancellation during the block hangs up, which also ends the command on the server."""
    return _woken_by(lambda: hang_up(connection))


@contextlib.contextmanager
def once(condition: threading.Condition, is_met: Callable[[], object]) -> Iterator[None]:
    """Waits until `is_met`, and holds the condition for the block, which may change its state."""
    def wake() -> None:
        with condition:
            condition.notify_all()

    with _woken_by(wake) as fired, condition:
        condition.wait_for(lambda: fired.is_set() or is_met())
        if fired.is_set():
            raise Cancelled
        yield
        condition.notify_all()
