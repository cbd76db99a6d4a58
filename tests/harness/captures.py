"""Snapshots at the executor's own protocol, and their stored format written and read by hand."""

import contextlib
import json
import os
import struct
import subprocess

from .executor import ACK, ITEM, LIMITS, REPLY, STDOUT
from .waiting import wait_for

DATA, END, STDERR = 5, 6, 9
WITHOUT_MEMORY, IF_POSSIBLE, REQUIRED = 0, 1, 2
(HEADER, DIRECTORY, UP, FILE, CONTENT, SYMLINK, LINK, FIFO, SOCKET, REMOVE, LAST) = range(1, 12)
HEAD = struct.Struct("<BBHIIIQqqII")


def send_frame(connection, kind, body=b""):
    connection.socket.sendall(struct.pack("<II", len(body), kind << 24) + body)


class Sandbox:
    def __init__(self, executor, reply):
        self.executor, self.handle, self.info = executor, reply["handle"], reply.get("info")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.executor.ask("destroy", handle=self.handle)

    def run(self, script):
        """Its result, with `output` and `changed`."""
        with self.executor.start(self.handle, "sh", "-c", script) as connection:
            return collect(connection)

    def sh(self, script):
        result = self.run(script)
        assert result["exit_code"] == 0, result
        return result["output"]

    def ask(self, op, **fields):
        connection = self.executor.open("processes", handle=self.handle)
        connection.send({"op": op, "id": "", "label": "", "terminal_size": 0, "cursor": 0,
                         "wait_ms": 0, "max_bytes": 1 << 20, "port": 0, **fields})
        return connection

    def spawn(self, name, *argv, grant=0, **fields):
        order = {"argv": argv, "path": "", "timeout_seconds": 0, "grant": grant, "has_stdin": True,
                 "maximum_output_bytes": 1 << 20, "bridge_socket": "", "bridge_token": ""}
        with self.ask("start", id=name, order=order, **fields) as connection:
            return connection.reply()["process"]

    def write(self, name, text):
        with self.ask("write", id=name) as connection:
            connection.reply()
            send_frame(connection, DATA, text.encode())
            send_frame(connection, ACK)
            connection.reply()

    def output(self, name):
        with self.ask("read", id=name) as connection:
            return collect(connection)["output"]

    def expect(self, name, text):
        return wait_for(lambda: text in (output := self.output(name)) and output, repr(text), 90)

    def processes(self):
        with self.ask("list") as connection:
            return {each["id"]: each for each in collect(connection)["items"]}

    def capture(self, memory=WITHOUT_MEMORY, **options):
        return Capture(self, {"memory": memory, "max_bytes": 0, "unchanged_since": "", **options})

    def snapshot(self, memory=WITHOUT_MEMORY, **options):
        with self.capture(memory, **options) as capture:
            return capture.read()

    def mark(self, memory=WITHOUT_MEMORY, since=""):
        """The capture's description alone."""
        with self.capture(memory, unchanged_since=since) as capture:
            return capture.info


def collect(connection):
    output, items = b"", []
    while (frame := connection.frame())[0] != REPLY:
        if frame[0] in (STDOUT, STDERR):
            output += frame[1]
        elif frame[0] == ITEM:
            items.append(json.loads(frame[1]))
    return {**json.loads(frame[1]), "output": output.decode(errors="replace"), "items": items,
            "changed": [item["path"] for item in items if "path" in item]}


def spec_of(executor, **changes):
    digest = executor.server.events("image.verified")[-1]["digest"]
    return {"tenant_id": "tenant", "run_id": os.urandom(8).hex(), "lease_epoch": 1,
            "image_digest": digest, "egress_mode": 0, **LIMITS, **changes}


def provision(executor, **changes):
    return Sandbox(executor, executor.ask("provision", spec=spec_of(executor, **changes)))


def restore(executor, stream, memory=WITHOUT_MEMORY, **changes):
    with executor.open("restore", spec=spec_of(executor, **changes), memory=memory) as connection:
        connection.until(ACK)
        for start in range(0, len(stream), 1 << 16):
            send_frame(connection, DATA, stream[start:start + (1 << 16)])
        send_frame(connection, END)
        return Sandbox(executor, connection.reply())


class Capture:
    def __init__(self, sandbox, options):
        self.executor = sandbox.executor
        with contextlib.ExitStack() as stack:
            self.connection = stack.enter_context(
                self.executor.open("capture", handle=sandbox.handle, options=options))
            reply = self.connection.reply()
            stack.pop_all()
        self.id, self.info = reply["capture"], reply["info"]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.connection.__exit__()

    def read(self):
        send_frame(self.connection, ACK)
        stream = b"".join(body for _, body in iter(self.connection.frame, (END, b"")))
        assert len(stream) == self.info["byte_count"]
        return stream

    def copy(self, memory=WITHOUT_MEMORY, **changes):
        return Sandbox(self.executor, self.executor.ask(
            "restore", spec=spec_of(self.executor, **changes), memory=memory, capture=self.id))


def zstd(data, *options):
    return subprocess.run(["zstd", "-cq", *options], input=data, capture_output=True,
                          check=True).stdout


def record(kind, name="", data=b"", number=0, mode=0o755, owner=1000):
    name, data = os.fsencode(name), data if isinstance(data, bytes) else os.fsencode(data)
    head = HEAD.pack(kind, len(name), mode, len(data), owner, owner, number, 1, 1, 0, 0)
    return head + name + data


def file(name, content=b"x", **fields):
    return record(FILE, name, number=len(content), **fields) + record(CONTENT, data=content)


def directory(name, *entries, **fields):
    return record(DIRECTORY, name, **fields) + b"".join(entries) + record(UP)


def archive(*workspace, header=None, version=1, more=b""):
    return zstd(record(HEADER, "glovebox-snapshot", json.dumps(header or {}), version)
                + directory("workspace", *workspace) + directory("tmp") + more + record(LAST))


def with_header(stream, change):
    """The same snapshot, after `change` has edited its header."""
    plain = zstd(stream, "-d")
    _, name_size, _, data_size, *_ = HEAD.unpack_from(plain)
    start = HEAD.size + name_size
    header = json.loads(plain[start:start + data_size])
    change(header)
    return zstd(record(HEADER, "glovebox-snapshot", json.dumps(header), 1)
                + plain[start + data_size:])
