"""Runs the C test programs that need a server or a filesystem of their own."""

import subprocess
from pathlib import Path

from .build import BUILD


def run_program(name, *arguments, prefix=()):
    done = subprocess.run([*prefix, BUILD / "tests" / name, *map(str, arguments)], timeout=600,
                          stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace")
    assert done.returncode == 0 and "[  PASSED  ]" in done.stdout, done.stdout


def on_ext4(directory):
    """A mount point, and the prefix of a command that alone sees a fresh ext4 there."""
    image, mount = directory / "image", directory / "mount"
    mount.mkdir()
    subprocess.run(["mke2fs", "-q", "-t", "ext4", "-O", "^has_journal", "-b", "4096", "-N", "12000",
                    image, "64M"], check=True)
    return mount, ["unshare", "--mount", "sh", "-c",
                   'mount -o loop "$0" "$1" && shift && exec "$@"', image, mount]


def executor_of(server):
    """The arguments that point a C test at this server's executor and the base image."""
    digest = Path("/var/lib/glovebox/images/base").readlink().stem.replace("-", ":")
    return "executor", server.state_dir / "execd" / "execd.sock", digest
