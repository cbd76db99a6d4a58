"""`glovebox image import`, and running what it made. The only registry is the test's own."""

import base64
import ctypes
import gzip
import json
import lzma
import os
import re
import shutil
import stat
import subprocess
import tarfile

import pytest

from harness.debian import unpacked
from harness.executor import Executor
from harness.host import glovebox, hiding
from harness.images import (MODIFIED, Images, archive, busybox, digest_of, entry, folder, link,
                            registry, script, static_program)
from harness.server import Server
from harness.waiting import wait_for

HELLO = [entry("hello", b"hi\n")]
ZSTD = b"\x28\xb5\x2f\xfd"


@pytest.fixture
def images(tmp_path):
    return Images(tmp_path)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """An image directory with a server, which is never restarted."""
    images = Images(tmp_path_factory.mktemp("installed"))
    images.add(images.layout(busybox()).path, name="base")
    images.server = Server({"sandbox": {"image_dir": str(images.path), "pool": 0}})
    try:
        images.api = images.server.start().api
        yield images
    finally:
        images.server.close()


@pytest.mark.parametrize("transport", ["oci-archive", "docker-archive"])
def test_an_archive_is_told_by_its_contents(images, transport):
    layout = images.layout([*HELLO, entry("old")], [entry(".wh.old")], env=["A=1"])
    layout.copy_to(f"{transport}:{images.directory}/saved")
    saved = images.directory / "my image:1.tar.gz"
    saved.write_bytes(gzip.compress((images.directory / "saved").read_bytes()))
    root = images.contents(saved.name, "--description", "A greeting")
    assert (root / "hello").read_text() == "hi\n" and not (root / "old").exists()
    assert (root / ".glovebox/manifest").read_text() == (
        "glovebox-image 1\nholds A greeting\nenv A=1\n")


@pytest.mark.parametrize("pack", [bytes, gzip.compress, lzma.compress])
def test_a_root_filesystem_as_an_archive(images, pack):
    (images.directory / "root").write_bytes(pack(archive(HELLO)))
    assert (images.contents("root") / "hello").read_text() == "hi\n"


def test_a_root_filesystem_as_a_directory_is_left_alone(images):
    tree = images.directory / "tree"
    tree.mkdir()
    (tree / "oci-layout").write_text("hi")
    (tree / "oci-layout").chmod(0o600)
    assert (images.contents("rootfs:tree") / "oci-layout").read_text() == "hi"
    assert [stat.S_IMODE(path.stat().st_mode) for path in tree.iterdir()] == [0o600]


def test_one_of_several_images_must_be_named(images):
    layout = images.layout(HELLO, tag="one").add([entry("other")], tag="two")
    assert "name one" in images.refuses(layout.path)
    assert "no image with that tag" in images.refuses(f"oci:{layout.path}:three")
    assert (images.contents(f"oci:{layout.path}:two") / "other").exists()


@pytest.mark.parametrize("kind", ["zstd", "zstd:chunked"])
def test_zstd_layers_are_converted(images, kind):
    images.layout(HELLO).copy_to(f"oci:{images.directory}/zstd", f"--dest-compress-format={kind}")
    assert any(blob.read_bytes().startswith(ZSTD)
               for blob in images.directory.glob("zstd/blobs/*/*"))
    assert (images.contents("zstd") / "hello").exists()


def test_a_missing_decompressor_is_named(images):
    (images.directory / "root").write_bytes(ZSTD)
    for source in ("root", f"docker-archive:{images.directory}/root"):
        done = glovebox("image", "import", "--config", images.directory / "glovebox.yaml",
                        source, "a", prefix=[*hiding("zstd"), "env", f"-C{images.directory}"])
        assert done.returncode == 1 and "apt-get install zstd" in done.stderr


