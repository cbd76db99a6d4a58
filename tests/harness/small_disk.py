"""A server whose state_dir is a small filesystem, mounted where only that server sees it."""

import contextlib
import errno
import os
import subprocess
from pathlib import Path

from .host import altered
from .server import Server


class SmallDiskServer(Server):
    def __init__(self, size, settings, environment=None, prefix=()):
        super().__init__(settings, environment)
        self.size, self.mount_point, image = size, self.state_dir, self.directory / "disk"
        self.mount_point.mkdir()
        subprocess.run(["mke2fs", "-q", "-t", "ext4", "-b4096", "-i8192", "-m0", image,
                        f"{size >> 10}k"], check=True, stdout=subprocess.DEVNULL)
        # Direct, as a real disk is: a cache below it would count against each sandbox's memory.
        # The device is detached at once, which takes effect when the server's mounts go.
        self.prefix = [*prefix, *altered(f"""
            device=$(losetup --find --show --direct-io=on --sector-size 4096 {image})
            mount -o nobarrier $device {self.mount_point} || failed=1
            losetup --detach $device
            [ -z "$failed" ]""")]

    def start(self):
        super().start()
        self.state_dir = Path(f"/proc/{self.process.pid}/root{self.mount_point}")
        disk = os.statvfs(self.state_dir)
        assert disk.f_blocks * disk.f_frsize <= self.size
        return self

    def free_bytes(self):
        disk = os.statvfs(self.state_dir)
        return disk.f_bavail * disk.f_frsize

    @contextlib.contextmanager
    def filled(self, leaving=0):
        """Takes the free space, as another program might. Yields a function that does so again."""
        with open(self.state_dir / "filler", "wb") as filler:
            os.unlink(filler.name)

            def take():
                end, wanted = os.fstat(filler.fileno()).st_size, self.free_bytes() - leaving
                try:
                    os.posix_fallocate(filler.fileno(), end, max(wanted, 1))
                except OSError as error:
                    assert error.errno == errno.ENOSPC
            take()
            yield take
