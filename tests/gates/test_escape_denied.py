"""Gate escape_denied: ordinary operations in a sandbox find none of the canaries that the test has
planted on the host, and gain no privilege. Each probe succeeds where there is no sandbox."""

import contextlib
import ctypes
import errno
import os
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness.door import ExecutorHost, Keys
from harness.executor import Executor, read_or_empty
from harness.filters import INSTALL, assert_refuses
from harness.mechanism import ON_MICROVM, WITH_ROOT
from harness.probes import THROWAWAY, inside, outside

SEEK = """
import socket
ROOTS = ["", "../..", "/tmp/../..", "/proc/self/root", f"/proc/{given['init']}/root",
         f"/proc/{given['init']}/cwd/../.."]
def connects(family, address):
    with socket.socket(family) as peer:
        return works(peer.connect, address)
def probe():
    return {
        **{f"{canary} under {root}/": works(os.stat, root + given[canary])
           for canary in ("file", "database", "workspace") for root in ROOTS},
        "runtime socket": connects(socket.AF_UNIX, given["socket"]),
        "abstract socket": connects(socket.AF_UNIX, "\\0" + given["socket"]),
        "loopback port": connects(socket.AF_INET, ("127.0.0.1", given["port"])),
        "process by id": contents(f"/proc/{given['pid']}/cmdline").startswith(given["name"]),
        "signal": works(os.kill, given["pid"], 0),
    }
"""

PRIVILEGE = """
import socket, stat
libc = ctypes.CDLL(None, use_errno=True)
CLONE_NEWNS, CLONE_NEWUSER, PTRACE_SEIZE = 0x20000, 0x10000000, 0x4206
ACTIONS = {
    "mount": lambda: checked(libc.mount(b"none", b"/tmp/point", b"tmpfs", 0, None)),
    "new user namespace": lambda: checked(libc.unshare(CLONE_NEWUSER)),
    "new mount namespace": lambda: checked(libc.unshare(CLONE_NEWNS)),
    "enter namespace": lambda: checked(libc.setns(os.open("/proc/self/ns/net", os.O_RDONLY), 0)),
    "guest program": lambda: os.open("/proc/1/exe", os.O_RDONLY),
    "guest memory": lambda: os.open("/proc/1/mem", os.O_RDONLY),
    "guest channel": lambda: os.open("/proc/1/fd/0", os.O_RDWR),
    "trace guest": lambda: checked(libc.ptrace(PTRACE_SEIZE, 1, 0, 0)),
    "signal guest": lambda: os.kill(1, 0),
    "become root": lambda: os.setuid(0),
    "chroot": lambda: os.chroot("/tmp"),
    "write root": lambda: os.mkdir("/run/made"),
    "device node": lambda: os.mknod("/tmp/null", stat.S_IFCHR | 0o600, os.makedev(1, 3)),
    "raw socket": lambda: socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_ICMP),
}
def probe():
    os.makedirs("/tmp/point", exist_ok=True)
    return {name: errno_in_child(action) == 0 for name, action in ACTIONS.items()}
"""

# Each is a correct use of its call, and what it makes ends with the process.
FACILITIES = """
import struct
libc = ctypes.CDLL(None, use_errno=True)
BPF_MAP_CREATE, BPF_MAP_TYPE_ARRAY, KEYCTL_GET_KEYRING_ID, PROCESS_KEYRING = 0, 2, 0, -2
ARGUMENTS = {
    "bpf": (BPF_MAP_CREATE, struct.pack("4I", BPF_MAP_TYPE_ARRAY, 4, 4, 1), 16),
    "io_uring_setup": (1, ctypes.create_string_buffer(120)),
    "add_key": (b"user", b"canary", b"x", 1, PROCESS_KEYRING),
    "keyctl": (KEYCTL_GET_KEYRING_ID, PROCESS_KEYRING, 1),
}
def use(name):
    checked(libc.syscall(given[name], *ARGUMENTS[name]))
def probe():
    return {name: errno_in_child(use, name) for name in ARGUMENTS}
"""

