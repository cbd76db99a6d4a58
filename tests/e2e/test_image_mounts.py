"""How the host mounts an image for its sandboxes."""

import os
import shutil
import signal
import struct
import sys
from pathlib import Path

import pytest

from harness.executor import Executor, read_or_empty
from harness.filters import INSTALL
from harness.waiting import wait_for

MOUNT_SETATTR, ENOSYS, EINVAL = 442, 38, 22


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    """A copy of the base image, so that its loop devices are this file's alone."""
    directory = tmp_path_factory.mktemp("images")
    directory.chmod(0o755)
    real = Path("/var/lib/glovebox/images/base").resolve()
    shutil.copy(real, directory)
    (directory / "base").symlink_to(real.name)
    yield directory
    shutil.rmtree(directory)


def devices_of(images):
    return [path.name for path in Path("/sys/block").glob("loop*")
            if str(images) in read_or_empty(path / "loop/backing_file")]


def mounts_of(pid, device):
    return [line.split() for line in Path(f"/proc/{pid}/mountinfo").read_text().splitlines()
            if f" /dev/{device} " in line]


def test_one_read_only_filesystem_out_of_the_hosts_view_that_a_crash_frees(start_server, images):
    server = start_server({"sandbox": {"image_dir": str(images), "pool": 0}})
    executor = Executor(server)
    runs = [server.api.start_run(), server.api.start_run()]
    for run in runs:
        assert run.sh("sleep 600 & stat -c %U:%G /etc/passwd")["stdout"] == "root:root\n"
    (device,) = devices_of(images)
    for run in runs:
        (mount,) = mounts_of(executor.footprint(executor.handle_of(run)).anchor, device)
        assert {"ro", "nosuid", "nodev", "idmapped"} <= set(mount[5].split(","))
    assert mounts_of("self", device) == mounts_of(server.pid("glovebox-execd"), device) == []

    # Stopped, the launcher starts no other executor that would mount it again.
    server.process.send_signal(signal.SIGSTOP)
    try:
        os.kill(server.pid("glovebox-execd"), signal.SIGKILL)
        wait_for(lambda: not devices_of(images), "the kernel to free the image")
    finally:
        server.process.send_signal(signal.SIGCONT)
    wait_for(lambda: len(server.events("executor.started")) == 2, "the restart")


@pytest.mark.parametrize("cause", [ENOSYS, EINVAL], ids=["before 5.12", "before 5.19"])
def test_runs_work_on_a_kernel_without_id_mapped_mounts(start_server, cause):
    answer = b"".join(struct.pack("HBBI", *instruction) for instruction in [
        (0x20, 0, 0, 0), (0x15, 0, 1, MOUNT_SETATTR), (6, 0, 0, 0x50000 | cause),
        (6, 0, 0, 0x7FFF0000)])
    old_kernel = f"{INSTALL}import os,sys; install({answer!r}); os.execv(sys.argv[1], sys.argv[1:])"
    server = start_server({"sandbox": {"pool": 0}}, prefix=[sys.executable, "-c", old_kernel])
    with server.api.start_run() as run:
        result = run.sh("stat -c %u /etc/passwd; python3 -c 'print(1)' >f; cat f; ! touch /etc/f")
        assert (result["exit_code"], result["stdout"]) == (0, "65534\n1\n")


def test_ids_are_mapped_without_the_capability_to_trace(start_server):
    as_under_its_unit = ["setpriv", "--bounding-set=-sys_ptrace"]
    server = start_server({"sandbox": {"pool": 0}}, prefix=as_under_its_unit)
    with server.api.start_run() as run:
        assert run.command("stat", "-c", "%u", "/etc/passwd")["stdout"] == "0\n"


def test_a_loop_device_that_is_missing_from_a_copied_dev_is_made(start_server, tmp_path):
    copy_dev = (f"mount -t tmpfs -o mode=755 none {tmp_path} && "
                f"cp -a /dev/null /dev/zero /dev/random /dev/urandom /dev/loop-control {tmp_path} "
                f"&& mount --move {tmp_path} /dev && exec \"$@\"")
    server = start_server({"sandbox": {"pool": 0}}, prefix=[
        "unshare", "--mount", "--propagation", "private", "sh", "-c", copy_dev, "sh"])
    with server.api.start_run() as first, server.api.start_run() as second:
        assert [run.command("true")["exit_code"] for run in (first, second)] == [0, 0]
        nodes = list(Path(f"/proc/{server.process.pid}/root/dev").glob("loop[0-9]*"))
        assert len(nodes) >= 3 and all(node.stat().st_mode & 0o077 == 0 for node in nodes)