def test_a_registry(images):
    layout = images.layout(HELLO)
    with registry(images.directory) as address:
        layout.copy_to(f"docker://{address}/team/hello:1", f"--digestfile={images.directory}/pin")
        pin = (images.directory / "pin").read_text()
        assert (images.contents(f"{address}/team/hello:1") / "hello").exists()
        images.add(f"docker://{address}/team/hello@{pin}")
        assert "no such image" in images.refuses(f"{address}/team/hello:2")
        (stored,) = images.directory.glob(f"registry/**/{pin.split(':')[1]}/data")
        stored.write_bytes(stored.read_bytes() + b" ")
        assert "its digest" in images.refuses(f"{address}/team/hello@{pin}")


def test_a_registry_with_a_login(images):
    crypt = ctypes.CDLL("libcrypt.so.1").crypt
    crypt.restype = ctypes.c_char_p
    users, login = images.directory / "users", images.directory / "auth.json"
    users.write_bytes(b"me:" + crypt(b"word", b"$2b$04$" + b"." * 22))
    with registry(images.directory, auth={"htpasswd": {"realm": "r", "path": str(users)}}) as host:
        images.layout(HELLO).copy_to(f"docker://{host}/hello", "--dest-creds=me:word")
        assert "--authfile" in images.refuses(f"{host}/hello")
        login.write_text(
            json.dumps({"auths": {host: {"auth": base64.b64encode(b"me:word").decode()}}}))
        images.add(f"{host}/hello", "--authfile", "auth.json")


@pytest.mark.parametrize("role", ["layer", "config", "manifest"])
@pytest.mark.parametrize("packed", [False, True])
def test_a_part_that_does_not_match_its_digest_is_refused(images, role, packed):
    layout = images.layout(HELLO)
    blob = layout.blobs[role]
    blob.write_bytes(gzip.compress(archive([entry("other")])) if role == "layer"
                     else blob.read_bytes() + b" ")
    source = shutil.make_archive(layout.path, "tar", layout.path) if packed else layout.path
    assert "its digest" in images.refuses(source)


@pytest.mark.parametrize("old, new", [(b"A=1", b"A=2"), (b"hi\n", b"ho\n")])
def test_a_changed_docker_archive_is_refused(images, old, new):
    saved = images.directory / "saved"
    images.layout(HELLO, env=["A=1"]).copy_to(f"docker-archive:{saved}")
    saved.write_bytes(saved.read_bytes().replace(old, new))
    assert "its digest" in images.refuses(saved)


@pytest.mark.parametrize("name", ["blobs/sha256/", "sha256:"], ids=["docker 25", "crane"])
def test_other_names_of_a_docker_archives_configuration(images, name):
    blobs = images.layout(HELLO, env=["A=1"]).blobs
    config, saved = name + blobs["config"].name, images.directory / "saved"
    saved.write_bytes(archive([
        entry("manifest.json", json.dumps([{"Config": config, "Layers": ["layer"]}]).encode()),
        entry(config, blobs["config"].read_bytes()), entry("layer", blobs["layer"].read_bytes())]))
    images.add(saved)
    saved.write_bytes(saved.read_bytes().replace(b"A=1", b"A=2"))
    assert "its digest" in images.refuses(saved)


def test_what_is_no_root_filesystem_is_not_taken_for_one(images):
    (tree := images.directory / "tree").mkdir()
    assert "holds no files" in images.refuses(tree)
    (tree / "Dockerfile").write_text("FROM scratch\n")
    assert "docker save" in images.refuses(tree)
    (tree / "etc").mkdir()
    images.add(tree)


def test_an_unusual_root_archive(images):
    (root := images.directory / "root").write_bytes(archive([entry("usr/share/deep")]))
    assert (images.contents(root) / "usr/share/deep").exists()
    root.write_bytes(archive([entry("manifest.json", b"{}")]))
    assert "rootfs:PATH" in images.refuses(root)
    images.add(f"rootfs:{root}")


