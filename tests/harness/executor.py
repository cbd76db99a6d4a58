"""The executor's internal protocol, spoken directly, and what a sandbox holds on the host."""

import contextlib
import json
import os
import socket
import struct
from pathlib import Path

from .server import descendants, program_of, started_by

REQUEST, REPLY, ERROR, ITEM, TURN, STDOUT, ACK = 1, 2, 3, 4, 7, 8, 16
LIMITS = {"cpu_millicores": 2000, "memory_bytes": 2 << 30, "pids_max": 512,
          "workspace_bytes": 4 << 30, "inodes_max": 100000, "wall_clock_seconds": 300}


class Refused(Exception):
    def __init__(self, code, message):
        super().__init__(f"{code}: {message}")
        self.code, self.message = code, message


class Connection:
    def __init__(self, path=None, connected=None):
        self.socket = connected or socket.socket(socket.AF_UNIX)
        self.socket.settimeout(120)
        if path:
            self.socket.connect(str(path))
        self.file = self.socket.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.file.close()
        self.socket.close()

    def send(self, message):
        body = json.dumps(message).encode()
        self.socket.sendall(struct.pack("<II", len(body), REQUEST << 24) + body)

    def frame(self):
        """The next one's kind and bytes."""
        size, tag = struct.unpack("<II", self.file.read(8))
        body = self.file.read(size)
        if tag >> 24 == ERROR:
            raise Refused(**json.loads(body))
        return tag >> 24, body

    def until(self, wanted):
        """Skips to the next frame of one kind, and returns its bytes."""
        while (frame := self.frame())[0] != wanted:
            pass
        return frame[1]

    def reply(self):
        return json.loads(self.until(REPLY))


class Executor:
    def __init__(self, server):
        self.server = server
        self.path = server.state_dir / "execd" / "execd.sock"

    def open(self, op, **fields):
        connection = Connection(self.path)
        connection.send({"protocol": 1, "op": op, **fields})
        return connection

    def ask(self, op, **fields):
        with self.open(op, **fields) as connection:
            return connection.reply()

    def provision(self, **changes):
        digest = self.server.events("image.verified")[-1]["digest"]
        spec = {"tenant_id": "tenant", "run_id": os.urandom(8).hex(), "lease_epoch": 1,
                "image_digest": digest, "egress_mode": 0, **LIMITS, **changes}
        return self.ask("provision", spec=spec)["handle"]

    def start(self, handle, *argv, **fields):
        connection = self.open("execute", handle=handle)
        connection.until(TURN)
        connection.send({"argv": argv, "path": "", "timeout_seconds": 0, "grant": 0,
                         "maximum_output_bytes": 1 << 20, "bridge_socket": "", "bridge_token": "",
                         **fields})
        return connection

    def sandboxes(self):
        return self.ask("status")["sandboxes"]

    def handle_of(self, run):
        (row,) = [row for row in self.sandboxes() if row["run_id"] == run.id]
        return row

    def footprint(self, handle):
        return Footprint(self.server, handle["environment_id"])


def read_or_empty(path):
    try:
        return Path(path).read_text()
    except OSError:
        return ""


def executor_cgroups(server):
    return [Path(line) for line in (server.state_dir / "execd/cgroups").read_text().split()]


@contextlib.contextmanager
def frozen(server):
    """Freezes the cgroup above all of a server's sandboxes, below which nothing can boot."""
    root = executor_cgroups(server)[0]
    freezer, on, off = ((root / "cgroup.freeze", "1", "0") if (root / "cgroup.freeze").exists()
                        else (root / "freezer.state", "FROZEN", "THAWED"))
    freezer.write_text(on)
    try:
        yield root
    finally:
        freezer.write_text(off)


class Footprint:
    """A live sandbox's processes, cgroups and loop device, found from the host."""

    def __init__(self, server, environment_id):
        self.id = environment_id
        self.cgroups = [root / environment_id for root in executor_cgroups(server)]
        named = {program_of(pid): pid for pid in started_by(server.process.pid)
                 if environment_id in read_or_empty(f"/proc/{pid}/cmdline")}
        self.keeper, self.anchor = named["glovebox-keeper"], named["glovebox-anchor"]
        self.kernel = named.get("qemu-system-x86_64") or named["runsc-sandbox"]
        self.pids = [self.keeper, self.anchor, *descendants(self.anchor)]
        self.volume = Path(f"/proc/{self.keeper}/root")
        (self.loop,) = self.loop_devices()
        assert all(cgroup.is_dir() for cgroup in self.cgroups)

    def loop_devices(self):
        return [f"/dev/{path.parts[3]}" for path in Path("/sys/block").glob("loop*")
                if self.id in read_or_empty(path / "loop/backing_file")]

    def cgroup_file(self, *names):
        """The first of these files that this host's version of cgroups has."""
        return next(path for name in names for cgroup in self.cgroups
                    if (path := cgroup / name).exists())

    def remains(self):
        """What is still there. A mount would hold the loop device."""
        living = [pid for pid in self.pids if read_or_empty(f"/proc/{pid}/cmdline")]
        return living + [cgroup for cgroup in self.cgroups if cgroup.exists()] + self.loop_devices()
