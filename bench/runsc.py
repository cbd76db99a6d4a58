"""Bare runsc. It boots Glovebox's image file, with no volume, limits or syscall filter."""

import contextlib
import json
import subprocess
from collections.abc import Iterator
from pathlib import Path

from .programs import Shell, output_of
from .stage import Stage, expect

# As Glovebox runs it.
OPTIONS = ["--platform=systrap", "--network=none"]


class Container:
    """`sockets` is a directory of the host's unix sockets, which the guest finds in /tmp."""

    def __init__(self, stage: Stage, *argv: str, sockets: Path | None = None) -> None:
        directory = stage.directory()
        self.name = directory.name
        self.runsc = ["runsc", f"--root={directory}/state", *OPTIONS, "--overlay2=none",
                      "--ignore-cgroups", *(["--host-uds=open"] if sockets else [])]
        self.run = [*self.runsc, "run", f"--bundle={directory}", self.name]
        (directory / "root").mkdir()
        (directory / "config.json").write_text(json.dumps({
            "ociVersion": "1.0.2",
            "root": {"path": "root", "readonly": True},
            "process": {"args": argv, "cwd": "/", "env": ["PATH=/usr/bin:/bin"],
                        "user": {"uid": 1000, "gid": 1000}},
            "mounts": [{"destination": "/tmp", "type": "bind", "source": str(sockets),
                        "options": ["bind"]}] if sockets else [],
            "annotations": {"dev.gvisor.spec.rootfs.source": str(stage.image.resolve(strict=True)),
                            "dev.gvisor.spec.rootfs.type": "erofs"},
        }))

    @contextlib.contextmanager
    def started(self) -> Iterator[None]:
        """Enters once the command has printed `up`. Leaving closes its stdin and waits."""
        with subprocess.Popen(self.run, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            expect(process.stdout and process.stdout.readline(), b"up\n", "runsc's first line")
            yield
        expect(process.returncode, 0, "runsc's exit status")


def live_container(stage: Stage, sockets: Path | None = None) -> Shell:
    container = Container(stage, "sh", "-c", "echo up; exec cat", sockets=sockets)
    stage.enter(container.started())
    return lambda *command: output_of(*container.runsc, "exec", container.name, *command)
