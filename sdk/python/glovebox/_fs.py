"""Any path in the sandbox, with the permissions of a user there."""

from __future__ import annotations

import builtins
import json
import os
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

from . import _files, _tar, _transfer, _unpack, errors
from ._lease import Lease
from ._stream import Stream
from ._transfer import LocalPath
from ._transport import Reply, Request, Transport
from ._types import FileEvent, FileInfo, FileListing, parse

READ_BYTES_MAX = 1 << 30
DOWNLOAD_BYTES_MAX = 16 << 30


def _limited(reply: Reply, max_bytes: int) -> Iterator[bytes]:
    size = 0
    for chunk in reply.chunks():
        if (size := size + len(chunk)) > max_bytes:
            raise errors.TooLarge(f"the file is over max_bytes, which is {max_bytes}")
        yield chunk


class Watch(Stream[FileEvent]):
    """Iterate for the changes, which are complete from the moment that it is returned."""

    def __init__(self, transport: Transport, request: Request) -> None:
        request.headers["Accept"] = "text/event-stream"
        self._reply = transport.perform(request, lambda reply: reply)
        self._closed = False
        self._await("ready")

    def _await(self, wanted: str) -> bytes | None:
        try:
            while not self._closed:
                event, data = self._reply.event()
                if event == wanted:
                    return data
        except BaseException as error:
            if not self._closed or not isinstance(error, Exception):
                self.close()
                raise
        return None

    def _next(self) -> FileEvent | None:
        data = self._await("change")
        return parse(FileEvent, json.loads(data)) if data else None

    def close(self) -> None:
        """Stops watching, which also ends another thread's iteration."""
        self._closed = True
        self._reply.abort()


class FileSystem:
    """`Run.fs`. A relative path starts at /workspace. What comes back is the sandbox's own word."""

    def __init__(self, lease: Lease) -> None:
        self._lease, self._transport = lease, lease.transport

    def _request(self, method: str, action: str, path: str, user: str | None, *,
                 idempotent: bool = True, **options: Any) -> Request:
        query = {name: "true" if value is True else value for name, value in options.items()
                 if value is not False}
        return self._lease.request(method, action, query={"path": path, "user": user, **query},
                                   idempotent=idempotent)

    def read(self, path: str, *, user: str | None = None, max_bytes: int = READ_BYTES_MAX) -> bytes:
        """Returns all of a file."""
        return _transfer.receive_bytes(self._transport, self._request("GET", "fs", path, user),
                                       lambda reply: _limited(reply, max_bytes))

    def write(self, path: str, data: str | bytes | BinaryIO, *, mode: int | None = None,
              user: str | None = None) -> FileInfo:
        """Writes a file, and makes its parents. Text goes as UTF-8."""
        request = self._request("PUT", "fs", path, user, mode=_files.octal(mode))
        return parse(FileInfo, _transfer.send(self._transport, request,
                                              data.encode() if isinstance(data, str) else data))

    def stat(self, path: str, *, follow: bool = False, user: str | None = None) -> FileInfo:
        """Describes a path. A link is described itself, unless `follow` is set."""
        return parse(FileInfo, self._transport.call(
            self._request("GET", "fs/stat", path, user, follow=follow)))

    def list(self, path: str = ".", *, depth: int | None = None, limit: int | None = None,
             user: str | None = None) -> FileListing:
        """Lists a directory, to `depth` levels."""
        return parse(FileListing, self._transport.call(
            self._request("GET", "fs/list", path, user, depth=depth, limit=limit)))

    def mkdir(self, path: str, *, user: str | None = None) -> FileInfo:
        """Makes a directory and its parents."""
        return parse(FileInfo, self._transport.call(self._request("POST", "fs/mkdir", path, user)))

    def move(self, path: str, to: str, *, user: str | None = None) -> FileInfo:
        """Gives a file or a directory the name `to`."""
        return parse(FileInfo, self._transport.call(
            self._request("POST", "fs/move", path, user, idempotent=False, to=to)))

    def remove(self, path: str, *, recursive: bool = False, user: str | None = None) -> None:
        """Removes a file, a link or a directory, which must be empty unless `recursive` is set."""
        self._transport.call(
            self._request("DELETE", "fs", path, user, idempotent=False, recursive=recursive))

    def watch(self, path: str = ".", *, recursive: bool = False, user: str | None = None) -> Watch:
        """Starts watching a directory."""
        request = self._request("GET", "fs/watch", path, user, recursive=recursive)
        request.patient = True
        return Watch(self._transport, request)

    def upload(self, source: LocalPath, path: str | None = None, *, exclude: Sequence[str] = (),
               user: str | None = None) -> None:
        """Copies a local file or directory to `path`, as `Run.upload` does, in one request."""
        path = _files.destination(source, path)
        if not os.path.isdir(source):
            with open(source, "rb") as file:
                mode = os.fstat(file.fileno()).st_mode
                self.write(path, file, mode=mode if stat.S_ISREG(mode) else None, user=user)
            return
        request = self._request("PUT", "fs/tree", path, user)
        request.headers["Content-Type"] = "application/x-tar"
        request.body = lambda: _tar.pack(Path(source),
                                         [exclude] if isinstance(exclude, str) else exclude)
        self._transport.call(request)

    def download(self, path: str, target: LocalPath | None = None, *, user: str | None = None,
                 max_bytes: int = DOWNLOAD_BYTES_MAX) -> builtins.list[Path]:
        """Copies a file or directory to `target`, by default its own name. Returns the files."""
        if PurePosixPath(path).name == ".." and target is None:
            raise errors.ToolValidation(f"{path!r} has no name of its own: give a target")
        place, file_place = _files.places(path, target)
        if self.stat(path, follow=True, user=user).kind == "directory":
            return self._transport.perform(
                self._request("GET", "fs/tree", path, user),
                lambda reply: _unpack.unpack(reply.chunks(), place, max_bytes))
        _transfer.receive_file(self._transport, self._request("GET", "fs", path, user),
                               lambda reply: _limited(reply, max_bytes), file_place)
        return [file_place]
