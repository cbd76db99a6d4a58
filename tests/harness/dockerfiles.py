"""Building from Dockerfiles on the sealed network, into an image directory of the test's own."""

import contextlib
import tempfile
import textwrap
from pathlib import Path

import yaml

from .apt_mirror import HOST, PACKAGE_SETTINGS
from .cli import Cli
from .images import Layout, busybox, entry, folder
from .server import SANITIZER_REPORT
from .waiting import wait_for

CACHE = ".dockerfile-cache"
ACCOUNTS = b"root:x:0:0::/root:/bin/sh\napp:x:1234:1234::/home/app:/bin/sh\n"


class Builder:
    """The image `tiny` holds busybox, and the package list holds the apt mirror's host."""

    def __init__(self, directory, network):
        self.directory, self.network, self.images = directory, network, directory / "images"
        self.config = directory / "glovebox.yaml"
        self.settings = {**PACKAGE_SETTINGS, "sandbox": {"image_dir": str(self.images), "pool": 0}}
        self.config.write_text(yaml.safe_dump(self.settings))
        self.cli = Cli(directory)
        layout = Layout(directory / "tiny").add(
            [*busybox(), folder("tmp", 0o1777), entry("etc/passwd", ACCOUNTS), entry("old")],
            env=["INHERITED=yes"])
        self.succeeds(self.image("import", layout.path, "tiny"))

    def context(self, dockerfile, files=None):
        """A directory that only its owner can enter."""
        context = Path(tempfile.mkdtemp(dir=self.directory))
        for name, text in {"Dockerfile": textwrap.dedent(dockerfile), **(files or {})}.items():
            (context / name).parent.mkdir(parents=True, exist_ok=True)
            (context / name).write_bytes(text.encode())
        return context

    def start(self, *arguments, prefix=()):
        return self.cli.start("image", *arguments, "--config", self.config,
                              prefix=[*self.network.prefix, *prefix])

    @staticmethod
    def finish(process):
        """The exit status, and all that it printed."""
        stdout, stderr = process.communicate(timeout=900)
        said = (stderr + stdout).decode(errors="replace")
        assert not SANITIZER_REPORT.search(said), said
        return process.returncode, said

    def image(self, *arguments, **options):
        with self.start(*arguments, **options) as process:
            return self.finish(process)

    @staticmethod
    def succeeds(outcome):
        assert outcome[0] == 0, outcome[1]
        return outcome[1]

    def build(self, context, *flags, name="built"):
        """Takes a context, or a Dockerfile's text. Returns the lines that it printed."""
        context = self.context(context) if isinstance(context, str) else context
        return self.succeeds(self.image("build", *flags, context, name)).splitlines()

    def refuses(self, context, *flags, **options):
        """The same for a build that must fail, and leave the images as they were."""
        context = self.context(context) if isinstance(context, str) else context
        before = self.entries()
        status, said = self.image("build", *flags, context, "refused", **options)
        assert status == 1 and self.entries() == before, said
        assert self.leftovers() == []
        return said.splitlines()

    def entries(self):
        return {path.name: path.lstat().st_ino for path in self.images.iterdir()
                if path.name != CACHE}

    def cgroups(self):
        record = self.images / CACHE / "cgroups"
        lines = record.read_text().split() if record.exists() else []
        return [Path(line) for line in lines if Path(line).exists()]

    def leftovers(self):
        """Scratch directories, cgroups, half-made steps and temporary files."""
        cache = self.images / CACHE / "buildah"
        return [*self.images.glob(".build-*"), *self.cgroups(),
                *cache.glob("storage/overlay-containers/*/userdata"),
                *(path for path in cache.glob("tmp/*") if "buildah-cache" not in path.name)]

    @contextlib.contextmanager
    def paused(self, dockerfile, name="built"):
        """Gives a build whose last step runs until its `release` is called."""
        context = self.context(dockerfile)
        page, site = f"/{context.name}", self.network.site
        with open(context / "Dockerfile", "a") as file:
            file.write(f"\nRUN until wget -qO- http://{HOST}{page} 2>&-; do sleep 0.2; done\n")
        with self.start("build", context, name) as process:
            def has_asked():
                assert process.poll() is None, process.stderr.read().decode()
                return any(request["path"] == page for request in site.requests)
            wait_for(has_asked, "the last step", 300)
            process.release = (site.directory / context.name).touch
            yield process
