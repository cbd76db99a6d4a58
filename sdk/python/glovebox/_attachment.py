"""One connection that carries a process's input and output."""

from __future__ import annotations

import contextlib
import json
import threading
import weakref
from collections import deque

from . import _cancel, errors
from ._channel import DATA_BYTES_MAX, NUMBER, Channel, Kind
from ._lease import Lease
from ._output import Chunk, Decoder
from ._stream import Stream
from ._transport import encode
from ._types import Json, ProcessResult, parse

STREAMS: dict[int, str] = {Kind.STDOUT: "stdout", Kind.STDERR: "stderr"}
READ_AHEAD_BYTES = 16 * 1024 * 1024
CHUNK_OVERHEAD_BYTES = 256
TERMINAL_SIDE_MAX = 65535
# The sandbox's numbers, which need not be this machine's.
SIGNALS = {name: number for number, name in enumerate(
    "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT STOP "
    "TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS".split(), 1)}


def _lost(cause: object) -> errors.GloveboxError:
    return errors.OutcomeUnknown(f"lost contact with the process ({cause}): if it still runs, "
                                 "attach again from the attachment's cursor")


class _Inbox:
    """What the server has sent. A thread fills it, since credit for input comes behind output."""

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.chunks: deque[Chunk] = deque()
        self.weight = self.credit = 0
        self.over = False
        self.result: ProcessResult | None = None
        self.failure: Exception | None = None

    def weigh(self, chunk: Chunk, sign: int) -> None:
        self.weight += sign * (len(chunk.data) + CHUNK_OVERHEAD_BYTES)

    def _receive_all(self, channel: Channel) -> None:
        decoder = Decoder()
        while not self.over and not self.result:
            kind, payload = channel.receive()
            with _cancel.once(self.changed, lambda: self.over or self.weight < READ_AHEAD_BYTES):
                if kind in STREAMS and not self.over:
                    self.chunks.append(decoder.chunk(STREAMS[kind], payload))
                    self.weigh(self.chunks[-1], 1)
                elif kind == Kind.CREDIT:
                    self.credit += NUMBER.unpack(payload)[0]
                elif kind == Kind.REPLY:
                    self.result = parse(ProcessResult, json.loads(payload))

    def fill(self, channel: Channel) -> None:
        try:
            self._receive_all(channel)
        except Exception as error:
            if not self.over:
                self.failure = _lost(error) if isinstance(error, OSError) else error
        finally:
            self.end()
            channel.close()

    def end(self) -> None:
        with self.changed:
            self.over = True
            self.changed.notify_all()


def _greet(channel: Channel, request: Json) -> tuple[Channel, Json]:
    try:
        channel.send(Kind.REQUEST, encode(request))
        return channel, json.loads(channel.receive()[1])
    except BaseException as error:
        channel.close()
        if isinstance(error, OSError):
            raise _lost(error) from error
        raise


def _abandon(inbox: _Inbox, channel: Channel) -> None:
    inbox.end()
    channel.close()


class Attachment(Stream[Chunk]):
    """Iterate for the chunks, then read `result`. One thread may write while another iterates."""

    def __init__(self, lease: Lease, request: Json) -> None:
        self._channel, self._attached = lease.transport.perform(
            lease.upgrade_request("attach", "glovebox-process/1"),
            lambda reply: _greet(Channel(reply), request))
        self._cursor: int = self._attached["cursor"]
        self._inbox = _Inbox()
        self._writing = threading.Lock()
        self._input_ended = False
        # The thread has no reference to this object, so one that was dropped detaches.
        self._detach = weakref.finalize(self, _abandon, self._inbox, self._channel)
        self._detach.atexit = False
        threading.Thread(target=self._inbox.fill, args=(self._channel,),
                         name="glovebox-attachment", daemon=True).start()

    @property
    def process_id(self) -> str:
        return str(self._attached["process_id"])

    @property
    def cursor(self) -> int:
        """The place after the last chunk that was taken, from which another reader can go on."""
        return self._cursor

    @property
    def dropped_bytes(self) -> int:
        """How much of the output that was asked for was no longer kept."""
        return int(self._attached["dropped_bytes"])

    @property
    def result(self) -> ProcessResult:
        if not self._inbox.result:
            raise RuntimeError("there is no result until the output has been read to its end")
        return self._inbox.result

    def _send(self, kind: Kind, payload: bytes = b"") -> bool:
        """The reader learns why a connection takes no more, and says so."""
        with contextlib.suppress(OSError):
            self._channel.send(kind, payload)
            return True
        return False

    def write(self, data: str | bytes = b"", *, end: bool = False) -> int:
        """Sends input, and then its `end`. Returns fewer bytes if the attachment ends first."""
        whole, sent, inbox = data.encode() if isinstance(data, str) else data, 0, self._inbox
        with self._writing:
            if whole and self._input_ended:
                raise errors.ToolValidation("the input has been ended already")
            while sent < len(whole):
                with _cancel.once(inbox.changed, lambda: inbox.credit or inbox.over):
                    size = min(len(whole) - sent, inbox.credit, DATA_BYTES_MAX)
                    inbox.credit -= size
                if inbox.over or not self._send(Kind.DATA, whole[sent:sent + size]):
                    break
                sent += size
            if end and not self._input_ended:
                self._input_ended = True
                self._send(Kind.END)
        return sent

    def signal(self, signal: str) -> None:
        """Sends a signal by its name, such as "INT"."""
        if not (number := SIGNALS.get(signal.removeprefix("SIG"))):
            raise errors.ToolValidation(f"{signal!r} is no signal: use a name such as \"TERM\"")
        self._send(Kind.SIGNAL, NUMBER.pack(number))

    def resize(self, columns: int, rows: int) -> None:
        """Gives the process's terminal a new size."""
        if not (0 < columns <= TERMINAL_SIDE_MAX and 0 < rows <= TERMINAL_SIDE_MAX):
            raise errors.ToolValidation(f"columns and rows must be from 1 to {TERMINAL_SIDE_MAX}")
        self._send(Kind.RESIZE, NUMBER.pack(columns << 16 | rows))

    def _next(self) -> Chunk | None:
        inbox = self._inbox
        with _cancel.once(inbox.changed, lambda: inbox.chunks or inbox.over):
            if inbox.chunks:
                inbox.weigh(chunk := inbox.chunks.popleft(), -1)
                self._cursor += len(chunk.data)
                return chunk
        if inbox.failure:
            raise inbox.failure
        return None

    def _put_back(self, chunk: Chunk | None) -> None:
        with self._inbox.changed:
            if chunk:
                self._inbox.chunks.appendleft(chunk)
                self._inbox.weigh(chunk, 1)
                self._cursor -= len(chunk.data)

    def close(self) -> None:
        """Detaches. The process goes on, unless `kill_on_detach` was asked for."""
        self._detach()
