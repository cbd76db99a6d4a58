"""Bytes to and from the server, a piece at a time, and checked against their SHA-256."""

import contextlib
import hashlib
import io
import os
import secrets
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from ._transport import CHUNK_BYTES, Reply, Request, Transport
from ._types import Json
from .errors import ArtifactIntegrity

LocalPath = str | os.PathLike[str]


def _verify(found: str, expected: str) -> None:
    if found != expected:
        raise ArtifactIntegrity(f"the bytes have the SHA-256 {found}, and should have {expected}: "
                                "they were damaged, or the file changed meanwhile")


def send(transport: Transport, request: Request, source: bytes | BinaryIO,
         digest_field: str) -> Json:
    """Sends the rest of `source` as the body. The reply has its digest in `digest_field`."""
    file = io.BytesIO(source) if isinstance(source, (bytes, bytearray)) else source
    request.single_use = not file.seekable()
    start = size = 0
    if file.seekable():
        start = file.tell()
        size = file.seek(0, os.SEEK_END) - start
        request.headers["Content-Length"] = str(size)
    digest = hashlib.sha256()

    def pieces() -> Iterator[bytes]:
        nonlocal digest
        digest, sent = hashlib.sha256(), 0
        if not request.single_use:
            file.seek(start)
        while piece := file.read(CHUNK_BYTES if request.single_use
                                 else min(CHUNK_BYTES, size - sent)):
            digest.update(piece)
            sent += len(piece)
            yield piece
        if sent < size:
            raise ArtifactIntegrity("the file became shorter while it was being sent")

    request.body = pieces
    reply = transport.call(request)
    _verify(reply[digest_field], digest.hexdigest())
    return reply


def _copy(reply: Reply, target: BinaryIO, sha256: str) -> None:
    digest = hashlib.sha256()
    for chunk in reply.chunks():
        digest.update(chunk)
        target.write(chunk)
    _verify(digest.hexdigest(), sha256)


def receive_bytes(transport: Transport, request: Request, sha256: str) -> bytes:
    def take(reply: Reply) -> bytes:
        data = io.BytesIO()
        _copy(reply, data, sha256)
        return data.getvalue()

    return transport.perform(request, take)


def _permissions(target: Path) -> int:
    """Those of the file to be replaced, so that a private one stays private. The umask applies."""
    with contextlib.suppress(FileNotFoundError):
        if stat.S_ISREG(mode := target.lstat().st_mode):
            return mode & 0o666
    return 0o666


def receive_file(transport: Transport, request: Request, sha256: str, target: Path) -> None:
    """`target` is replaced only by bytes that were verified."""
    if target.is_dir():
        raise IsADirectoryError(f"{target} is a directory: name the file to write")
    target.parent.mkdir(parents=True, exist_ok=True)

    def take(reply: Reply) -> None:
        executable = int(reply.headers.get("Glovebox-File-Mode", "0"), 8) & 0o100
        mode = _permissions(target)
        mode |= (mode & 0o444) >> 2 if executable else 0
        partial = target.with_name(f".glovebox-{secrets.token_hex(8)}")
        try:
            with open(partial, "xb", opener=lambda path, flags: os.open(path, flags, mode)) as file:
                _copy(reply, file, sha256)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)

    transport.perform(request, take)