def test_bad_sources_are_explained(images):
    (images.directory / "cut").write_bytes(archive(busybox())[:100000])
    (images.directory / "text").write_text("FROM scratch\n" * 100)
    (images.directory / "empty").write_bytes(archive([]))
    for name in ("cut", "text"):
        assert "is damaged, or is not a tar archive" in images.refuses(name)
    assert "holds no files" in images.refuses("empty")
    assert "No such file" in images.refuses("./missing.tar")
    assert "save it to a file" in images.refuses("/dev/null")
    assert "one line" in images.refuses("./empty", "--description", "a\nb")
    assert "ENV" in images.refuses(images.layout(HELLO, env=["A=" + "a" * 70000]).path)


def test_another_architecture_is_refused(images):
    layout = images.layout(HELLO, architecture="s390x")
    assert "it is for linux/s390x" in images.refuses(layout.path)
    shell = bytearray(unpacked("bin/busybox").read_bytes()[:64])
    shell[18] = 22
    (images.directory / "root").write_bytes(archive([entry("bin/sh", shell)]))
    assert "another architecture" in images.refuses("root")


@pytest.mark.parametrize("names", [
    ["etc", "var", "run", "tmp", "workspace", "dev", ".glovebox", "up"],
    ["etc/passwd", "etc/group", "etc/hosts", "etc/hostname", "etc/resolv.conf", "run/glovebox"]])
@pytest.mark.parametrize("climb", ["", pytest.param("../" * 20, marks=pytest.mark.long)])
def test_no_link_leads_to_the_host(images, names, climb):
    outside = images.directory / "outside"
    outside.mkdir(0o700)
    (outside / "passwd").write_text("of-the-host")
    (outside / "passwd").chmod(0o600)
    before = [(path, path.stat().st_ctime_ns) for path in (outside, outside / "passwd")]
    links = [link(name, f"{climb}{outside}{'/passwd' * ('/' in name)}") for name in names]
    layout = images.layout(links)

    root = images.contents(layout.path)
    assert "no directory" in images.refuses(layout.path, "--workspace-from", f"/{names[0]}")
    assert [(path, path.stat().st_ctime_ns) for path in (outside, *outside.iterdir())] == before
    assert all(b"of-the-host" not in file.read_bytes() for _, file in images.layers())
    assert (root / "etc/passwd").read_text().startswith("sandbox:x:1000:")
    assert all(os.listdir(root / name) == [] for name in ("tmp", "workspace", "run/glovebox"))


def test_privileges_and_a_forged_manifest_go(images):
    root = images.contents(images.layout([
        entry("su", mode=0o6711, uid=7), entry("null", type=tarfile.CHRTYPE, devmajor=1),
        entry("pipe", type=tarfile.FIFOTYPE), entry(".glovebox/workspace/f"),
        entry(".glovebox/manifest", b"glovebox-image 1\nenv A_TOKEN=1\n")]).path)
    assert stat.S_IMODE((root / "su").stat().st_mode) == 0o755
    assert not (root / "null").exists() and not (root / "pipe").exists()
    assert [path.read_text() for path in root.glob(".glovebox/*")] == ["glovebox-image 1\n"]


def test_the_images_variables_apply_under_the_tier_rules(installed):
    notices = installed.add(installed.layout(
        [*busybox(), folder("root", 0o700), script("root/.cargo/bin/tool", "echo found", 0o700),
         link("opt", "/workspace")],
        env=["PATH=:.:bin:/workspace:/tmp/bin:/opt:/root/../tmp:/root/.cargo/bin:/bin", "A=0",
             "A=two\nlines\\n=", "API_TOKEN=s3cr3t", "PGHOST=s3cr3t", "HOME=/root",
             "LANG=de", "GOPATH=/go"]).path, name="tools")
    assert all(f'"{name}"' in notices for name in ("API_TOKEN", "PGHOST", "HOME", "/opt"))
    assert "s3cr3t" not in notices
    assert all(b"s3cr3t" not in file.read_bytes() for _, file in installed.layers("tools"))
    with installed.api.start_run(image="tools") as run:
        assert run.command("tool")["stdout"] == "found\n"
        entries = run.command("env", "-0")["stdout"].split("\0")
        assert {"PATH=/root/.cargo/bin:/bin:/tmp/.local/bin:/tmp/.cargo/bin:/tmp/.go/bin",
                "GOPATH=/go", "SHELL=/bin/sh", "A=two\nlines\\n=", "HOME=/workspace",
                "LANG=C.UTF-8"} <= set(entries) and not {"A=0", "LANG=de"} & set(entries)
        assert run.sh("whoami; hostname -i; echo >/var/tmp/f; ls /tmp")["stdout"] == (
            "sandbox\n127.0.1.1\nf\n")
        assert b"in use" in installed.image("rm", "tools").stderr


