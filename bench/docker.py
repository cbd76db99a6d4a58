"""Docker with gVisor: the tests' private daemon, given Glovebox's image, runtime and limits."""

import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tests.harness.docker import private_engine

from . import runsc
from .programs import Shell, output_of
from .stage import Failure, Stage

IMAGE = "bench"
WITH_SOCKETS = "runsc-with-sockets"  # a runtime whose containers can listen in a volume
# The host counts gVisor's own tasks, so the limit on them is the one that Glovebox sets there.
RUN = ["run", "--runtime=runsc", "--network=none", f"--cpus={min(2, os.cpu_count() or 1)}",
       "--memory=2g", "--memory-swap=2g", "--pids-limit=2816", "--user=1000:1000",
       "--cap-drop=ALL", "--security-opt=no-new-privileges", "--workdir=/workspace",
       "--env=HOME=/workspace", "--env=LANG=C.UTF-8"]


@dataclass(frozen=True)
class Command:
    """A Shell that puts `argv` before its arguments."""

    argv: tuple[str | Path, ...]

    def __call__(self, *arguments: str) -> str:
        return output_of(*self.argv, *arguments)


def import_image(docker: Shell, image: Path, name: str) -> None:
    with tempfile.TemporaryDirectory(prefix="glovebox-bench-") as scratch:
        output_of("fsck.erofs", f"--extract={scratch}/root", "--preserve", image.resolve())
        os.chown(f"{scratch}/root/workspace", 1000, 1000)
        output_of("tar", "--numeric-owner", "-C", f"{scratch}/root", "-cf", f"{scratch}/tar", ".")
        docker("import", f"{scratch}/tar", name)
    # Otherwise the image would be written out during the first samples.
    output_of("sync", "--file-system", tempfile.gettempdir())


def start_engine(stage: Stage) -> Command:
    """Gives the `docker` command. The tests' storage driver would copy the image for each run."""
    engine = stage.enter(private_engine({
        "storage-driver": "overlay2",
        "runtimes": {name: {"path": shutil.which("runsc"), "runtimeArgs": runsc.OPTIONS + more}
                     for name, more in (("runsc", []), (WITH_SOCKETS, ["--host-uds=create"]))}}))
    docker = Command((engine.client, f"--host=unix://{engine.socket}"))
    import_image(docker, stage.image, IMAGE)
    if "gVisor" not in docker(*RUN, "--rm", IMAGE, "dmesg"):
        raise Failure("Docker's containers are not on gVisor")
    return docker


def remove_containers(docker: Shell) -> None:
    if containers := docker("ps", "--all", "--quiet").split():
        docker("rm", "--force", "--volumes", *containers)


def client(stage: Stage) -> Command:
    """The `docker` command. Containers that are left go with the row."""
    docker = stage.lasting(start_engine)
    stage.stack.callback(remove_containers, docker)
    return docker


def live_container(stage: Stage, *options: str, image: str = IMAGE) -> Command:
    docker = client(stage)
    container = docker(*RUN, "--detach", *options, image, "sleep", "infinity").strip()
    return Command((*docker.argv, "exec", container))
