"""A process, which runs beside commands and outlives any connection."""

from __future__ import annotations

import base64
import dataclasses
import math
import time
from collections.abc import Sequence
from typing import Literal

from . import errors
from ._attachment import Attachment
from ._lease import Lease
from ._types import FileChange, Json, ProcessInfo, ProcessOutput, parse

WAIT_SECONDS = 30
WRITE_BYTES = 512 * 1024
COLLECTED_CHARACTERS_MAX = 16 * 1024 * 1024


def listing(lease: Lease) -> list[ProcessInfo]:
    return [parse(ProcessInfo, item)
            for item in lease.call("process.list", {}, idempotent=True)["processes"]]


def _join(reads: Sequence[ProcessOutput]) -> ProcessOutput:
    """Several reads as one, with the latest text of each stream and each file's latest change."""
    texts, dropped = [], sum(read.dropped_bytes for read in reads)
    for text in ("".join(read.stdout for read in reads), "".join(read.stderr for read in reads)):
        texts.append(text[-COLLECTED_CHARACTERS_MAX:])
        dropped += len(text[:-COLLECTED_CHARACTERS_MAX].encode())
    changes: dict[str, FileChange] = {}
    for change in (change for read in reads for change in read.files_changed):
        is_new = change.path in changes and changes[change.path].change == "CREATED"
        changes[change.path] = (dataclasses.replace(change, change="CREATED")
                                if is_new and change.change == "MODIFIED" else change)
    return dataclasses.replace(
        reads[-1], stdout=texts[0], stderr=texts[1], dropped_bytes=dropped,
        files_changed=list(changes.values()),
        files_changed_truncated=any(read.files_changed_truncated for read in reads),
        sandbox_events=[event for read in reads for event in read.sandbox_events],
        egress_refused=list(dict.fromkeys(host for read in reads for host in read.egress_refused)))


class Process:
    """Comes from `Run.start` or `Run.process`. Leaving `with` kills it."""

    def __init__(self, lease: Lease, known: Json) -> None:
        self._lease, self._known = lease, known
        self._cursor = 0  # after the output that the caller has had
        self._collected: list[ProcessOutput] = []  # from there, by a wait that did not see the end

    @property
    def id(self) -> str:
        return str(self._known["process_id"])

    @property
    def pid(self) -> int:
        """Its number inside the sandbox."""
        return int(self._known["pid"])

    @property
    def workspace_fresh(self) -> bool:
        """True if its start was the first result from a new, empty sandbox."""
        return bool(self._known.get("workspace_fresh"))

    def _call(self, tool: str, arguments: Json, idempotent: bool = False) -> Json:
        return self._lease.call(tool, {"process_id": self.id, **arguments}, idempotent)

    def _read(self, cursor: int, wait_seconds: int, encoding: str | None = None) -> ProcessOutput:
        return parse(ProcessOutput, self._call("process.read", {
            "cursor": cursor, "wait_seconds": wait_seconds, "output_encoding": encoding}, True))

    def read(self, *, cursor: int | None = None, wait_seconds: int = 0,
             output_encoding: Literal["base64"] | None = None) -> ProcessOutput:
        """Returns the output from `cursor`, by default from where this object's last read ended.

        It waits up to `wait_seconds` if there is no output and no end yet.
        """
        reads = self._collected
        if not reads or cursor is not None or output_encoding:
            # Only their text can be read again. Their changes and events are told once.
            reads = [dataclasses.replace(read, stdout="", stderr="", dropped_bytes=0)
                     for read in reads]
            reads.append(self._read(self._cursor if cursor is None else cursor, wait_seconds,
                                    output_encoding))
        self._collected, self._cursor = [], reads[-1].cursor
        return _join(reads)

    def wait(self, timeout: float | None = None) -> ProcessOutput:
        """Returns its end, with the unread output. A TimeoutError loses none of that."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while True:
            seconds = math.ceil(min(max(deadline - time.monotonic(), 0), WAIT_SECONDS))
            cursor = self._collected[-1].cursor if self._collected else self._cursor
            self._collected.append(self._read(cursor, seconds))
            if self._collected[-1].state == "ended":
                return self.read()
            if len(self._collected) > 16:
                self._collected = [_join(self._collected)]
            if time.monotonic() >= deadline:
                raise TimeoutError(f"the process {self.id} has not ended after {timeout} seconds")

    def write(self, data: str | bytes = b"", *, end: bool = False) -> int:
        """Sends input, and then its `end`. Returns fewer bytes if the process takes no more."""
        whole, sent = data.encode() if isinstance(data, str) else data, 0
        for start in range(0, len(whole) or end, WRITE_BYTES):
            piece = whole[start:start + WRITE_BYTES]
            sent += self._call("process.write", {
                "input_base64": base64.b64encode(piece).decode(),
                "end": end and start + len(piece) == len(whole)})["byte_count"]
            if sent < start + len(piece):
                break
        return sent

    def resize(self, columns: int, rows: int) -> None:
        """Gives its terminal a new size."""
        self._call("process.write", {"terminal": {"columns": columns, "rows": rows}}, True)

    def signal(self, signal: str) -> None:
        """Sends a signal by its name, such as "INT"."""
        self._call("process.signal", {"signal": signal.removeprefix("SIG")})

    def kill(self) -> None:
        """Ends it, and every process that it started."""
        self._call("process.signal", {"signal": "KILL"}, True)

    def attach(self, *, cursor: int | None = None, kill_on_detach: bool = False) -> Attachment:
        """Connects to its input and output, from `cursor` or the oldest output that is kept."""
        place = {} if cursor is None else {"cursor": cursor}
        return Attachment(self._lease,
                          {"process_id": self.id, **place, "kill_on_detach": kill_on_detach})

    def __enter__(self) -> Process:
        return self

    def __exit__(self, _kind: object, raised: BaseException | None, _traceback: object) -> None:
        try:
            self.kill()
        except (errors.NotFound, errors.RunNotActive, errors.LeaseLost, errors.WorkspaceLost):
            pass  # It went with its sandbox.
        except errors.GloveboxError:
            if not raised:
                raise
