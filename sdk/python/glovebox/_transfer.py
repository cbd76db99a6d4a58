"""Bytes to and from the server, a piece at a time, and checked against their SHA-256."""

import contextlib
import hashlib
import io
import os
import secrets
import stat
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from ._transport import CHUNK_BYTES, Reply, Request, Transport
from ._types import Json
from .errors import ArtifactIntegrity

LocalPath = str | os.PathLike[str]
Content = Callable[[Reply], Iterator[bytes]]  # a reply's bytes, which raises if they are wrong


def _verify(found: str, expected: str) -> None:
    if found != expected:
        raise ArtifactIntegrity(f"the bytes have the SHA-256 {found}, and should have {expected}: "
                                "they were damaged, or the file changed meanwhile")


def send(transport: Transport, request: Request, source: bytes | BinaryIO,
         digest_field: str | None = None) -> Json:
    """Sends the rest of `source` as the body. The reply may have its digest in `digest_field`."""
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
    if digest_field:
        _verify(reply[digest_field], digest.hexdigest())
    return reply


def verified(sha256: str) -> Content:
    def content(reply: Reply) -> Iterator[bytes]:
        digest = hashlib.sha256()
        for chunk in reply.chunks():
            digest.update(chunk)
            yield chunk
        _verify(digest.hexdigest(), sha256)

    return content


def receive_bytes(transport: Transport, request: Request, content: Content) -> bytes:
    def take(reply: Reply) -> bytes:
        data = io.BytesIO()
        data.writelines(content(reply))
        return data.getvalue()

    return transport.perform(request, take)


def permissions(target: str, parent: int | None, sent: int) -> int:
    """Those of the file to be replaced, so that a private one stays private. The umask applies."""
    mode = 0o666
    with contextlib.suppress(FileNotFoundError):
        if stat.S_ISREG(found := os.lstat(target, dir_fd=parent).st_mode):
            mode &= found
    return mode | ((mode & 0o444) >> 2 if sent & 0o100 else 0)


def create(name: str, parent: int | None, mode: int) -> BinaryIO:
    return open(name, "xb", opener=lambda path, flags: os.open(path, flags, mode, dir_fd=parent))


@contextlib.contextmanager
def replacing(target: str, parent: int | None) -> Iterator[str]:
    """Gives a new name beside `target`. What the block makes there then takes its place."""
    partial = os.path.join(os.path.dirname(target), f".glovebox-{secrets.token_hex(8)}")
    try:
        yield partial
        os.replace(partial, target, src_dir_fd=parent, dst_dir_fd=parent)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(partial, dir_fd=parent)


def receive_file(transport: Transport, request: Request, content: Content, target: Path) -> None:
    """`target` is replaced only once all of the content has come."""
    if target.is_dir():
        raise IsADirectoryError(f"{target} is a directory: name the file to write")
    target.parent.mkdir(parents=True, exist_ok=True)

    def take(reply: Reply) -> None:
        mode = permissions(str(target), None, int(reply.headers.get("Glovebox-File-Mode", "0"), 8))
        with replacing(str(target), None) as partial, create(partial, None, mode) as file:
            file.writelines(content(reply))

    transport.perform(request, take)
