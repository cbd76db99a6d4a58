"""A command's output, as it is written."""

from __future__ import annotations

import base64
import codecs
import json
from dataclasses import dataclass
from typing import cast

from ._code import CodeResult
from ._stream import Stream
from ._transport import Reply, Request, Transport
from ._types import CommandResult, parse


@dataclass(frozen=True)
class Chunk:
    stream: str  # "stdout" or "stderr"
    data: bytes  # exact
    text: str  # a character that is split between two chunks is in the second


class Decoder:
    def __init__(self) -> None:
        self._decoders = {stream: codecs.getincrementaldecoder("utf-8")("replace")
                          for stream in ("stdout", "stderr")}

    def chunk(self, stream: str, data: bytes) -> Chunk:
        return Chunk(stream, data, self._decoders[stream].decode(data))


class Output(Stream[Chunk]):
    """Iterate for the chunks, then read `result`. Leaving `with` early kills the command."""

    _kind: type[CommandResult] = CommandResult

    def __init__(self, transport: Transport, request: Request) -> None:
        request.headers["Accept"] = "text/event-stream"
        self._reply: Reply | None = transport.perform(request, lambda reply: reply)
        self._result: CommandResult | None = None
        self._decoder = Decoder()

    @property
    def result(self) -> CommandResult:
        """Its `stdout` and `stderr` are empty, since they went by as chunks."""
        if not self._result:
            raise RuntimeError("there is no result until the output has been read to its end")
        return self._result

    def _read_events(self, reply: Reply) -> Chunk | None:
        while True:
            event, data = reply.event()
            if event in ("stdout", "stderr"):
                return self._decoder.chunk(event, base64.b64decode(data))
            if event == "result":
                self._result = parse(self._kind, json.loads(data))
                return None

    def _next(self) -> Chunk | None:
        chunk = None
        try:
            chunk = self._read_events(self._reply) if self._reply else None
            return chunk
        finally:
            if not chunk:
                self.close()

    def close(self) -> None:
        """Kills the command, if it still runs."""
        reply, self._reply = self._reply, None
        if reply:
            reply.close()


class CodeOutput(Output):
    """The same for code in a context. Leaving `with` early interrupts it."""

    _kind = CodeResult

    @property
    def result(self) -> CodeResult:
        return cast(CodeResult, super().result)
