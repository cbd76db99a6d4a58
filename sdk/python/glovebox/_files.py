"""Files and directories, between this machine and a workspace, which is not trusted."""

import os
import re
import stat
import warnings
from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath
from typing import BinaryIO
from urllib.parse import quote

from . import _transfer, errors
from ._lease import Lease
from ._output import Output
from ._transfer import LocalPath
from ._transport import Request
from ._types import Listing, parse

PAST_ANY_LINE = 2 ** 53
LISTING_BYTES_MAX = 256 * 1024 * 1024
ESCAPED = "x(5c|[89a-f][0-9a-f])"


def escape(name: bytes) -> str:
    r"""A file's name as the API writes it, with \xNN for a byte that is not UTF-8."""
    return re.sub(rf"\\(?={ESCAPED})".encode(), rb"\\x5c", name).decode(errors="backslashreplace")


def unescape(text: str) -> bytes:
    return re.sub(rf"\\{ESCAPED}".encode(), lambda match: bytes([int(match[1], 16)]), text.encode())


def relative(path: str) -> str:
    """The workspace's spelling of /workspace/a and ./a. All else is the server's to judge."""
    return re.sub(r"\A(/workspace|\.)(/+\.)*(/+|\Z)", "", path) or path and "."


def destination(source: LocalPath, path: str | None) -> str:
    """The name that an upload gets."""
    name = escape(os.fsencode(os.path.basename(os.path.abspath(source))))
    if path and (relative(path) == "." or path.endswith("/")) and not os.path.isdir(source):
        return f"{path.rstrip('/')}/{name}"
    return (path or name).rstrip("/") or path or name


def places(path: str, target: LocalPath | None) -> tuple[Path, Path]:
    """Where a download goes if it is a directory, and where if it is a file."""
    name = os.fsdecode(unescape(PurePosixPath(path).name))
    place = Path(name if target is None else target)
    return place, place / name if target is not None and os.fspath(target).endswith("/") else place


def octal(mode: int | None) -> str | None:
    return None if mode is None else f"{mode & 0o777:o}"


def _request(lease: Lease, method: str, path: str, **query: str | None) -> Request:
    return lease.request(method, f"files/{quote(path)}", query=query, idempotent=True)


def write(lease: Lease, path: str, data: bytes | BinaryIO, mode: int | None = None,
          kind: str | None = None) -> None:
    _transfer.send(lease.transport, _request(lease, "PUT", path, mode=octal(mode), kind=kind), data,
                   "checksum")


def _verified(lease: Lease, path: str) -> _transfer.Content:
    arguments = {"path": path, "start_line": PAST_ANY_LINE}
    return _transfer.verified(
        lease.call("workspace.read_text", arguments, idempotent=True)["checksum"])


def read(lease: Lease, path: str) -> bytes:
    return _transfer.receive_bytes(lease.transport, _request(lease, "GET", path),
                                   _verified(lease, path))


def listing(lease: Lease, path: str, recursive: bool) -> Listing:
    arguments = {"path": path, "recursive": recursive}
    return parse(Listing, lease.call("workspace.list_files", arguments, idempotent=True))


def upload(lease: Lease, source: Path, path: str, exclude: Sequence[str]) -> None:
    if not source.is_dir():
        with source.open("rb") as file:
            mode = os.fstat(file.fileno()).st_mode
            write(lease, path, file, mode if stat.S_ISREG(mode) else None)
        return
    if path != ".":
        lease.transport.call(_request(lease, "PUT", path, kind="directory"))
    for child in sorted(source.iterdir()):
        name = escape(os.fsencode(child.name))
        inner = name if path == "." else f"{path}/{name}"
        if any(fnmatch(child.name, pattern) for pattern in exclude):
            continue
        if child.is_symlink():
            write(lease, inner, os.readlink(os.fsencode(child)), kind="symlink")
        elif child.is_dir() or child.is_file():
            upload(lease, child, inner, exclude)
        else:
            warnings.warn(f"{child} is not a file, a directory or a link, and was left out")


def _find(lease: Lease, path: str) -> Iterator[tuple[str, bytes]]:
    """For a tree that is too large for workspace.list_files."""
    request = lease.tool_request("sandbox.run_command", {
        "command": ["find", ".", "-mindepth", "1", "-printf", r"%y%P\0"],
        "working_directory": path, "maximum_output_bytes": LISTING_BYTES_MAX})
    with Output(lease.transport, request) as output:
        found = b"".join(chunk.data for chunk in output if chunk.stream == "stdout")
    if not output.result.ok:
        raise errors.TooLarge(f"{path} has too many entries for a listing, and find could not "
                              "list them all: pack it into one file, and download that")
    for record in found.split(b"\0")[:-1]:
        yield {b"f": "file", b"d": "directory"}.get(record[:1], "other"), record[1:]


def _tree(lease: Lease, path: str) -> list[tuple[str, bytes]]:
    """The kind of everything below `path`, and its name from there."""
    listed = listing(lease, path, recursive=True)
    if listed.truncated:
        return list(_find(lease, path))
    # Entries have their real paths, which differ from `path` if that leads through a link.
    depth = min((entry.path.count("/") for entry in listed.entries), default=0)
    return [(entry.kind, unescape(entry.path).split(b"/", depth)[-1]) for entry in listed.entries]


def _download_file(lease: Lease, path: str, target: Path) -> Path:
    _transfer.receive_file(lease.transport, _request(lease, "GET", path), _verified(lease, path),
                           target)
    return target


def _beneath(root: Path, name: bytes) -> Path:
    target = root / os.fsdecode(name)
    if not target.parent.resolve().is_relative_to(root.resolve()) or target.name == "..":
        raise errors.ToolValidation(f"{name!r} leads out of {root}: download to an empty directory")
    return target


def download(lease: Lease, path: str, target: Path, file_target: Path) -> list[Path]:
    """A directory is copied to `target`, and a file to `file_target`."""
    try:
        tree = _tree(lease, path)
    except errors.ToolValidation:  # It is no directory.
        return [_download_file(lease, path, file_target)]
    target.mkdir(parents=True, exist_ok=True)
    written = []
    for kind, name in tree:
        inner = escape(name) if path == "." else f"{path}/{escape(name)}"
        if kind == "directory":
            _beneath(target, name).mkdir(exist_ok=True)
        elif kind == "file":
            written.append(_download_file(lease, inner, _beneath(target, name)))
        else:
            warnings.warn(f"{inner!r} is a link or a special file, and was left out")
    return written
