"""A Docker Engine of the tests' own: Debian's, with a private socket and data, and no network."""

import contextlib
import json
import subprocess
import tempfile
from pathlib import Path

from .debian import daemon, unpacked
from .host import altered


class Engine:
    def __init__(self, directory):
        self.socket, self.client = directory / "socket", unpacked("bin/docker")
        self.options = {"prefix": altered(f"mount --bind {self.client.parent} /usr/local/sbin")}

    def settings(self, **sandbox):
        """For a server, which also takes `options` so that it finds Debian's client."""
        return {"sandbox": {"mechanism": "docker", "docker": {"daemon_socket": str(self.socket)},
                            **sandbox}}

    def __call__(self, *arguments):
        return subprocess.run([self.client, f"--host=unix://{self.socket}", *arguments], env={},
                              capture_output=True, text=True, timeout=120)

    def containers(self):
        listed = self("ps", "--all", "--format={{.Names}}")
        assert listed.returncode == 0, listed.stderr
        return listed.stdout.split()


@contextlib.contextmanager
def private_engine(settings={}):
    """`settings` add to the daemon's, or replace them."""
    with tempfile.TemporaryDirectory(prefix="glovebox-test-") as name:
        directory = Path(name)
        engine, dockerd = Engine(directory), unpacked("sbin/dockerd")
        (directory / "daemon.json").write_text(json.dumps({
            "hosts": [f"unix://{engine.socket}"], "data-root": f"{name}/data", "group": "root",
            "exec-root": f"{name}/run", "pidfile": f"{name}/pid", "storage-driver": "vfs",
            "exec-opts": ["native.cgroupdriver=cgroupfs"], "cgroup-parent": "/",
            "bridge": "none", "iptables": False, "ip-forward": False, "ip-masq": False,
            **settings}))
        # With /run covered, it cannot find a containerd of this machine's, and starts its own.
        apart = altered(f"""mount -t tmpfs none /run
            mkdir {name}/etc {name}/work
            mount -t overlay -o lowerdir=/etc,upperdir={name}/etc,workdir={name}/work none /etc
            mount -t tmpfs none /opt""")
        path = f"{dockerd.parent}:{engine.client.parent}:/usr/sbin:/usr/bin:/sbin:/bin"
        with daemon(["unshare", "--net", *apart, dockerd, f"--config-file={name}/daemon.json"],
                    directory / "log", lambda: engine("version").returncode == 0,
                    env={"PATH": path}):
            yield engine
