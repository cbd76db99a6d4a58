"""A guest that breaks its protocol. The test borrows the guest's own end of the channel from the
sandbox's kernel and speaks in its place, so the keeper cannot tell the two apart."""

import contextlib
import os
import random
import socket
import struct

import pytest

from harness.borrow import borrowed
from harness.executor import Executor, read_or_empty
from harness.server import open_files
from harness.waiting import wait_for

READY, SPAWN, EXITED, KILLED, IDLE, OPEN, DATA, CREDIT = 1, 4, 8, 10, 13, 17, 19, 21
JOB, STDOUT = 4, 5  # of a sandbox's first command; each later one adds 4


def frame(kind, body=b"", stream=0):
    body = struct.pack("<I", body) if isinstance(body, int) else body
    return struct.pack("<II", len(body), kind << 24 | stream) + body


def nonsense_about(job):
    return {
        "noise": random.Random(1).randbytes(4096),
        "a frame of 4 GiB": struct.pack("<II", 2**32 - 1, DATA << 24 | job + 1),
        "an unknown kind": frame(200, stream=job),
        "the keeper's own word": frame(SPAWN, b"true\0", job),
        "a second boot": frame(READY),
        "an exit status of 256": frame(EXITED, struct.pack("<IIQQ", 256, 0, 0, 0), job),
        "half a report": frame(EXITED, b"\0\0", job),
        "another job's exit": frame(EXITED, bytes(24), job + 4),
        "a kill that nobody ordered": frame(KILLED, stream=job),
        "credit beyond the window": frame(CREDIT, 2**31, job),
        "idleness under a command": frame(IDLE, 1),
        "an unknown service": frame(OPEN, struct.pack("<II", 99, job), 0x800001),
    }


@contextlib.contextmanager
def channel_of(server, footprint):
    """The one stream socket of the sandbox's kernel that the executor made."""
    maker, found = server.pid("glovebox-execd"), []
    with contextlib.ExitStack() as stack:
        for link, target in open_files(footprint.kernel).items():
            if target.startswith("socket:"):
                with contextlib.suppress(OSError):  # Another socket may have closed since.
                    fd = stack.enter_context(borrowed(footprint.kernel, int(link.name)))
                    found.append(stack.enter_context(socket.socket(fileno=os.dup(fd))))
        ours = {os.fstat(end.fileno()).st_ino: end for end in found
                if end.type == socket.SOCK_STREAM and maker ==
                struct.unpack("3i", end.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]}
        (channel,) = ours.values()
        yield channel


def footprint_of(server, run):
    executor = Executor(server)
    return executor.footprint(executor.handle_of(run))


def speak_for_the_guest(server, run, data):
    footprint = footprint_of(server, run)
    with channel_of(server, footprint) as channel:
        channel.sendall(data)
    return footprint.kernel


def is_gone(pid):
    return not read_or_empty(f"/proc/{pid}/cmdline")


def start_waiting(run):
    return run.start("until [ -e go ]; do sleep 0.2; done; echo done")


@pytest.fixture(scope="module")
def neighbour(server):
    """A command that runs through all of this file, under daemons that must not restart."""
    daemons = [server.pid("glovebox-execd"), server.pid("glovebox-worker")]
    with server.api.start_run() as run:
        stream = start_waiting(run)
        yield run
        run.put("go", b"").ok()
        assert next(stream) == ("stdout", b"done\n") and stream.result()["exit_code"] == 0
    assert [server.pid("glovebox-execd"), server.pid("glovebox-worker")] == daemons


def test_the_keeper_takes_the_test_for_the_guest(server, run):
    stream = start_waiting(run)
    kernel = speak_for_the_guest(server, run, frame(DATA, b"sense", STDOUT))
    assert next(stream) == ("stdout", b"sense")
    run.put("go", b"").ok()
    assert stream.result()["exit_code"] == 0 and not is_gone(kernel)


def test_nonsense_during_a_command_ends_its_kernel_and_no_other(server, run, neighbour):
    run.put("kept", b"kept").ok()
    for number, name in enumerate(nonsense_about(JOB), 1):
        nonsense = nonsense_about(number * JOB)[name]
        stream = start_waiting(run)
        kernel = speak_for_the_guest(server, run, nonsense)
        ((event, data),) = stream
        stream.close()
        assert (event, data["error"]["code"]) == ("error", "outcome_unknown"), name
        assert "broke its protocol" in data["error"]["message"], name
        wait_for(lambda: is_gone(kernel), f"the kernel to end after {name}")
        neighbour.put("alive", name.encode()).ok()
    assert run.command("cat", "kept")["stdout"] == "kept"


def test_a_word_between_commands_ends_the_background_processes(server, run, neighbour):
    run.sh("echo kept >kept; sleep 600 & echo $! >pid")
    assert run.sh("kill -0 $(cat pid)")["exit_code"] == 0
    kernel = speak_for_the_guest(server, run, frame(KILLED, stream=JOB))
    wait_for(lambda: is_gone(kernel), "the kernel to end")
    result = run.sh("cat kept; cat /proc/[0-9]*/comm")
    assert result["stdout"].startswith("kept\n") and "sleep" not in result["stdout"]
