"""Where the server is, and the connections that are kept open to it."""

import http.client
import os
import re
import select
import socket
import ssl
import time
import weakref
from collections import deque
from urllib.parse import urlsplit

from .errors import Configuration

DEFAULT_URL = "unix:/run/glovebox/api.sock"
URL = re.compile(r"unix:.+|https?://(\[[\da-fA-F:.]+\]|[\w.-]+)(:(?P<port>\d{1,5}))?(/[\w./~%-]*)?",
                 re.ASCII)
CONNECT_SECONDS = 10
IDLE_SECONDS = 5  # far below the time after which a server drops an idle connection
IDLE_MAX = 8

_Idle = deque[tuple[http.client.HTTPConnection, float, int]]  # with its last use, and its process


class _UnixConnection(http.client.HTTPConnection):
    def __init__(self, path: str) -> None:
        super().__init__("localhost")
        self.path = path

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.connect(self.path)


def _is_quiet(connection: http.client.HTTPConnection) -> bool:
    poller = select.poll()
    poller.register(connection.sock, select.POLLIN)
    return not poller.poll(0)


def _close_all(idle: _Idle) -> None:
    while idle:
        idle.pop()[0].close()


class Connections:
    """Safe to share between threads, and across a fork."""

    def __init__(self, url: str, ca_file: str | os.PathLike[str] | None) -> None:
        # The value is not shown, since it may hold a password.
        if not (parts := URL.fullmatch(url)) or int(parts["port"] or 0) > 65535:
            raise Configuration("the URL must be http://HOST:PORT, https://HOST:PORT or unix:PATH")
        self.url = url
        self.prefix = "" if url.startswith("unix:") else urlsplit(url).path.rstrip("/")
        try:
            self._tls = None
            if url.startswith("https:"):
                self._tls = ssl.create_default_context(cafile=ca_file)
        except OSError as error:
            raise Configuration(f"cannot read certificates from {ca_file}: {error}") from None
        self._idle: _Idle = deque()
        weakref.finalize(self, _close_all, self._idle)

    def _new(self) -> http.client.HTTPConnection:
        if self.url.startswith("unix:"):
            return _UnixConnection(self.url.removeprefix("unix:"))
        host = urlsplit(self.url).netloc
        if self._tls:
            return http.client.HTTPSConnection(host, timeout=CONNECT_SECONDS, context=self._tls)
        return http.client.HTTPConnection(host, timeout=CONNECT_SECONDS)

    def _open(self) -> http.client.HTTPConnection:
        connection = self._new()
        try:
            connection.connect()
            connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            if hasattr(socket, "TCP_KEEPIDLE") and not isinstance(connection, _UnixConnection):
                connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60)
        except BaseException:
            connection.close()
            raise
        return connection

    def take(self) -> http.client.HTTPConnection:
        """A connection that is open. After an OSError, nothing has been sent."""
        while True:
            try:
                connection, used, process = self._idle.pop()
            except IndexError:
                return self._open()
            if (process == os.getpid() and time.monotonic() - used < IDLE_SECONDS
                    and _is_quiet(connection)):
                return connection
            connection.close()

    def give_back(self, connection: http.client.HTTPConnection) -> None:
        if connection.sock and len(self._idle) < IDLE_MAX:
            self._idle.append((connection, time.monotonic(), os.getpid()))
        else:
            connection.close()

    def close(self) -> None:
        _close_all(self._idle)
