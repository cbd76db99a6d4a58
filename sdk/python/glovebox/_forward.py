"""A local TCP port whose connections go to a port inside the sandbox, through the API."""

from __future__ import annotations

import contextlib
import logging
import socket
import struct
import threading
import time

from . import _cancel, errors
from ._channel import DATA_BYTES_MAX, Channel, Kind
from ._lease import Lease
from ._transport import segment

CONNECTIONS_MAX = 256
PAUSE_SECONDS = 0.1
RESET_ON_CLOSE = struct.pack("ii", 1, 0)

log = logging.getLogger("glovebox")


def _tunnel(lease: Lease, port: int) -> Channel:
    request = lease.upgrade_request(f"ports/{segment(str(port))}/tunnel", "glovebox-tunnel/1")
    return lease.transport.perform(request, Channel)


def wait_for_port(lease: Lease, port: int, timeout: float) -> None:
    deadline = time.monotonic() + timeout
    while True:
        try:
            return _tunnel(lease, port).close()
        except errors.NotFound as error:
            if time.monotonic() >= deadline:
                raise TimeoutError(f"after {timeout} seconds, {error}") from error
        _cancel.pause(PAUSE_SECONDS)


def _send_all(client: socket.socket, channel: Channel) -> None:
    with contextlib.suppress(OSError):  # The other direction finds the tunnel closed.
        while True:
            try:
                data = client.recv(DATA_BYTES_MAX)
            except OSError:
                return channel.close()
            if not data:
                return channel.send(Kind.END)
            channel.send(Kind.DATA, data)


def _carry(client: socket.socket, channel: Channel) -> None:
    """Each direction ends by itself. It is an OSError if the tunnel closes before its END."""
    sender = threading.Thread(target=_send_all, args=(client, channel), name="glovebox-forward",
                              daemon=True)
    sender.start()
    try:
        while (frame := channel.receive())[0] == Kind.DATA:
            client.sendall(frame[1])
        client.shutdown(socket.SHUT_WR)
        with contextlib.suppress(OSError):
            channel.receive()  # The server closes once both directions have ended.
    finally:
        channel.close()
        with contextlib.suppress(OSError):
            client.shutdown(socket.SHUT_RD)
        sender.join()


class Forward:
    """Comes from `Run.forward`, and listens until it is closed."""

    def __init__(self, lease: Lease, port: int, host: str, local_port: int) -> None:
        if not 0 < port < 65536:
            raise errors.BadRequest("a port is a number from 1 to 65535")
        self._lease, self._inner_port = lease, port
        self._listener = socket.create_server(
            (host, local_port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        self._address: tuple[str, int] = self._listener.getsockname()[:2]
        self._lock = threading.Lock()
        self._closed = False
        self._connections: dict[socket.socket, _cancel.Cancellation] = {}
        self._acceptor = threading.Thread(target=self._accept, name="glovebox-forward", daemon=True)
        self._acceptor.start()

    @property
    def address(self) -> tuple[str, int]:
        """The local host and port."""
        return self._address

    @property
    def url(self) -> str:
        """The local address, for a server that speaks HTTP."""
        host, port = self._address
        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    def _accept(self) -> None:
        while not self._closed:
            try:
                client = self._listener.accept()[0]
            except OSError:
                time.sleep(0 if self._closed else PAUSE_SECONDS)
                continue
            with self._lock:
                if self._closed or len(self._connections) >= CONNECTIONS_MAX:
                    client.close()
                    continue
                self._connections[client] = _cancel.Cancellation()
            threading.Thread(target=self._serve, args=(client,), name="glovebox-forward",
                             daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        _cancel.current.set(self._connections[client])
        try:
            client.settimeout(None)
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            _carry(client, _tunnel(self._lease, self._inner_port))
        except (OSError, errors.GloveboxError, _cancel.Cancelled) as error:
            if isinstance(error, errors.GloveboxError) and not self._closed:
                log.warning("cannot forward to port %d: %s", self._inner_port, error)
            with contextlib.suppress(OSError):  # What was cut short must not look whole.
                client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, RESET_ON_CLOSE)
        finally:
            with self._lock:
                del self._connections[client]
                client.close()

    def close(self) -> None:
        """Stops listening, and ends the open connections."""
        with self._lock:
            if self._closed:
                return
            self._closed = True
            for client, cancellation in self._connections.items():
                cancellation.fire()
                _cancel.hang_up(client)
        # A connection wakes accept() on every system, which closing the listener does not.
        with contextlib.suppress(OSError):
            socket.create_connection(self._address, timeout=1).close()
        self._acceptor.join()
        self._listener.close()

    def __enter__(self) -> Forward:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
