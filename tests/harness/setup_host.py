"""A host of a test's own for `glovebox setup`: a mount namespace that takes every change."""

import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from .build import GLOVEBOX
from .host import altered
from .server import SANITIZER_REPORT, program_of
from .waiting import wait_for

IMAGES = "/var/lib/glovebox/images"
CONFIG = "/etc/glovebox/glovebox.yaml"
PID_FILE = "/run/glovebox/serve.pid"
UNIT = "/etc/systemd/system/glovebox.service"
MOUNTS = f"""
cd "$scratch"
mkdir layers state state/images
mount -t tmpfs none layers
for target in /etc /usr/local /usr/lib/systemd/system; do
    mkdir -p layers$target/upper layers$target/work
    mount -t overlay none $target -o \
        lowerdir=$target,upperdir=$PWD/layers$target/upper,workdir=$PWD/layers$target/work
done
if [ -L /etc/resolv.conf ]; then cp --remove-destination "$(realpath /etc/resolv.conf)" \
    /etc/resolv.conf; fi
mount --bind -o ro {IMAGES} state/images
mount --rbind state /var/lib/glovebox
mount -t tmpfs -o mode=755 none /run
mount -t tmpfs none /var/log
rm -rf /etc/glovebox /usr/local/lib/glovebox /usr/local/bin/glovebox {UNIT}
rm -f /usr/lib/systemd/system/glovebox* /usr/local/lib/systemd/system/glovebox*
"""


def as_user(uid):
    return ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]


class Host:
    def __init__(self, scratch):
        self.scratch, self.program = scratch, GLOVEBOX
        self.holder = subprocess.Popen([*altered(MOUNTS), "sh", "-c", "echo; cat"],
                                       env={**os.environ, "scratch": scratch},
                                       stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self.holder.stdout.readline(), "cannot make the namespace"
        self.enter = ["nsenter", f"--mount=/proc/{self.holder.pid}/ns/mnt", "env",
                      "--unset=GLOVEBOX_URL", "--unset=SUDO_USER"]

    def path(self, inside):
        return Path(f"/proc/{self.holder.pid}/root{inside}")

    def run(self, *command):
        done = subprocess.run([*self.enter, *command], capture_output=True, text=True,
                              stdin=subprocess.DEVNULL, timeout=600)
        assert not SANITIZER_REPORT.search(done.stderr), done.stderr
        return done

    def setup(self, *arguments, status=0):
        done = self.run(self.program, "setup", "--user", "nobody", *arguments)
        assert done.returncode == status, done.stderr
        return done

    def pid(self):
        return int(self.path(PID_FILE).read_text())

    def stop(self):
        if self.path(PID_FILE).exists():
            pid = self.pid()
            self.run("sh", "-c", f"kill $(cat {PID_FILE}); rm {PID_FILE}")
            wait_for(lambda: not program_of(pid), "the server to stop", 60)
            assert not SANITIZER_REPORT.search(self.path("/var/log/glovebox.log").read_text())


@pytest.fixture
def host():
    with tempfile.TemporaryDirectory(prefix="glovebox-test-") as scratch:
        os.chmod(scratch, 0o755)
        made = Host(Path(scratch))
        with made.holder:
            yield made
            made.stop()
