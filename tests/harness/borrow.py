"""Speaking in the place of one of a test server's own processes, through its descriptors."""

import contextlib
import ctypes
import os

PIDFD_GETFD = 438


@contextlib.contextmanager
def borrowed(pid, number):
    process = os.pidfd_open(pid)
    try:
        fd = ctypes.CDLL(None, use_errno=True).syscall(PIDFD_GETFD, process, number, 0)
    finally:
        os.close(process)
    if fd < 0:
        raise OSError(ctypes.get_errno(), f"cannot borrow descriptor {number} of {pid}")
    try:
        yield fd
    finally:
        os.close(fd)