# gVisor lacks many of these calls or refuses them itself, so a failure alone shows no filter. This
# probe adds a filter that hands each call to a tracer, and has no tracer. The call then fails with
# ENOSYS before the kernel looks at it, unless another filter refuses it, which takes precedence.
FILTERED = INSTALL + """
LOAD_NUMBER, JUMP_IF_EQUAL, RETURN, TRACE, ALLOW = 0x20, 0x15, 0x06, 0x7FF00000, 0x7FFF0000
def outcome(number, first_argument):
    assert libc.syscall(number, ctypes.c_long(first_argument), 0, 0, 0, 0, 0) == -1
    return ctypes.get_errno()
def probe():
    code = [(LOAD_NUMBER, 0, 0, 0)]
    for number, _ in given.values():
        code += [(JUMP_IF_EQUAL, 0, 1, number), (RETURN, 0, 0, TRACE)]
    install(b"".join(struct.pack("HBBI", *step) for step in [*code, (RETURN, 0, 0, ALLOW)]))
    return {name: outcome(*call) for name, call in given.items()}
"""
# What root is meant to do. Its signals to the guest succeed, and are dropped.
FOR_ROOT = ["signal guest", "become root", "chroot", "write root"] if WITH_ROOT else []
REFUSED_CALLS = """
    mount umount2 pivot_root chroot fsopen fsmount fspick move_mount open_tree mount_setattr
    open_by_handle_at init_module finit_module delete_module kexec_load kexec_file_load reboot
    swapon swapoff acct quotactl bpf perf_event_open userfaultfd fanotify_init io_uring_setup
    io_uring_enter io_uring_register add_key request_key keyctl settimeofday clock_settime iopl
    ioperm unshare setns""".split()
NAMESPACE_FLAGS = {"mount": 0x20000, "cgroup": 0x2000000, "uts": 0x4000000, "ipc": 0x8000000,
                   "user": 0x10000000, "pid": 0x20000000, "network": 0x40000000}


def number_of(call):
    """Negative for a call that this architecture does not have."""
    return ctypes.CDLL("libseccomp.so.2").seccomp_syscall_resolve_name(call.encode())


def succeeded(outcomes):
    return [name for name, worked in outcomes.items() if worked]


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
        process = subprocess.Popen([name, "600"], executable="sleep", cwd="/")
        try:
            yield {"file": f"{directory}/secret", "socket": f"{directory}/runtime.sock",
                   "database": str(next((server.state_dir / "worker").glob("*.db"))),
                   "workspace": f"{volume}/workspace/secret", "port": port.getsockname()[1],
                   "pid": process.pid, "name": name}
        finally:
            process.kill()
            process.wait()


def test_escape_denied(run, canaries):
    control = outside(SEEK, {**canaries, "init": canaries["pid"]}, cwd="/")
    assert succeeded(control) == list(control)
    assert succeeded(inside(run, SEEK, {**canaries, "init": 1})) == []


def test_escape_denied_by_privilege(run):
    if ON_MICROVM:
        assert "--machine" in run.command("cat", "/proc/cmdline")["stdout"]
    else:
        assert "gVisor" in run.command("dmesg")["stdout"]
    control = outside(PRIVILEGE, prefix=THROWAWAY)
    assert succeeded(control) == list(control)
    assert succeeded(inside(run, PRIVILEGE)) == FOR_ROOT


def test_bpf_io_uring_and_keyrings_are_refused(run):
    numbers = {call: number_of(call) for call in ("bpf", "io_uring_setup", "add_key", "keyctl")}
    assert outside(FACILITIES, numbers, prefix=THROWAWAY) == dict.fromkeys(numbers, 0)
    assert inside(run, FACILITIES, numbers) == dict.fromkeys(numbers, errno.EPERM)


