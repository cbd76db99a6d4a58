"""A small apt repository, served by the sealed network's site.

    mirror = AptMirror(network)
    mirror.add("greeter", {"usr/bin/greet": "#!/bin/sh\\necho hello\\n"})
    run.sh(f"{mirror.use} && apt-get update && apt-get install greeter", install_packages=True)
"""

import hashlib
import subprocess
import tempfile
from pathlib import Path

from .sealed import allowlist

HOST = "packages.example.org"
DOWNLOADS = Path("/var/cache/glovebox-test/apt")

# For a Server's settings.
PACKAGE_SETTINGS = {"egress": {"mode": "allowlist", "package_destinations": allowlist(HOST)}}


class AptMirror:
    """`use` is a command that makes it apt's only source. `path` is its directory on the site."""

    def __init__(self, network, path="apt", url=f"http://{HOST}/apt"):
        self.directory, self.entries = network.site.directory / path, {}
        self.directory.mkdir(parents=True)
        self.source = f"deb [trusted=yes] {url} ./"
        self.use = (f"rm -f /etc/apt/sources.list.d/* && "
                    f"echo '{self.source}' >/etc/apt/sources.list")
        self.publish()

    def publish(self, *packages):
        for package in packages:
            data = package.read_bytes()
            name = package.name.replace("%", "_")
            (self.directory / name).write_bytes(data)
            fields = subprocess.check_output(["dpkg-deb", "--field", package], text=True)
            self.entries[name] = (f"{fields}Filename: ./{name}\nSize: {len(data)}\n"
                                  f"SHA256: {hashlib.sha256(data).hexdigest()}\n\n")
        index = "".join(self.entries.values()).encode()
        (self.directory / "Packages").write_bytes(index)
        (self.directory / "Release").write_text(
            "Date: Sat, 01 Jan 2000 00:00:00 UTC\n"
            f"SHA256:\n {hashlib.sha256(index).hexdigest()} {len(index)} Packages\n")

    def add(self, name, files, depends=None, postinst=None):
        """Makes a package. `files` maps paths to texts, and one that starts with #! can be run."""
        control = (f"Package: {name}\nVersion: 1\nArchitecture: all\nDescription: for a test\n"
                   "Maintainer: Glovebox <glovebox@example.org>\n")
        files = {**files, "DEBIAN/control": control + (f"Depends: {depends}\n" if depends else "")}
        if postinst:
            files["DEBIAN/postinst"] = f"#!/bin/sh -e\n{postinst}\n"
        with tempfile.TemporaryDirectory() as temporary:
            root, package = Path(temporary, "root"), Path(temporary, f"{name}_1_all.deb")
            for path, text in files.items():
                (root / path).parent.mkdir(parents=True, exist_ok=True)
                (root / path).write_text(text)
                (root / path).chmod(0o755 if text.startswith("#!") else 0o644)
            subprocess.run(["chmod", "-R", "a+rX", root], check=True)
            subprocess.run(["dpkg-deb", "--root-owner-group", "--build", root, package], check=True,
                           stdout=subprocess.DEVNULL)
            self.publish(package)

    def add_from_debian(self, name):
        """Adds a real package and all that it needs, which the host's apt fetches. It is slow."""
        archives = DOWNLOADS / name
        (archives / "partial").mkdir(parents=True, exist_ok=True)
        subprocess.run(["apt-get", "-qq", "-o", "Dir::State::status=/dev/null", "-o",
                        f"Dir::Cache::archives={archives}", "-o", "Dir::Cache::pkgcache=",
                        "install", "--download-only", "--no-install-recommends", name], check=True)
        self.publish(*archives.glob("*.deb"))