def test_an_image_is_fitted_for_login_shells_servers_and_ssh(installed):
    profile = b"PATH=/usr/bin:/bin; for file in /etc/profile.d/*.sh; do . $file; done"
    installed.add(installed.layout(
        [*busybox(), link("bin/bash", "busybox"), script("it's here/tool", "echo found"),
         entry("etc/profile", profile), entry("etc/ssh/ssh_config", b"Port 22"),
         entry("usr/local/etc/npmrc", b"registry=https://npm.example.com"),
         folder("run/postgresql")], env=["PATH=/it's here:/bin"]).path, name="fitted")
    with installed.api.start_run(image="fitted") as run:
        assert run.command("sh", "-lc", "tool")["stdout"] == "found\n"
        assert run.sh("echo >/run/postgresql/a && echo >/run/lock/b")["exit_code"] == 0
        assert run.sh("cat $npm_config_globalconfig")["stdout"].split() == [
            "registry=https://npm.example.com", "prefix=/tmp/.local"]
        assert run.sh("cat /etc/ssh/ssh_config")["stdout"].startswith(
            "Port 22\nHost *\n    ProxyCommand ")


def test_an_image_with_one_static_program(installed):
    installed.add(installed.layout([static_program("echo")], env=["PATH=/"]).path, name="bare")
    with installed.api.start_run(image="bare") as run:
        assert run.command("echo", "hi")["stdout"] == "hi\n"
        assert run.sh("true")["exit_code"] == 127


def test_an_image_with_musl(installed):
    libc, loader = unpacked("lib/*-linux-musl/libc.so"), f"lib/{unpacked('lib/ld-musl-*').name}"
    program = installed.directory / "program"
    subprocess.run(["gcc", "-xc", "-", "-xnone", libc, "-nostdlib", "-o", program,
                    f"-Wl,--dynamic-linker=/{loader}"], check=True, input=b"""
        #include <stdio.h>
        #include <stdlib.h>
        __attribute__((force_align_arg_pointer)) void _start(void) { puts("musl"); exit(0); }""")
    installed.add(installed.layout([
        entry(loader, libc.read_bytes(), mode=0o755), link(f"/{libc}"[2:], f"/{loader}"),
        entry("bin/program", program.read_bytes(), mode=0o755)]).path, name="musl")
    with installed.api.start_run(image="musl") as run:
        assert run.command("program")["stdout"] == "musl\n"


PROJECT = [folder("srv/app", 0o500), entry("srv/app/kept", b"1", mode=0o400),
           link("app", "srv/app"), link("srv/app/alias", "kept"),
           script("srv/app/bin/check", "echo checked"),
           entry("srv/app/big", b"abc" * 700000), *(entry(f"srv/app/many/{n}") for n in range(40))]


@pytest.fixture(scope="module")
def project(installed):
    layout = installed.layout([*busybox(), *PROJECT], env=["PATH=/app/bin:/bin"])
    assert '"/app/bin"' in installed.add(layout.path, "--workspace-from", "/app", name="project")
    return installed


def install_bytes(images, name, data):
    file = f"{digest_of(data).replace(':', '-')}.erofs"
    (images.path / file).write_bytes(data)
    (images.path / name).symlink_to(file)


LONG_NAMES = [f"{number:03}".ljust(140, "x") for number in range(100)]


