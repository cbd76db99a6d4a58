"""Trying what a daemon's system call filter refuses.

A daemon cannot be asked to make a call. So the filter is read out of the running process and
installed in a child of the test, which makes the call. The control is a child with no filter.
"""

import ctypes
import errno
import itertools
import os

from .probes import outside

PTRACE_DETACH, PTRACE_SEIZE, PTRACE_INTERRUPT = 17, 0x4206, 0x4207
PTRACE_SECCOMP_GET_FILTER = 0x420C
WAIT_FOR_ANY_KIND = 0x40000000
INSTRUCTION_BYTES, INSTRUCTIONS_MAX = 8, 4096

# For a probe: install(code) adds a filter to the calling process.
INSTALL = """
import ctypes, struct
libc = ctypes.CDLL(None, use_errno=True)
PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS, SECCOMP_MODE_FILTER = 22, 38, 2
def install(code):
    held = ctypes.create_string_buffer(code)
    program = struct.pack("HP", len(code) // 8, ctypes.addressof(held))
    assert libc.prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0
    assert libc.prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, program, 0, 0) == 0
"""

ATTEMPT = INSTALL + """
import socket
CLONE_NEWUTS = 0x4000000
TRUE = os.open("/bin/true", os.O_RDONLY)
CALLS = {
    "execve": lambda: os.execve("/bin/true", ["true"], {}),
    "execveat": lambda: os.execve(TRUE, ["true"], {}),
    "fork": os.fork,
    "unshare": lambda: checked(libc.unshare(CLONE_NEWUTS)),
    "socket": socket.socket,
    "kill": lambda: os.kill(os.getpid(), 0),
}
def attempt(name):
    for code in given["filters"]:
        install(bytes.fromhex(code))
    CALLS[name]()
def probe():
    return {name: errno_in_child(attempt, name) for name in given["calls"]}
"""


def filters_of(pid):
    """The code of each filter, in hexadecimal. The process is stopped for a moment."""
    ptrace = ctypes.CDLL(None, use_errno=True).ptrace
    ptrace.argtypes = [ctypes.c_int, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p]
    assert ptrace(PTRACE_SEIZE, pid, 0, 0) == 0, os.strerror(ctypes.get_errno())
    assert ptrace(PTRACE_INTERRUPT, pid, 0, 0) == 0
    status = os.waitpid(pid, WAIT_FOR_ANY_KIND)[1]
    held_signal = 0 if status >> 16 else os.WSTOPSIG(status)
    found, code = [], ctypes.create_string_buffer(INSTRUCTION_BYTES * INSTRUCTIONS_MAX)
    try:
        for index in itertools.count():
            if (count := ptrace(PTRACE_SECCOMP_GET_FILTER, pid, index, code)) < 0:
                cause = ctypes.get_errno()
                assert cause in (errno.ENOENT, errno.EINVAL), os.strerror(cause)
                return found
            found.append(code[:count * INSTRUCTION_BYTES].hex())
    finally:
        ptrace(PTRACE_DETACH, pid, 0, held_signal)


def assert_refuses(pid, *calls):
    assert outside(ATTEMPT, {"calls": calls, "filters": []}) == dict.fromkeys(calls, 0)
    outcomes = outside(ATTEMPT, {"calls": calls, "filters": filters_of(pid)})
    assert outcomes == dict.fromkeys(calls, errno.EPERM), outcomes
