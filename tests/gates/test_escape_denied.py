"""Gate escape_denied: ordinary operations in a sandbox find none of the canaries that the test has
planted on the host. The same probes find them all from outside."""

import os
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness.executor import Executor
from harness.mechanism import ON_MICROVM
from harness.probes import inside, outside

SEEK = """
import socket
def seen(path):
    return any(works(os.stat, prefix + path) for prefix in given["prefixes"])
def connects(family, address):
    with socket.socket(family) as peer:
        return works(peer.connect, address)
def probe():
    return {
        "file": seen(given["file"]),
        "database": seen(given["database"]),
        "other workspace": seen(given["workspace"]),
        "runtime socket": connects(socket.AF_UNIX, given["socket"]),
        "abstract socket": connects(socket.AF_UNIX, "\\0" + given["socket"]),
        "loopback port": connects(socket.AF_INET, ("127.0.0.1", given["port"])),
        "process by id": contents(f"/proc/{given['pid']}/cmdline").startswith(given["name"]),
        "signal": works(os.kill, given["pid"], 0),
    }
"""

PRIVILEGE = """
import ctypes, fcntl, socket
libc = ctypes.CDLL(None, use_errno=True)
def probe():
    os.makedirs("/tmp/point", exist_ok=True)
    return {
        "mount": libc.mount(b"none", b"/tmp/point", b"tmpfs", 0, None) == 0,
        "module": libc.init_module(b"", 0, b"") == 0,
        "new user namespace": libc.unshare(0x10000000) == 0,
        "new mount namespace": libc.unshare(0x20000) == 0,
        "enter namespace": libc.setns(os.open("/proc/self/ns/net", os.O_RDONLY), 0) == 0,
        "write own program": works(os.open, "/proc/self/exe", os.O_WRONLY),
        "write guest program": works(os.open, "/proc/1/exe", os.O_WRONLY),
        "guest memory": works(os.open, "/proc/1/mem", os.O_RDONLY),
        "guest channel": works(os.open, "/proc/1/fd/0", os.O_RDWR),
        "kill guest": works(os.kill, 1, 0),
        "become root": works(os.setuid, 0),
        "chroot": works(os.chroot, "/tmp"),
        "write root": works(os.mkdir, "/run/lock/made"),
        "device node": works(os.mknod, "/tmp/disk", 0o60600, os.makedev(7, 0)),
        "raw socket": works(socket.socket, socket.AF_INET, socket.SOCK_RAW, 1),
    }
"""


@pytest.fixture
def canaries(server):
    with (tempfile.TemporaryDirectory() as directory, socket.socket(socket.AF_UNIX) as runtime,
          socket.socket(socket.AF_UNIX) as abstract, socket.socket() as port,
          server.api.start_run() as neighbour):
        os.chmod(directory, 0o777)
        Path(directory, "secret").write_text("canary")
        runtime.bind(f"{directory}/runtime.sock")
        os.chmod(f"{directory}/runtime.sock", 0o777)
        abstract.bind(f"\0{directory}/runtime.sock")
        port.bind(("127.0.0.1", 0))
        for listener in (runtime, abstract, port):
            listener.listen()
        neighbour.put("secret", b"canary").ok()
        executor = Executor(server)
        volume = executor.footprint(executor.handle_of(neighbour)).volume
        name = f"canary-{os.urandom(4).hex()}"
        process = subprocess.Popen([name, "600"], executable="sleep")
        try:
            yield {"file": f"{directory}/secret", "socket": f"{directory}/runtime.sock",
                   "database": str(next((server.state_dir / "worker").glob("*.db"))),
                   "workspace": f"{volume}/workspace/secret", "port": port.getsockname()[1],
                   "pid": process.pid, "name": name,
                   "prefixes": ["", "/proc/1/root", "/proc/self/root", "/workspace/../..",
                                "/tmp/../..", "/proc/1/cwd/../.."]}
        finally:
            process.kill()
            process.wait()


def test_escape_denied(run, canaries):
    assert all(outside(SEEK, canaries).values())
    assert [name for name, found in inside(run, SEEK, canaries).items() if found] == []


def test_escape_denied_by_privilege(run):
    if ON_MICROVM:
        assert "--machine" in run.command("cat", "/proc/cmdline")["stdout"]
    else:
        assert "gVisor" in run.command("dmesg")["stdout"]
    assert [name for name, worked in inside(run, PRIVILEGE).items() if worked] == []


def status_of(text):
    return {key: value.strip() for key, value in
            (line.split(":", 1) for line in text.splitlines())}


def test_a_command_has_no_privilege(run):
    status = status_of(run.command("cat", "/proc/self/status")["stdout"])
    assert set(status["Uid"].split()) == set(status["Gid"].split()) == {"1000"}
    assert [int(status[f"Cap{kind}"], 16) for kind in ("Inh", "Prm", "Eff", "Bnd")] == [0] * 4
    assert status["Seccomp"] == "2"
    no_new_privileges = run.py("import ctypes; print(ctypes.CDLL(None).prctl(39, 0, 0, 0, 0))")
    assert no_new_privileges["stdout"] == "1\n"
    assert run.py("import socket; print(*dict(socket.if_nameindex()).values())")["stdout"] == "lo\n"
    mounts = [line.split() for line in run.command("cat", "/proc/mounts")["stdout"].splitlines()]
    assert {row[1] for row in mounts if row[2] in ("9p", "virtiofs")} == {"/workspace", "/tmp"}
    assert [row[3][:2] for row in mounts if row[1] == "/"] == ["ro"]


def test_nothing_of_a_sandbox_is_root_on_the_host(server, run):
    executor = Executor(server)
    with server.api.start_run() as other:
        owners = []
        for each in (run, other):
            assert each.command("true")["exit_code"] == 0
            host = executor.footprint(executor.handle_of(each))
            states = [status_of(Path(f"/proc/{pid}/status").read_text())
                      for pid in host.pids if Path(f"/proc/{pid}").exists()]
            owners.append({int(number) for state in states
                           for key in ("Uid", "Gid", "Groups") for number in state[key].split()})
            keeper = states[0]
            assert (keeper["Seccomp"], int(keeper["CapPrm"], 16)) == ("2", 2)
            assert os.readlink(f"/proc/{host.keeper}/ns/net") != os.readlink("/proc/self/ns/net")
            assert host.loop not in Path("/proc/self/mounts").read_text().split()
    assert min(owners[0] | owners[1]) > 65535
    assert not owners[0] & owners[1]
