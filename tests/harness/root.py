"""A fresh Debian in a directory, for tests that install things. It has this machine's kernel, and
mounts, devices, processes and cgroups of its own. apt in it uses this machine's mirror."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from .waiting import wait_for

CGROUPS = Path("/sys/fs/cgroup")
ENVIRONMENT = ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin", "HOME=/root",
               "container=glovebox-test",
               *(f"{name}={value}" for name, value in os.environ.items()
                 if name.lower().endswith("_proxy"))]
# What is global to the kernel is read-only or absent, so that a systemd leaves it alone. With no
# /proc/cgroups, it takes the hierarchies as they are.
ENTER = """
mount --bind . . && cd "$PWD"
mount -t proc proc proc
mount --bind -o ro proc/sys proc/sys
mount -t sysfs -o ro sysfs sys
mount -t tmpfs -o mode=755 dev dev
mount -t tmpfs -o mode=755 run run
cp -a ../dev/. dev
mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
mount -t tmpfs shm dev/shm
mount --bind dev/null proc/cgroups
{cgroups}
pivot_root . mnt
umount --lazy /mnt
exec setpriv --bounding-set=-sys_time,-sys_module,-sys_boot,-sys_rawio,-syslog "$@"
"""
DEVICES = {"null": (1, 3), "zero": (1, 5), "full": (1, 7), "random": (1, 8), "urandom": (1, 9),
           "tty": (5, 0), "console": (1, 3), "loop-control": (10, 237)}
LINKS = {"fd": "/proc/self/fd", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2",
         "ptmx": "pts/ptmx"}


def output_of(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def host_release():
    return output_of("sh", "-c", ". /etc/os-release; printf %s $VERSION_CODENAME")


def bootstrap(tree, release, packages):
    mirror = output_of("apt-get", "indextargets", "--format", "$(REPO_URI)", "Origin: Debian",
                       "Created-By: Packages", f"Codename: {host_release()}").split()[0]
    settings = [line for line in output_of("apt-config", "dump", "--no-empty", "Acquire")
                .splitlines() if not line.startswith("Acquire::IndexTargets")]
    subprocess.run(["unshare", "--mount", "mmdebstrap", "--quiet", "--variant=minbase",
                    "--include=" + ",".join(["ca-certificates", *packages]),
                    "--dpkgopt=force-unsafe-io", *(f"--aptopt={line}" for line in settings),
                    release, tree, f"deb {mirror} {release} main"], check=True)
    shutil.copy("/etc/hosts", tree / "etc")


def make_devices(dev):
    for name in ("pts", "shm"):
        (dev / name).mkdir(parents=True)
    for name, target in LINKS.items():
        (dev / name).symlink_to(target)
    for name, numbers in DEVICES.items():
        os.mknod(dev / name, 0o20600, os.makedev(*numbers))
        (dev / name).chmod(0o600 if name == "loop-control" else 0o666)
    for number in range(1024):
        os.mknod(dev / f"loop{number}", 0o60600, os.makedev(7, number))


def hierarchies():
    """Each mounted hierarchy: its place, its type, its options, and where a new cgroup may go."""
    own = [line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines()]
    for line in Path("/proc/self/mounts").read_text().splitlines():
        _, place, kind, options, *_ = line.split()
        if kind in ("cgroup", "cgroup2") and Path(place).is_relative_to(CGROUPS):
            below = [path for names, path in own if names.split(",")[0] in options.split(",")]
            if "cpuset" not in options.split(","):  # a new one has no processors
                yield place, kind, options, Path(place + "".join(below))


def cgroup_mounts():
    mounts = [f"mkdir -p .{place}; mount -t {kind} -o {options} none .{place}"
              for place, kind, options, _ in hierarchies()]
    if (CGROUPS / "cgroup.controllers").exists():
        return "\n".join(mounts)
    return "\n".join([f"mount -t tmpfs -o mode=755 none .{CGROUPS}", *mounts,
                      f"cp -P $(find {CGROUPS} -maxdepth 1 -type l) .{CGROUPS} 2>/dev/null || :",
                      f"mount -o remount,ro .{CGROUPS}"])


def remove_cgroup(top):
    """False while a process is left. On version 1, a frozen one does not die."""
    for state in top.rglob("freezer.state"):
        state.write_text("THAWED")
    with contextlib.suppress(OSError):
        for directory, _, _ in os.walk(top, topdown=False):
            os.rmdir(directory)
    return not top.exists()


class Root:
    def __init__(self, directory):
        self.tree, self.name, self.init = directory / "tree", directory.name, None

    def path(self, inside):
        return self.tree / inside.lstrip("/")

    @contextlib.contextmanager
    def running(self, *init, network):
        """With `init` as its process 1."""
        cgroups = [parent / self.name for *_, parent in hierarchies()]
        join = "".join(f"mkdir {top}; echo $$ >{top}/cgroup.procs\n" for top in cgroups)
        holder = subprocess.Popen(
            ["sh", "-ec", f'{join}exec "$@"', "-", "unshare", "--mount", "--pid", "--uts", "--ipc",
             "--cgroup", *([] if network else ["--net"]), "--kill-child", "env", "-i", *ENVIRONMENT,
             "sh", "-ec", ENTER.format(cgroups=cgroup_mounts()), "-", *init],
            cwd=self.tree, stdin=subprocess.DEVNULL)

        def started():
            assert holder.poll() is None, "cannot enter the root"
            children = Path(f"/proc/{holder.pid}/task/{holder.pid}/children").read_text().split()
            with contextlib.suppress(OSError):
                return next((pid for pid in children if Path(f"/proc/{pid}/cmdline").read_text()
                             .startswith(init[0])), None)
        try:
            self.init = wait_for(started, init[0], 120)
            yield self
        finally:
            holder.kill()
            holder.wait()
            wait_for(lambda: all([remove_cgroup(top) for top in cgroups]), "its processes", 120)

    def online(self):
        return self.running("sleep", "infinity", network=True)

    @contextlib.contextmanager
    def booted(self):
        """Under systemd, with no network. Of the usual early services, only those that Glovebox's
        units rely on run."""
        wanted = ("systemd-journald.service", "systemd-tmpfiles-setup.service",
                  "systemd-sysusers.service")
        for target in ("sysinit", "getty", "multi-user", "timers"):
            for top in ("/etc", "/usr/lib"):
                for unit in self.path(f"{top}/systemd/system/{target}.target.wants").glob("*"):
                    if unit.name not in wanted and not unit.name.startswith("glovebox"):
                        unit.unlink()
        with self.running("/usr/lib/systemd/systemd", "systemd.getty_auto=no", network=False):
            wait_for(lambda: self.run("systemctl is-system-running || :").strip()
                     in ("running", "degraded"), "the boot", 120)
            yield self

    def run(self, script, status=0, seconds=3600):
        """Gives what it wrote, on both streams."""
        done = subprocess.run(
            ["sh", "-ec", f'{self.joining()}exec "$@"', "-", "nsenter", "--all",
             f"--target={self.init}", "env", "-i", *ENVIRONMENT, "bash", "-ec", script],
            stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True,
            timeout=seconds)
        assert done.returncode == status, f"{script}\n{done.stdout}"
        return done.stdout

    def joining(self):
        """A script that moves its shell to where process 1 is, in every hierarchy."""
        return "".join(f"echo $$ >{members}\n" for *_, parent in hierarchies()
                       for members in (parent / self.name / "cgroup.procs",
                                       parent / self.name / "init.scope/cgroup.procs")
                       if members.exists() and self.init in members.read_text().split())


@contextlib.contextmanager
def fresh_root(release, *packages):
    with tempfile.TemporaryDirectory(prefix="glovebox-test-", dir="/var/tmp") as directory:
        root = Root(Path(directory))
        make_devices(Path(directory, "dev"))
        bootstrap(root.tree, release, packages)
        yield root
