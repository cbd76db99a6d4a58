"""A damaged snapshot writes nothing outside its volume, and gives no sandbox a device."""

import contextlib
import os
import random
import stat
from pathlib import Path

import pytest

from harness.captures import (CONTENT, DIRECTORY, FIFO, FILE, HEAD, IF_POSSIBLE, LINK, REMOVE,
                              REQUIRED, SYMLINK, UP, archive, directory, file, provision, record,
                              restore, spec_of, zstd)
from harness.executor import Executor, Refused
from harness.server import Server

SETTINGS = {"sandbox": {"pool": 0, "reaper_interval_seconds": 3600}, "policy": {"root": "allow"}}


@pytest.fixture(scope="module")
def executor():
    with contextlib.closing(Server(SETTINGS)) as server:
        yield Executor(server.start())


@pytest.fixture
def outside():
    """A directory of the host's that anybody may change, with a canary in it."""
    place = Path("/tmp") / f"glovebox-outside-{os.urandom(8).hex()}"
    place.mkdir()
    place.chmod(0o777)
    (place / "canary").write_text("whole")
    (place / "canary").chmod(0o666)
    yield place
    left = {path.name: path.read_text() for path in place.iterdir()}
    links = (place / "canary").stat().st_nlink
    for path in place.iterdir():
        path.unlink()
    place.rmdir()
    assert (left, links) == ({"canary": "whole"}, 1)


def refusal(executor, stream, **options):
    with pytest.raises(Refused) as caught:
        with restore(executor, stream, **options):
            pass
    assert caught.value.code == "execution_rejected", caught.value
    return caught.value.message


def test_the_control_is_unpacked(executor):
    """The hand-written records below are refused for their names, and not for their form."""
    stream = archive(directory("a", file("b", b"text")), record(SYMLINK, "to", "a"),
                     record(LINK, "c", "a/b"), file("gone"), record(REMOVE, "gone"))
    with restore(executor, stream) as sandbox:
        assert sandbox.sh("cat to/b c; ls") == "texttexta\nc\nto\n"


def test_no_name_leads_out(executor, outside):
    """`..` of the workspace is the volume's top, which the sandbox must not reach either."""
    for entries in ([file(f"{outside}/new")], [file(f"../../../..{outside}/new")],
                    [file("../staging/new")], [directory("..", directory("staging", file("new")))],
                    [record(REMOVE, "../tmp")], [record(REMOVE, f"{outside}/canary")],
                    [record(SYMLINK, "up", "../tmp"), file("up/new")],
                    [file("a"), record(LINK, "b", "../workspace/a")],
                    [record(LINK, "b", f"{outside}/canary")],
                    [file("a"), record(SYMLINK, "here", "."), record(LINK, "b", "here/a")]):
        assert "damaged" in refusal(executor, archive(*entries))


def test_no_link_is_followed(executor, outside):
    stream = archive(record(SYMLINK, "a", str(outside)), directory("a", file("new")),
                     record(SYMLINK, "b", f"{outside}/canary"), file("b", b"changed"),
                     record(SYMLINK, "c", "../tmp"), directory("c", file("new")),
                     record(SYMLINK, "d", "../tmp/new"), record(FIFO, "d"),
                     record(SYMLINK, "e", str(outside)), record(REMOVE, "e"))
    with restore(executor, stream) as sandbox:
        assert sandbox.sh("find . /tmp -mindepth 1 -printf '%p %y\\n' | sort").splitlines() == [
            "./a d", "./a/new f", "./b f", "./c d", "./c/new f", "./d p"]


@pytest.mark.gvisor
def test_no_device_owner_or_overlay_mark_comes_from_a_snapshot(executor):
    header = {"root": True, "image": spec_of(executor)["image_digest"]}
    for entry in (record(FIFO, "device", mode=stat.S_IFCHR | 0o666), record(12, "device"),
                  file("the-hosts", owner=65536)):
        assert "damaged" in refusal(executor, archive(header=header, more=directory("root", entry)),
                                    root=True)
    marks = directory("etc", file(".wh.passwd"), file(".wh..wh..opq"), owner=0)
    stream = archive(header=header, more=directory("root", marks, owner=0))
    with restore(executor, stream, root=True) as sandbox:
        assert sandbox.sh("ls /etc/passwd /etc/.wh.passwd") == "/etc/.wh.passwd\n/etc/passwd\n"


def test_damaged_bytes_are_refused(executor):
    whole = archive(file("a", random.Random(1).randbytes(5000)))
    flipped = whole[:2000] + bytes([whole[2000] ^ 1]) + whole[2001:]
    deep = record(DIRECTORY, "d") * 1001 + record(UP) * 1001
    beyond = record(FILE, "a", number=1) + record(CONTENT, data=b"x", number=1 << 62)
    for stream in (b"", flipped, whole + whole, archive(deep), archive(beyond)):
        assert "damaged" in refusal(executor, stream)
    assert executor.sandboxes() == []


@pytest.mark.gvisor
def test_damaged_memory_costs_only_the_memory(executor):
    with provision(executor) as sandbox:
        sandbox.sh("echo kept > file")
        plain = bytearray(zstd(sandbox.snapshot(REQUIRED), "-d"))
    state = plain.index(b"checkpoint.img") + len("checkpoint.img") + HEAD.size
    plain[state:state + 100] = bytes(100)
    stream = zstd(bytes(plain))
    assert "memory cannot be restored" in refusal(executor, stream, memory=REQUIRED)
    with restore(executor, stream, IF_POSSIBLE) as copy:
        assert not copy.info["memory"] and copy.sh("cat file") == "kept\n"


def test_no_other_tenant_copies_a_capture(executor):
    with provision(executor) as sandbox, sandbox.capture() as capture:
        with pytest.raises(Refused, match="no such capture"):
            capture.copy(tenant_id="other")
        with capture.copy() as control:
            control.sh("true")