@pytest.fixture(scope="module")
def long_names(installed):
    files = [entry(f"{top}/{name}") for top in ("app", "kept") for name in LONG_NAMES]
    installed.add(installed.layout([*busybox(), *files]).path, "--workspace-from", "/app",
                  "--flat", name="long")
    return installed


def test_a_directory_of_long_names_is_read_and_copied_whole(long_names):
    with long_names.api.start_run(image="long") as run:
        for directory in ("/kept", "/workspace"):
            assert run.sh(f"ls {directory}")["stdout"].split() == LONG_NAMES


def test_a_directory_that_cannot_be_read_fails_the_copy(long_names):
    data = bytearray((long_names.path / "long").read_bytes())
    for found in re.finditer(LONG_NAMES[50].encode(), bytes(data)):
        block = found.start() // 4096 * 4096
        data[block + 8:block + 10] = bytes(2)  # where the block says that its names begin
    install_bytes(long_names, "damaged", data)
    with long_names.api.start_run(image="damaged") as run:
        assert run.tool("sandbox.run_command", command=["env"]).status >= 400


def test_a_manifest_from_a_later_version_stops_the_boot(long_names):
    install_bytes(long_names, "later",
                  (long_names.path / "long").read_bytes().replace(b"box-image 1", b"box-image 2"))
    with long_names.api.start_run(image="later") as run:
        run.tool("sandbox.run_command", command=["env"]).error(503, "execution_unavailable")
    assert "a later Glovebox" in long_names.server.events("runtime.failed")[-1]["output"]


def test_a_project_is_in_each_workspace_and_is_no_change(project):
    for _ in range(2):
        with project.api.start_run(image="project") as run:
            assert run.get("big").body == b"abc" * 700000
            first = run.sh("cd -P /app; pwd; bin/check; cat alias; stat -c ' %U %Y' kept")
            assert first["stdout"] == f"/workspace\nchecked\n1 sandbox {MODIFIED}\n"
            assert (first["files_changed"], first["files_changed_truncated"]) == ([], False)
            changes = run.sh("echo 2 >/srv/app/kept; rm big")["files_changed"]
            assert [(change["path"], change["change"]) for change in changes] == [
                ("big", "DELETED"), ("kept", "MODIFIED")]


def test_a_project_is_not_copied_again_after_a_reboot(project):
    with project.api.start_run(image="project", limits={"memory_bytes": 128 << 20}) as run:
        assert run.sh("rm -r *; dd if=/dev/zero of=/dev/null bs=500M")["killed_by"] == "MEMORY"
        after = run.sh("ls")
        assert (after["exit_code"], after["stdout"], after["files_changed"]) == (0, "", [])


@pytest.mark.parametrize("limits", [{"workspace_bytes": 1 << 20}, {"inodes_max": 20}])
def test_a_project_that_does_not_fit(project, limits):
    with project.api.start_run(image="project", limits=limits) as run:
        reply = run.tool("sandbox.run_command", command=["env"])
        assert "do not fit" in reply.error(422, "execution_rejected")


@pytest.mark.long
def test_the_pool_holds_a_project_ready(project, start_server):
    server = start_server({"sandbox": {"image_dir": str(project.path), "image": "project"}})
    assert wait_for(lambda: Executor(server).ask("status")["pooled"] == 2, "the pool")
    for keeper in server.pids("glovebox-keeper"):
        assert os.path.getsize(f"/proc/{keeper}/root/workspace/big") == 2100000


@pytest.mark.long
def test_which_directories_can_be_a_project(images):
    layout = images.layout([entry("workspace/sub/f"), entry("etc/f")])
    for path, words in [("app", "absolute"), ("/etc/f", "no directory"), ("/..", "needs or covers"),
                        ("/etc", "needs or covers"), ("/workspace/sub", "needs or covers")]:
        assert words in images.refuses(layout.path, "--workspace-from", path)
    assert "--workspace-from /workspace" in images.add(layout.path)
    root = images.contents(layout.path, "--workspace-from", "/workspace/")
    assert (root / ".glovebox/workspace/sub/f").exists() and os.listdir(root / "workspace") == []
