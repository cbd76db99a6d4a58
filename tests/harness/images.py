"""Small container images that the tests put together, and a registry on loopback to hold them."""

import contextlib
import gzip
import hashlib
import io
import json
import re
import subprocess
import tarfile

import yaml

from .cli import Cli
from .debian import daemon, unpacked

ARCHITECTURE = subprocess.check_output(["dpkg", "--print-architecture"], text=True).strip()
MODIFIED = 1500000000
OCI = "application/vnd.oci.image"


def entry(name, data=b"", **fields):
    member = tarfile.TarInfo(name)
    for field, value in {"size": len(data), "mtime": MODIFIED, **fields}.items():
        setattr(member, field, value)
    return member, data


def folder(name, mode=0o755):
    return entry(name, type=tarfile.DIRTYPE, mode=mode)


def link(name, target):
    return entry(name, type=tarfile.SYMTYPE, linkname=str(target))


def script(name, line, mode=0o755):
    return entry(name, f"#!/bin/sh\n{line}\n".encode(), mode=mode)


def static_program(name):
    """Busybox, which acts as the program that it is named after."""
    return entry(name, unpacked("bin/busybox").read_bytes(), mode=0o755)


def busybox():
    return [static_program("bin/busybox"), link("bin/sh", "busybox"), link("bin/env", "busybox")]


def archive(entries):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as tar:
        for member, content in entries:
            tar.addfile(member, io.BytesIO(content))
        end = tar.offset + 2 * tarfile.BLOCKSIZE
    return data.getvalue()[:end]  # as Docker ends one: skopeo's zstd:chunked drops further padding


def digest_of(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


class Layout:
    """An OCI layout. `blobs` has the files of the image that was added last, by their role."""

    def __init__(self, path):
        self.path, self.manifests, self.blobs = path, [], {}
        (path / "blobs/sha256").mkdir(parents=True)
        (path / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')

    def store(self, role, media_type, data):
        self.blobs[role] = self.path / "blobs" / digest_of(data).replace(":", "/")
        self.blobs[role].write_bytes(data)
        return {"mediaType": f"{OCI}.{media_type}", "digest": digest_of(data), "size": len(data)}

    def add(self, *layers, tag="latest", env=(), architecture=ARCHITECTURE, **settings):
        tars = [archive(entries) for entries in layers]
        config = {"os": "linux", "architecture": architecture,
                  "config": {"Env": list(env), **settings},
                  "rootfs": {"type": "layers", "diff_ids": [digest_of(tar) for tar in tars]}}
        manifest = {
            "schemaVersion": 2,
            "config": self.store("config", "config.v1+json", json.dumps(config).encode()),
            "layers": [self.store("layer", "layer.v1.tar+gzip", gzip.compress(tar, 1))
                       for tar in tars]}
        self.manifests.append({
            **self.store("manifest", "manifest.v1+json", json.dumps(manifest).encode()),
            "annotations": {"org.opencontainers.image.ref.name": tag}})
        (self.path / "index.json").write_text(
            json.dumps({"schemaVersion": 2, "manifests": self.manifests}))
        return self

    def copy_to(self, destination, *options):
        subprocess.run(["skopeo", "copy", "--quiet", "--dest-tls-verify=false", *options,
                        f"oci:{self.path}", destination], check=True)


class Images:
    """An image directory of the test's own."""

    def __init__(self, directory):
        self.directory, self.path = directory, directory / "images"
        (directory / "glovebox.yaml").write_text("sandbox.image_dir: images")
        self.made = 0

    def fresh(self, name):
        self.made += 1
        return self.directory / f"{name}-{self.made}"

    def layout(self, *layers, **settings):
        return Layout(self.fresh("layout")).add(*layers, **settings)

    def image(self, *arguments):
        return Cli(self.directory)("image", *arguments, "--config", "glovebox.yaml")

    def add(self, source, *options, name="a"):
        """Imports, and returns the notices."""
        done = self.image("import", *options, source, name)
        assert done.returncode == 0, done.stderr
        assert done.stdout.decode() == f"{name} {digest_of((self.path / name).read_bytes())}\n"
        return done.stderr.decode()

    def refuses(self, source, *options):
        """Asserts a failure that leaves nothing, and returns its own message."""
        before = sorted(self.path.glob("*"))
        done = self.image("import", *options, source, "refused")
        assert done.returncode == 1 and sorted(self.path.glob("*")) == before, done
        return done.stderr.decode().splitlines()[-1]

    def layers(self, name="a"):
        """The files of an image's layers, the lowest first, each with its kind."""
        lines = [line.split() for line in (self.path / name).read_text().splitlines()[2:]]
        return [(kind, self.path / f"{digest.replace(':', '-')}.layer") for kind, digest in lines]

    def tree(self, name="a", without=()):
        """A copy of what the kernel makes of an image's layers."""
        root, stage = self.fresh("root"), self.fresh("stage")
        stage.mkdir()
        files = [file for kind, file in reversed(self.layers(name)) if kind not in without]
        subprocess.run(["unshare", "--mount", "sh", "-ec", """
            for file; do n=$((n + 1)); mkdir $n; mount -o ro $file $n; lower=$lower$n:; done
            mkdir all empty; mount -t overlay -o lowerdir=${lower}empty none all; cp -a all $0""",
                        root, *files], cwd=stage, check=True)
        return root

    def contents(self, source, *options):
        self.add(source, *options)
        return self.tree()


@contextlib.contextmanager
def registry(directory, **settings):
    """Gives its address."""
    config, log = directory / "registry.yaml", directory / "registry.log"
    config.write_text(yaml.safe_dump({
        "version": "0.1", "http": {"addr": "127.0.0.1:0"},
        "storage": {"filesystem": {"rootdirectory": str(directory / "registry")}}, **settings}))
    with daemon([unpacked("bin/docker-registry"), "serve", config], log,
                lambda: re.search(r"listening on (127\.0\.0\.1:\d+)", log.read_text())) as found:
        yield found[1]
