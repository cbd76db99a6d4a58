"""`glovebox image`. No test reaches a real mirror: scripts/setup does, to build the base image."""

import fcntl
import hashlib
import os
import signal
import stat
import subprocess
from pathlib import Path

import pytest

from harness.build import GLOVEBOX
from harness.host import AS_NOBODY, altered, glovebox
from harness.server import descendants
from harness.waiting import wait_for

BASE = "/var/lib/glovebox/images/base"


class Host:
    """An image directory, and an apt that knows only unsigned archives on this disk."""

    def __init__(self, directory):
        self.directory, self.images = directory, directory / "lib/images"
        self.config = directory / "glovebox.yaml"
        self.config.write_text("sandbox.image_dir: lib/images")
        self.release = subprocess.check_output(
            ". /etc/os-release; printf $VERSION_CODENAME", shell=True, text=True)
        for name in ("apt/apt.conf.d", "apt/sources.list.d", "apt/preferences.d", "lists", "bin"):
            (directory / name).mkdir(parents=True)
        (directory / "apt/apt.conf").write_text(
            'APT::Sandbox::User "root"; Dir::Cache::pkgcache ""; Dir::Cache::srcpkgcache "";\n'
            'Acquire::http::Timeout "77";\n')

    def archive(self, name, origin, suite):
        architecture = subprocess.check_output(["dpkg", "--print-architecture"], text=True).strip()
        index, top = f"main/binary-{architecture}/Packages", self.directory / name / "dists" / suite
        packages = f"Package: {name}\nVersion: 1\nArchitecture: all\n".encode()
        (top / index).parent.mkdir(parents=True)
        (top / index).write_bytes(packages)
        (top / "Release").write_text(
            f"Origin: {origin}\nCodename: {suite}\nDate: Mon, 01 Jan 2024 00:00:00 UTC\n"
            f"SHA256:\n {hashlib.sha256(packages).hexdigest()} {len(packages)} {index}\n")
        return f"file:{self.directory / name}"

    def add_debian(self):
        mirror = self.archive("mirror", "Debian", self.release)
        (self.directory / "apt/sources.list").write_text(
            f"deb [trusted=yes] {mirror} {self.release} main\n")

    def replace_mmdebstrap(self, script):
        (self.directory / "bin/mmdebstrap").write_text(f"#!/bin/sh -e\n{script}\n")
        (self.directory / "bin/mmdebstrap").chmod(0o755)

    def prefix(self):
        return altered(f"""cd {self.directory}
            [ ! -e os-release ] || mount --bind os-release /etc/os-release
            mount --bind apt /etc/apt
            mount --bind lists /var/lib/apt/lists
            mount --bind bin /usr/local/sbin
            apt-get update -qq
            umask 077""")

    def build(self, *arguments):
        return glovebox("image", "build", "--config", self.config, *arguments, prefix=self.prefix())

    def image(self, *arguments):
        return glovebox("image", *arguments, "--config", self.config)

    def listed(self):
        rows = [line.split() for line in self.image("list").stdout.splitlines()[1:]]
        return sorted((row[0], row[-1]) for row in rows)

    def install(self, content, *names):
        digest = hashlib.sha256(content).hexdigest()
        self.images.mkdir(parents=True, exist_ok=True)
        (self.images / f"sha256-{digest}.erofs").write_bytes(content)
        for name in names:
            (self.images / name).symlink_to(f"sha256-{digest}.erofs")
        return f"sha256:{digest}"


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


def test_names_and_digests_are_listed_and_removed(host):
    assert host.listed() == []
    shared, unnamed = host.install(b"1", "a", "b"), host.install(b"2")
    assert host.listed() == [("-", unnamed), ("a", shared), ("b", shared)]
    assert host.image("rm", "a").returncode == host.image("rm", unnamed).returncode == 0
    assert host.listed() == [("b", shared)]
    assert 'no image "a"' in host.image("rm", "a").stderr
    assert "unknown image digest" in host.image("rm", unnamed).stderr
    assert host.image("rm", "b").returncode == 0
    assert os.listdir(host.images) == []


def test_an_image_in_use_stays(host):
    digest = host.install(b"1", "a")
    with open(host.images / "a") as image:
        fcntl.flock(image, fcntl.LOCK_SH)
        for reference in ("a", digest):
            result = host.image("rm", reference)
            assert result.returncode == 1 and "in use" in result.stderr
    assert host.listed() == [("a", digest)]


@pytest.mark.parametrize("name", ["", "Base", "../a", ".a", "a b", "a" * 64, "sha256-a"])
def test_a_bad_name_is_refused(host, name):
    host.install(b"1")
    for action in ("build", "rm"):
        assert "cannot name an image" in host.image(action, name).stderr


