"""Requests and replies, and the one place that decides what may be tried again."""

import contextlib
import email.utils
import http.client
import json
import random
import re
import secrets
import socket
import ssl
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

from . import _cancel, errors
from ._connections import Connections
from ._types import Json

T = TypeVar("T")
CHUNK_BYTES = 256 * 1024
RECONNECT_PAUSES = (0.05, 0.2, 0.5)


class _NoAnswer(Exception):
    """The server's own word did not come. `sent` is whether it may have got the request."""

    def __init__(self, cause: object, sent: bool = True) -> None:
        super().__init__(cause)
        self.sent = sent


@dataclass
class Request:
    method: str
    path: str
    query: Mapping[str, Any] = field(default_factory=dict)  # None leaves a name out
    json: Json | None = None
    body: Callable[[], Iterable[bytes]] | None = None  # called again for each attempt
    headers: dict[str, str] = field(default_factory=dict)
    idempotent: bool = False  # doing it twice is the same as doing it once
    single_use: bool = False  # the body cannot be read a second time
    patient: bool = False  # only the server knows how long it may take

    def keyed(self, key: str | None) -> "Request":
        """With an Idempotency-Key, by which the server knows a repetition."""
        if key is not None and not re.fullmatch("[ -~]{1,255}", key):
            raise errors.BadRequest("an idempotency key is 1 to 255 characters of printable ASCII")
        self.headers["Idempotency-Key"] = key or secrets.token_hex(16)
        self.idempotent = True
        return self


class Reply:
    """Holds a connection until it is closed. Closing before the end hangs up."""

    def __init__(self, connections: Connections) -> None:
        self._connections = connections
        self._connection: http.client.HTTPConnection | None = connections.take()
        self._socket: socket.socket = self._connection.sock
        self._response: http.client.HTTPResponse | None = None
        self._reusable = True

    @contextlib.contextmanager
    def _exchanging(self) -> Iterator[None]:
        try:
            with _cancel.blocked_on(self._socket):
                yield
        except (OSError, http.client.HTTPException) as error:
            self._reusable = False
            raise _NoAnswer(error) from error

    def send(self, method: str, target: str, headers: dict[str, str], body: Iterable[bytes],
             timeout: float | None) -> None:
        assert self._connection
        self._socket.settimeout(timeout)
        self._connection.putrequest(method, target)
        for name, value in headers.items():
            self._connection.putheader(name, value)
        with self._exchanging():
            self._connection.endheaders()
        # The body is read outside _exchanging, so that a local file's error stays its own.
        with contextlib.suppress(_NoAnswer):  # An early refusal is still there to read.
            for piece in body:
                with self._exchanging():
                    self._socket.sendall(piece)
        with self._exchanging():
            self._response = self._connection.getresponse()
        self.status, self.headers = self._response.status, self._response.headers

    def chunks(self) -> Iterator[bytes]:
        assert self._response
        while True:
            with self._exchanging():
                chunk = self._response.read(CHUNK_BYTES)
                if not chunk and self._response.length:
                    raise ConnectionError("the reply was cut short")
            if not chunk:
                return
            yield chunk

    def line(self) -> bytes:
        """The next line of a stream that has yet to end."""
        assert self._response
        try:
            with self._exchanging():
                line = self._response.readline()
                if not line.endswith(b"\n"):
                    raise ConnectionError("the reply was cut short")
        except _NoAnswer as error:
            raise _lost_contact(self._connections.url, error) from error
        return line

    def event(self) -> tuple[str, bytes]:
        """The next server-sent event's name and data. An `error` is raised."""
        event = ""
        while True:
            name, _, value = self.line().rstrip(b"\r\n").partition(b":")
            if name == b"event":
                event = value.decode().strip()
            elif name == b"data" and event == "error":
                raise errors._from_reply(json.loads(value)["error"])
            elif name == b"data":
                return event, value.removeprefix(b" ")

    def switch_protocols(self) -> tuple[socket.socket, bytes]:
        """Hands over the socket, which no longer blocks, and what came behind the headers."""
        assert self._connection and self._response
        if self.status != http.HTTPStatus.SWITCHING_PROTOCOLS or not self._connection.sock:
            raise _NoAnswer(f"an upgrade was answered with status {self.status}")
        self._socket.setblocking(False)
        early = b""
        with self._exchanging(), contextlib.suppress(ssl.SSLWantReadError):
            early = self._response.fp.read1(CHUNK_BYTES)
        self._connection.sock = None
        return self._socket, early

    def json(self) -> Json:
        with contextlib.suppress(ValueError):
            if isinstance(value := json.loads(b"".join(self.chunks())), dict):
                return value
        raise _NoAnswer(f"something other than Glovebox answered, with status {self.status}")

    def abort(self) -> None:
        """Closes it even while another thread is reading."""
        if self._connection:
            self._reusable = False
            _cancel.hang_up(self._socket)
        self.close()

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection and self._reusable and self._response and self._response.isclosed():
            self._connections.give_back(connection)
        elif connection:
            connection.close()
            if self._response:
                self._response.close()