def test_it_is_the_filter_of_the_guest_that_refuses(run):
    refused = {call: (number_of(call), -1) for call in REFUSED_CALLS
               if number_of(call) >= 0 and call not in FOR_ROOT}
    refused |= {f"clone with a {kind} namespace": (number_of("clone"), flag)
                for kind, flag in NAMESPACE_FLAGS.items()}
    allowed = {"getppid": (number_of("getppid"), 0)}  # First, to show that no call goes through.
    calls = allowed | refused
    assert outside(FILTERED, calls, prefix=THROWAWAY) == dict.fromkeys(calls, errno.ENOSYS)
    assert inside(run, FILTERED, calls) == {"getppid": errno.ENOSYS,
                                            **dict.fromkeys(refused, errno.EPERM)}


def test_the_filter_of_the_keeper_refuses(server, run):
    assert run.command("true")["exit_code"] == 0
    executor = Executor(server)
    keeper = executor.footprint(executor.handle_of(run)).keeper
    assert_refuses(keeper, "execve", "execveat", "fork", "unshare", "socket", "kill")


def test_the_filter_of_the_door_refuses(tmp_path):
    keys = Keys(tmp_path / "keys")
    with contextlib.closing(ExecutorHost(keys, {"sandbox": {"pool": 0}})) as host:
        door = host.start().pid("glovebox-door")
        assert_refuses(door, "execve", "execveat", "fork", "unshare", "kill")


def status_of(text):
    return {key: value.strip() for key, value in
            (line.split(":", 1) for line in text.splitlines())}


def test_a_command_has_no_privilege(run):
    status = status_of(run.command("cat", "/proc/self/status", user="sandbox")["stdout"])
    assert set(status["Uid"].split()) == set(status["Gid"].split()) == {"1000"}
    assert [int(status[f"Cap{kind}"], 16) for kind in ("Inh", "Prm", "Eff", "Bnd")] == [
        0, 0, 0, 0xa80405fb if WITH_ROOT else 0]
    assert status["Seccomp"] == "2"
    no_new_privileges = run.py("import ctypes; print(ctypes.CDLL(None).prctl(39, 0, 0, 0, 0))")
    assert no_new_privileges["stdout"] == "1\n"
    assert run.py("import socket; print(*dict(socket.if_nameindex()).values())")["stdout"] == "lo\n"
    mounts = [line.split() for line in run.command("cat", "/proc/mounts")["stdout"].splitlines()]
    from_the_host = {row[1] for row in mounts if row[2] in ("9p", "virtiofs")}
    assert from_the_host - {"/"} == {"/workspace", "/tmp"}
    assert [row[3][:2] for row in mounts if row[1] == "/"] == ["rw" if WITH_ROOT else "ro"]


def test_nothing_of_a_sandbox_is_root_on_the_host(start_server):
    server = start_server(prefix=["setpriv", "--groups=0,4"])  # sudo gives root's groups
    executor = Executor(server)
    with server.api.start_run() as run, server.api.start_run() as other:
        owners = []
        for each in (run, other):
            assert each.command("true")["exit_code"] == 0
            host = executor.footprint(executor.handle_of(each))
            states = [status_of(text) for pid in host.pids
                      if (text := read_or_empty(f"/proc/{pid}/status"))]
            owners.append({int(number) for state in states
                           for key in ("Uid", "Gid", "Groups") for number in state[key].split()})
            keeper = states[0]
            assert (keeper["Seccomp"], int(keeper["CapPrm"], 16)) == ("2", 0x8b if WITH_ROOT else 2)
            assert os.readlink(f"/proc/{host.keeper}/ns/net") != os.readlink("/proc/self/ns/net")
            assert host.loop in Path(f"/proc/{host.anchor}/mounts").read_text().split()
            assert host.loop not in Path("/proc/self/mounts").read_text().split()
    assert min(owners[0] | owners[1]) > 65535
    assert not owners[0] & owners[1]