@pytest.mark.parametrize("package", ["a;b", "./a.deb", "-o", "numpy==2", "?essential"])
def test_a_bad_package_is_refused(host, package):
    assert "not the name of a Debian package" in host.build(f"--with=jq,{package}", "a").stderr


def test_building_needs_root():
    result = glovebox("image", "build", "--config", "/dev/null", "a", prefix=AS_NOBODY)
    assert result.returncode != 0 and "needs root" in result.stderr


def test_a_host_with_no_debian_source_is_told_so(host):
    assert "apt-get update" in host.build("a").stderr


@pytest.mark.parametrize("has_source", [False, True])
def test_on_ubuntu_the_image_is_debian_stable(host, has_source):
    (host.directory / "os-release").write_text("ID=ubuntu\nVERSION_CODENAME=noble\n")
    sources = [f"deb [trusted=yes] {host.archive('ubuntu', 'Ubuntu', 'noble')} noble main\n"]
    if has_source:
        mirror = host.archive("mirror", "Debian", "trixie")
        sources.append(f"deb [trusted=yes] {mirror} trixie main")
        release = host.directory / "mirror/dists/trixie/Release"
        release.write_text("Suite: stable\n" + release.read_text())
    (host.directory / "apt/sources.list").write_text("".join(sources))
    host.replace_mmdebstrap(f'echo "$@" | cat - sources.list >{host.directory}/given; exit 1')
    host.build("a")
    arguments, *given = (host.directory / "given").read_text().splitlines()
    if has_source:
        assert arguments.endswith(" trixie root sources.list")
        assert len(given) == 1 and given[0].endswith("/mirror/ trixie main")
    else:
        assert arguments.endswith(" stable root") and "debian-archive-keyring" in arguments


def test_an_unsigned_mirror_is_refused_and_the_earlier_image_stays(host):
    host.add_debian()
    digest = host.install(b"1", "a")
    result = host.build("a")
    assert result.returncode == 1 and "is not signed" in result.stderr
    assert host.listed() == [("a", digest)] and len(os.listdir(host.images)) == 2


def test_a_build_borrows_the_hosts_apt_and_keeps_none_of_it(host):
    host.add_debian()
    security = host.archive("security", "Debian", f"{host.release}-security")
    vendor = host.archive("vendor", "Example", host.release)
    (host.directory / "apt/sources.list.d/more.sources").write_text("\n".join(
        f"Types: deb\nURIs: {uri}\nSuites: {suite}\nComponents: main\nTrusted: yes\n"
        for uri, suite in [(security, f"{host.release}-security"), (vendor, host.release)]))
    host.replace_mmdebstrap(f"""
        echo "$@" | cat - sources.list apt.conf setup >{host.directory}/given
        fsck.erofs --extract=root {BASE}
        rm -r root/usr/lib/python3* root/usr/lib/git-core root/var/tmp root/run/lock
        mkdir root/var/tmp
        for file in apt/sources.list apt/apt.conf.d/50host resolv.conf hostname; do
            echo of-the-host >root/etc/$file
        done
        chmod ug+s root/usr/bin/env""")
    result = host.build("--with", "jq, file", "--with", "bc", "data")
    assert result.returncode == 0, result.stderr

    given = (host.directory / "given").read_text()
    assert f"/mirror/ {host.release} main" in given and "/security/" in given
    assert "/vendor/" not in given
    assert 'Timeout "77"' in given and ",python3-pandas," in given and ",jq,file,bc " in given
    assert given.index("--setup-hook") < given.index("--hook-dir")
    image = host.images / "data"
    content = image.read_bytes()
    assert result.stdout == f"data sha256:{hashlib.sha256(content).hexdigest()}\n"
    assert b"of-the-host" not in content and len(os.listdir(host.images)) == 2
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (host.images.parent, host.images, image)]
    assert modes == [0o755, 0o755, 0o444]
    subprocess.run(["fsck.erofs", f"--extract={host.directory}/root", image], check=True)
    assert stat.S_IMODE((host.directory / "root/usr/bin/env").stat().st_mode) == 0o755


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_ended_build_leaves_nothing(host, ending):
    host.add_debian()
    host.replace_mmdebstrap("mkdir root; mount -t tmpfs none root; sleep 600 & touch begun; wait")
    with subprocess.Popen([*host.prefix(), GLOVEBOX, "image", "build", "--config", host.config,
                           "a"]) as build:
        try:
            wait_for(lambda: list(host.images.glob(".build-*/begun")), "the build")
            children = descendants(build.pid)
        finally:
            build.send_signal(ending)
    assert build.returncode != 0 and len(children) >= 2
    wait_for(lambda: not Path(f"/proc/{children[1]}").exists(), "its processes to end")
    if ending == signal.SIGKILL:
        host.replace_mmdebstrap("exit 1")
        host.build("a")
    assert os.listdir(host.images) == []