def _lost_contact(url: str, error: _NoAnswer) -> errors.GloveboxError:
    if error.sent:
        return errors.OutcomeUnknown(
            f"lost contact with the server at {url} ({error}): the request may have had its "
            "effect, so check before you repeat it")
    remedy = 'start one with "glovebox serve", or correct GLOVEBOX_URL'
    if isinstance(error.__cause__, ssl.SSLCertVerificationError):
        remedy = "set GLOVEBOX_CA_FILE to its authority's certificate, in PEM form"
    elif isinstance(error.__cause__, PermissionError):
        remedy = "use an account that may open its socket"
    return errors.ExecutionUnavailable(f"cannot reach a server at {url} ({error}): {remedy}",
                                       {"retryable": True})


def _chunked(pieces: Iterable[bytes]) -> Iterator[bytes]:
    for piece in pieces:
        yield b"%x\r\n%b\r\n" % (len(piece), piece)
    yield b"0\r\n\r\n"


def _retry_after(reply: Reply) -> float | None:
    """The header's wait in seconds. It holds either those or a date."""
    value = reply.headers.get("Retry-After", "").strip()
    if re.fullmatch("[0-9]+", value):
        return float(value)
    with contextlib.suppress(ValueError, OverflowError):
        return max(email.utils.parsedate_to_datetime(value).timestamp() - time.time(), 0)
    return None


def encode(message: Json) -> bytes:
    return json.dumps(message, ensure_ascii=False).encode(errors="backslashreplace")


def given(arguments: Mapping[str, Any]) -> Json:
    """Without those that are None, which a server of an earlier release might not know."""
    return {name: value for name, value in arguments.items() if value is not None}


def segment(name: str) -> str:
    """An id or a tool's name, as one part of a URL's path."""
    return quote(name, safe="")


class Transport:
    def __init__(self, connections: Connections, token: str | None, timeout: float,
                 capacity_timeout: float) -> None:
        if token and not re.fullmatch("[!-~]+", token):
            raise errors.Configuration("the token holds a space, a line break or another "
                                       "character that no token has: copy it again")
        self.connections, self._timeout = connections, timeout
        self._capacity_timeout = capacity_timeout
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}

    def _send(self, request: Request, reply: Reply) -> None:
        query = urlencode(given(request.query), doseq=True, quote_via=quote)
        headers = {**self._headers, **request.headers}
        if not request.body:
            text = b"" if request.json is None else encode(request.json)
            headers.update({"Content-Type": "application/json", "Content-Length": str(len(text))})
            body: Iterable[bytes] = [text]
        elif "Content-Length" in headers:
            body = request.body()
        else:
            headers["Transfer-Encoding"] = "chunked"
            body = _chunked(request.body())
        reply.send(request.method, self.connections.prefix + request.path + (query and f"?{query}"),
                   headers, body, None if request.patient else self._timeout)

    def _attempt(self, request: Request, take: Callable[[Reply], T]) -> T:
        try:
            reply = Reply(self.connections)
        except OSError as error:
            raise _NoAnswer(error, sent=False) from error
        try:
            self._send(request, reply)
            if reply.status >= 300:
                failure = reply.json().get("error")
                if not isinstance(failure, dict) or not {"code", "message"} <= failure.keys():
                    raise _NoAnswer(f"something other than Glovebox answered {reply.status}")
                refusal = errors._from_reply(failure)
                refusal.retry_after = _retry_after(reply)
                raise refusal
            taken = take(reply)
        except BaseException:
            reply.close()
            raise
        if taken is not reply:
            reply.close()
        return taken

    def perform(self, request: Request, take: Callable[[Reply], T]) -> T:
        """`take` reads a successful reply, or returns the reply itself to keep it open."""
        give_up_at = time.monotonic() + self._capacity_timeout
        reconnect_pauses, wait = list(RECONNECT_PAUSES), 0.1
        # A keyed request that got no answer may have made something, whatever later attempts hear.
        unanswered: _NoAnswer | None = None
        while True:
            try:
                return self._attempt(request, take)
            except _NoAnswer as error:
                if error.sent and "Idempotency-Key" in request.headers:
                    unanswered = error
                safe = not error.sent or (request.idempotent and not request.single_use)
                if not safe or not reconnect_pauses:
                    raise _lost_contact(self.connections.url,
                                        unanswered or error) from error.__cause__
                _cancel.pause(reconnect_pauses.pop(0))
            except errors.GloveboxError as error:
                left = give_up_at - time.monotonic()
                if not error.retryable or request.single_use or left <= (error.retry_after or 0):
                    if unanswered and error.retryable:
                        raise _lost_contact(self.connections.url, unanswered) from error
                    raise
                # Chance keeps clients that were refused together from coming back together.
                pause = max(error.retry_after or 0, wait) + random.uniform(0, wait)
                _cancel.pause(min(pause, left))
                wait = min(2 * wait, 1)

    def call(self, request: Request) -> Json:
        return self.perform(request, Reply.json)

    def get(self, path: str, **query: Any) -> Json:
        return self.call(Request("GET", path, query, idempotent=True))

    def pages(self, name: str, **query: Any) -> Iterator[Json]:
        """Every item of the list at /v1/NAME."""
        cursor = None
        while True:
            page = self.get(f"/v1/{name}", limit=1000, cursor=cursor, **query)
            yield from page[name]
            if not (cursor := page["next_cursor"]):
                return
