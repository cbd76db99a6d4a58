"""Speaking in the place of one of a test server's own processes, through its descriptors."""

import contextlib
import ctypes
import os

PIDFD_GETFD = 438


@contextlib.contextmanager
def borrowed(pid, number):
    process = os.pidfd_open(pid)
    try:
        fd = ctypes.CDLL(None).syscall(PIDFD_GETFD, process, number, 0)
    finally:
        os.close(process)
    assert fd >= 0
    try:
        yield fd
    finally:
        os.close(fd)
