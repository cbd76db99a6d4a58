"""Writing a tree that is not trusted into a local directory.

Every name is opened from its parent's descriptor without following a link, and a file is made under
a new name and then renamed. So nothing is written through a link, whoever made it and whenever.
"""

import contextlib
import errno
import os
import stat
import tarfile
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

from . import _tar, _transfer, errors

ENTRIES_MAX = 1_000_000
DEPTH_MAX = 256
NAME_BYTES_MAX = 4096
DIRECTORY = os.O_RDONLY | os.O_DIRECTORY

Name = tuple[str, ...]


def _components(text: str) -> Name:
    return tuple(part for part in text.split("/") if part not in ("", "."))


def _checked(text: str) -> Name:
    name = _components(text)
    if text.startswith("/") or ".." in name or "\0" in text:
        raise errors.ToolValidation(f"the tree holds the name {text[:300]!r}, which leads out")
    if len(name) > DEPTH_MAX or len(os.fsencode(text)) > NAME_BYTES_MAX:
        raise errors.TooLarge(f"the tree holds a name of over {DEPTH_MAX} levels or "
                              f"{NAME_BYTES_MAX} bytes")
    return name


def _stays_inside(name: Name, target: str) -> bool:
    """Only a leading ".." is safe. A later one could go up from wherever another link leads."""
    parts = _components(target)
    climbs = parts.count("..")
    return (target[:1] not in ("", "/") and "\0" not in target and climbs < len(name)
            and ".." not in parts[climbs:])


class _Target:
    def __init__(self, path: Path, root: int) -> None:
        self._path, self._root = path, root
        self.files: dict[Name, None] = {}  # that this download has written, in order

    @contextlib.contextmanager
    def _directory(self, name: Name, mode: int = 0o777) -> Iterator[int]:
        here = os.dup(self._root)
        try:
            for depth, part in enumerate(name, 1):
                with contextlib.suppress(FileExistsError):
                    os.mkdir(part, mode if depth == len(name) else 0o777, dir_fd=here)
                try:
                    parent, here = here, os.open(part, DIRECTORY | os.O_NOFOLLOW, dir_fd=here)
                except OSError as error:
                    if error.errno not in (errno.ENOTDIR, errno.ELOOP):
                        raise
                    raise errors.ToolValidation(
                        f"{'/'.join(name[:depth])!r} in {self._path} is a link or a file, where "
                        "the tree has a directory") from None
                os.close(parent)
            yield here
        finally:
            os.close(here)

    @contextlib.contextmanager
    def _replacing(self, name: Name) -> Iterator[tuple[str, int]]:
        with self._directory(name[:-1]) as parent, _transfer.replacing(name[-1], parent) as partial:
            yield partial, parent

    def _write(self, name: Name, entry: tarfile.TarInfo, content: Iterable[bytes]) -> None:
        with self._replacing(name) as (partial, parent):
            mode = _transfer.permissions(name[-1], parent, entry.mode)
            with _transfer.create(partial, parent, mode & (entry.mode | 0o600)) as file:
                file.writelines(content)
            with contextlib.suppress(OverflowError):
                os.utime(partial, (entry.mtime, entry.mtime), dir_fd=parent, follow_symlinks=False)

    def _link(self, name: Name, source: Name) -> None:
        with self._directory(source[:-1]) as origin, self._replacing(name) as (partial, parent):
            os.link(source[-1], partial, src_dir_fd=origin, dst_dir_fd=parent,
                    follow_symlinks=False)
            # Where names ignore case, a symbolic link may have taken the file's place.
            if not stat.S_ISREG(os.lstat(partial, dir_fd=parent).st_mode):
                raise errors.ToolValidation(f"{'/'.join(name)!r} is a hard link to no file")

    def add(self, entry: tarfile.TarInfo, content: Iterable[bytes]) -> None:
        name = _checked(entry.name)
        if entry.isdir():
            with self._directory(name, entry.mode & 0o777 | 0o700):
                pass
        elif not name:
            raise errors.ToolValidation("the tree holds a file with no name")
        elif entry.isreg():
            self._write(name, entry, content)
            self.files[name] = None
        elif entry.islnk() and (source := _checked(entry.linkname)) in self.files:
            self._link(name, source)
            self.files[name] = None
        elif entry.issym() and _stays_inside(name, entry.linkname):
            with self._replacing(name) as (partial, parent):
                os.symlink(entry.linkname, partial, dir_fd=parent)
            self.files.pop(name, None)
        else:
            warnings.warn(f"{entry.name!r} is a special file or a link that may lead out of the "
                          "tree, and was left out")


def unpack(chunks: Iterator[bytes], path: Path, max_bytes: int) -> list[Path]:
    """Returns the files. After a failure, those that had come whole are there."""
    path.mkdir(parents=True, exist_ok=True)
    reader, root = _tar.Reader(chunks, max_bytes), os.open(path, DIRECTORY)
    try:
        target = _Target(path, root)
        for count, entry in enumerate(reader):
            if count == ENTRIES_MAX:
                raise errors.TooLarge(f"the tree has over {ENTRIES_MAX} entries")
            target.add(entry, reader.content())
    finally:
        os.close(root)
    return [path.joinpath(*name) for name in target.files]
