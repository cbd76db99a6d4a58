"""Tar streams: making one of a local directory, and reading one that is not trusted.

Only single headers go through `tarfile`. Its reader holds an extended header of any size in memory,
expands sparse files, and takes a stream that was cut short for a whole one.
"""

import os
import stat
import tarfile
import warnings
from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from pathlib import Path

from . import errors
from ._transport import CHUNK_BYTES

BLOCK = tarfile.BLOCKSIZE
EXTENSION_BYTES_MAX = 64 * 1024
EXTENSIONS_MAX = 4  # before one entry
LONG_NAMES = {tarfile.GNUTYPE_LONGNAME: b"path", tarfile.GNUTYPE_LONGLINK: b"linkpath"}


def _header(name: str, status: os.stat_result, kind: bytes, link: str = "") -> bytes:
    entry = tarfile.TarInfo(name)
    entry.type, entry.linkname, entry.mode = kind, link, status.st_mode & 0o777
    entry.size = status.st_size if kind == tarfile.REGTYPE else 0
    entry.mtime = max(int(status.st_mtime), 0)
    return entry.tobuf(tarfile.GNU_FORMAT)


def _pack_file(path: Path, name: str) -> Iterator[bytes]:
    with path.open("rb") as file:
        status = os.fstat(file.fileno())
        yield _header(name, status, tarfile.REGTYPE)
        left = status.st_size
        while left:
            if not (piece := file.read(min(left, CHUNK_BYTES))):
                raise errors.ArtifactIntegrity(f"{path} became shorter while it was being sent")
            left -= len(piece)
            yield piece
        yield bytes(-status.st_size % BLOCK)


def _pack_below(directory: Path, prefix: str, exclude: Sequence[str]) -> Iterator[bytes]:
    for child in sorted(directory.iterdir()):
        if any(fnmatch(child.name, pattern) for pattern in exclude):
            continue
        name, status = prefix + child.name, child.lstat()
        if stat.S_ISLNK(status.st_mode):
            yield _header(name, status, tarfile.SYMTYPE, os.readlink(child))
        elif stat.S_ISDIR(status.st_mode):
            yield _header(name, status, tarfile.DIRTYPE)
            yield from _pack_below(child, f"{name}/", exclude)
        elif stat.S_ISREG(status.st_mode):
            yield from _pack_file(child, name)
        else:
            warnings.warn(f"{child} is not a file, a directory or a link, and was left out")


def pack(directory: Path, exclude: Sequence[str]) -> Iterator[bytes]:
    """The directory's contents, in pieces of which none is empty."""
    gathered = bytearray()
    for piece in _pack_below(directory, "", exclude):
        gathered += piece
        if len(gathered) >= CHUNK_BYTES:
            yield bytes(gathered)
            gathered.clear()
    yield bytes(gathered) + bytes(2 * BLOCK)


def _damaged(reason: object) -> errors.GloveboxError:
    return errors.ArtifactIntegrity(f"the tree's tar stream is damaged: {reason}")


def _records(text: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Those of a pax header, each of the form "LENGTH NAME=VALUE\\n"."""
    while text:
        digits = text[:8].partition(b" ")[0]
        if not digits.isdigit() or not len(digits) + 2 < int(digits) <= len(text):
            raise _damaged("an extended header is malformed")
        name, _, value = text[len(digits) + 1:int(digits) - 1].partition(b"=")
        yield name, value
        text = text[int(digits):]


class Reader:
    """Gives each entry in turn. `content` gives the bytes of the latest one."""

    def __init__(self, chunks: Iterator[bytes], max_bytes: int) -> None:
        self._chunks, self._buffer = chunks, bytearray()
        self._max_bytes, self._received = max_bytes, 0
        self._unread = 0

    def _fill(self) -> bool:
        chunk = next(self._chunks, b"")
        self._received += len(chunk)
        if self._received > self._max_bytes:
            raise errors.TooLarge(f"the tree is over max_bytes, which is {self._max_bytes}")
        self._buffer += chunk
        return bool(chunk)

    def _take(self, size: int) -> bytes:
        while len(self._buffer) < size:
            if not self._fill():
                raise _damaged("it was cut short")
        taken = bytes(self._buffer[:size])
        del self._buffer[:size]
        return taken

    def content(self) -> Iterator[bytes]:
        while size := min(self._unread, CHUNK_BYTES):
            self._unread -= size
            yield self._take(size)

    def _header(self) -> tarfile.TarInfo | None:
        if not any(block := self._take(BLOCK)):
            return None
        try:
            entry = tarfile.TarInfo.frombuf(block, tarfile.ENCODING, "surrogateescape")
        except tarfile.HeaderError as error:
            raise _damaged(error) from None
        if entry.size < 0:
            raise _damaged("a size is negative")
        return entry

    def _entry(self) -> tarfile.TarInfo | None:
        extended: dict[bytes, bytes] = {}
        for _ in range(EXTENSIONS_MAX + 1):
            if not (entry := self._header()):
                return None
            if entry.type not in (*LONG_NAMES, tarfile.XHDTYPE, tarfile.XGLTYPE):
                break
            if entry.size > EXTENSION_BYTES_MAX:
                raise _damaged(f"an extended header is over {EXTENSION_BYTES_MAX} bytes")
            text = self._take(entry.size + -entry.size % BLOCK)[:entry.size]
            if entry.type in LONG_NAMES:
                extended[LONG_NAMES[entry.type]] = text.partition(b"\0")[0]
            elif entry.type == tarfile.XHDTYPE:
                extended.update(_records(text))
        else:
            raise _damaged("an entry has too many extended headers")
        size = extended.get(b"size", b"%d" % entry.size)
        if not size.isdigit() or len(size) > 19:
            raise _damaged("a size is not a number")
        if entry.issparse() or any(name.startswith(b"GNU.sparse.") for name in extended):
            raise _damaged("it holds a sparse file")
        entry.name = os.fsdecode(extended.get(b"path", entry.name))
        entry.linkname = os.fsdecode(extended.get(b"linkpath", entry.linkname))
        entry.size = 0 if entry.isdir() or entry.issym() or entry.islnk() else int(size)
        return entry

    def __iter__(self) -> Iterator[tarfile.TarInfo]:
        while entry := self._entry():
            self._unread = size = entry.size
            yield entry
            for _ in self.content():
                pass
            self._take(-size % BLOCK)
        while self._fill():  # A failure may still be told by how the reply ends.
            self._buffer.clear()
