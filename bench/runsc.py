"""Bare runsc as a contender. It boots the same image, with no volume, limits or syscall filter."""

import contextlib
import json
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from .measure import Sample, Setup


class Container:
    def __init__(self, directory: Path, image: Path, argv: list[str]) -> None:
        self.directory, self.name = directory, directory.name
        self.runsc = ["runsc", f"--root={directory}/state", "--network=none", "--overlay2=none",
                      "--platform=systrap", "--ignore-cgroups"]
        (directory / "root").mkdir()
        (directory / "config.json").write_text(json.dumps({
            "ociVersion": "1.0.2",
            "root": {"path": "root", "readonly": True},
            "process": {"args": argv, "cwd": "/", "env": ["PATH=/usr/bin:/bin"],
                        "user": {"uid": 1000, "gid": 1000}},
            "annotations": {"dev.gvisor.spec.rootfs.source": str(image.resolve(strict=True)),
                            "dev.gvisor.spec.rootfs.type": "erofs"},
        }))

    @contextlib.contextmanager
    def started(self) -> Iterator[None]:
        """Enters once the command has printed a line. Leaving closes its stdin and waits."""
        with subprocess.Popen([*self.runsc, "run", f"--bundle={self.directory}", self.name],
                              stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            if not process.stdout or not process.stdout.readline():
                raise RuntimeError("runsc did not start the container")
            yield
        if process.returncode != 0:
            raise RuntimeError(f"runsc run exited with {process.returncode}")


@contextlib.contextmanager
def prepare(setup: Setup, *argv: str) -> Iterator[Container]:
    with tempfile.TemporaryDirectory(prefix="glovebox-bench-") as directory:
        yield Container(Path(directory), setup.image, list(argv))


@contextlib.contextmanager
def command(setup: Setup) -> Iterator[Sample]:
    with prepare(setup, "sh", "-c", "echo up; exec cat") as container, container.started():
        def sample() -> float:
            start = time.perf_counter()
            subprocess.run([*container.runsc, "exec", container.name, "true"], check=True,
                           stdin=subprocess.DEVNULL, capture_output=True)
            return time.perf_counter() - start
        yield sample


@contextlib.contextmanager
def new_run(setup: Setup) -> Iterator[Sample]:
    """The clock stops at the output, since Glovebox is not charged for its teardown either."""
    with prepare(setup, "echo", "done") as container:
        def sample() -> float:
            start = time.perf_counter()
            with container.started():
                return time.perf_counter() - start
        yield sample
