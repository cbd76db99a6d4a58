"""An import's layers: what they hold, how they are shared, and how a sandbox gets them."""

import hashlib
import os
import stat
import subprocess
import tarfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.debian import unpacked
from harness.host import altered, glovebox
from harness.images import MODIFIED, Images, busybox, entry, folder, link, registry, script
from harness.mechanism import MICROVM
from harness.server import Server
from harness.waiting import wait_for

COMMON = [entry("common/big", bytes(1 << 20)), link("common/alias", "big")]
ACCOUNTS = b"root:x:0:0::/root:/bin/sh\nnode:x:1000:1000::/home/node:/bin/sh\ndb:x:999:999::/:\n"
SERVICE = [
    [*busybox(), entry("etc/passwd", ACCOUNTS), entry("old"), folder("run/postgresql"),
     entry("data", type=tarfile.DIRTYPE, mode=0o700, uid=999, gid=999),
     entry("data/key", b"key\n", mode=0o600, uid=999, gid=999),
     entry("data/open", b"open\n", uid=999)],
    [entry(".wh.old"), script("root/tool", "echo found", 0o700)]]


@pytest.fixture
def images(tmp_path):
    return Images(tmp_path)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    images = Images(tmp_path_factory.mktemp("served"))
    images.add(images.layout(*SERVICE, User="node", WorkingDir="/srv/app").path, name="base")
    server = Server({"sandbox": {"image_dir": str(images.path), "pool": 0},
                     "policy": {"root": "allow"}})
    try:
        images.api = server.start().api
        yield images
    finally:
        server.close()


def names(root, top):
    return sorted(str(path.relative_to(root / top)) for path in (root / top).rglob("*"))


def hard_link(name, target):
    return entry(name, type=tarfile.LNKTYPE, linkname=target)


def test_later_layers_delete_replace_and_add(images):
    root = images.contents(images.layout(
        [entry("t/gone"), entry("t/tree/a/b"), entry("t/opaque/old"), entry("t/opaque/sub/old"),
         entry("t/to-directory"), entry("t/to-file/old"), entry("t/real/kept", b"1"),
         link("t/through", "/t/real"), link("t/unlinked", "real"), entry("t/same", b"1"),
         entry("t/private", type=tarfile.DIRTYPE, mode=0o750, uid=5), entry("t/é", uid=70000)],
        [entry("t/.wh.gone"), entry("t/.wh.tree"), entry("t/opaque/sub/new"),
         entry("t/opaque/.wh..wh..opq"), entry("t/to-directory/new"), entry("t/to-file"),
         entry("t/through/new"), folder("t/unlinked"), entry("t/unlinked/.wh..wh..opq"),
         entry("t/same", b"2"), hard_link("t/twin", "t/real/kept"), entry("t/private/new"),
         entry("t/.wh.."), entry("t/.wh..."), entry("../../t/climbed")],
        [entry("t/tree/c")]).path)
    assert names(root, "t") == [
        "climbed", "opaque", "opaque/sub", "opaque/sub/new", "private", "private/new", "real",
        "real/kept", "real/new", "same", "through", "to-directory", "to-directory/new", "to-file",
        "tree", "tree/c", "twin", "unlinked", "é"]
    assert [(root / "t" / name).read_text() for name in ("same", "twin")] == ["2", "1"]
    root = images.tree(without=["plain"])
    private = (root / "t/private").stat()
    assert (stat.S_IMODE(private.st_mode), private.st_uid, private.st_mtime) == (0o750, 5, MODIFIED)
    assert (root / "t/é").stat().st_uid == 65534


def test_a_layer_cannot_instruct_overlayfs(images):
    def marked(name, attribute, value):
        return entry(name, type=tarfile.DIRTYPE, mode=0o755, pax_headers={
            f"SCHILY.xattr.{space}.overlay.{attribute}": value for space in ("trusted", "user")})
    root = images.contents(images.layout(
        [entry("t/a/kept"), entry("t/b/kept"), entry("t/kept")],
        [marked("t/a", "opaque", "y"), entry("t/a/new"), marked("t/c", "redirect", "/t/b"),
         entry("t/kept", type=tarfile.CHRTYPE), entry("t/disk", type=tarfile.BLKTYPE, devmajor=7)]
    ).path)
    assert names(root, "t") == ["a", "a/kept", "a/new", "b", "b/kept", "c", "kept"]
    assert all(b"overlay." not in file.read_bytes() for _, file in images.layers())


def test_unpacking_has_none_of_roots_powers(images):
    (tools := images.directory / "tools").mkdir()
    (tools / "mkfs.erofs").write_text(f"""#!/bin/sh
        exec >&2; cat /proc/self/uid_map; grep -c : /proc/net/dev
        for path in /etc/shadow {images.path} /var/lib; do [ ! -r $path ] || echo $path; done
        for path in /usr /etc /proc/sys/kernel/core_pattern; do [ ! -w $path ] || echo $path; done
        mknod disk b 7 0 2>/dev/null && echo mknod
        ls -l /proc/1/fd | grep {images.path}; echo end; exit 1""")
    (tools / "mkfs.erofs").chmod(0o755)
    done = glovebox("image", "import", "--config", images.directory / "glovebox.yaml",
                    images.layout(COMMON).path, "a",
                    prefix=altered(f"mount --bind {tools} /usr/local/sbin"))
    said = done.stderr.partition("layers\n")[2].partition("end\n")[0].split()
    assert said == ["0", "1880162304", "65536", "1"]  # its ids, and the loopback alone
    assert done.returncode == 1 and os.listdir(images.path) == []


@pytest.mark.parametrize("setting", [
    "worker_user: 1880162304", "worker_user: 1880227840", "sandbox.first_host_id: 1880000000",
    "sandbox.first_root_host_id: 1880227840"])
def test_an_import_refuses_ids_that_the_server_has(images, setting):
    (images.directory / "glovebox.yaml").write_text(
        f"sandbox.image_dir: images\npolicy.root: allow\n{setting}\n")
    assert f"{setting.split(':')[0]} overlap" in images.refuses(images.layout(COMMON).path)


def test_layers_are_shared_listed_and_removed_with_their_last_image(images):
    first, second = (images.layout(COMMON, [entry(f"common/{name}")]) for name in "ab")
    images.add(first.path)
    second.copy_to(f"docker-archive:{images.directory}/b.tar")
    images.add("b.tar", name="b")
    (_, common), (_, only_first), *_ = images.layers("a")
    assert images.layers("b")[0][1] == common and images.layers("b")[1][1] != only_first
    assert {(file.stat().st_uid, file.stat().st_mode) for file in images.path.iterdir()} == {
        (0, stat.S_IFREG | 0o444)}

    listed = images.image("list")
    rows = {row[0]: row for row in map(str.split, listed.stdout.decode().splitlines())}
    assert rows["a"][2] == rows["a"][4] == "MiB" and 1 <= float(rows["a"][3]) < 2
    assert (rows["a"][5], rows["a"][7]) == ("2", str(first.path))
    assert b"Sharing saves 1." in listed.stderr

    assert images.image("rm", "a").returncode == 0
    assert common.exists() and not only_first.exists()
    assert names(images.tree("b"), "common") == ["alias", "b", "big"]
    assert images.image("rm", "b").returncode == 0 and os.listdir(images.path) == []


def test_a_run_without_root_reads_everything(served):
    with served.api.start_run() as run:
        result = run.sh("whoami; pwd; cat /data/key /data/open; /root/tool; ls /old")
        assert result["stdout"] == "sandbox\n/workspace\nkey\nopen\nfound\n"
        assert "No such file" in result["stderr"]


def test_a_run_with_root_gets_the_images_owners_modes_user_and_directory(served):
    with served.api.start_run(root=True) as run:
        result = run.sh("whoami; pwd; stat -c '%U %a' /data /run/postgresql; cat /data/key")
        assert result["stdout"] == "node\n/srv/app\ndb 700\nroot 755\n"
        assert "Permission denied" in result["stderr"]
        result = run.sh("echo more >>/data/key; cat /data/key; stat -c '%U %a' /data/key; ls /old",
                        user="root")
        assert result["stdout"] == "key\nmore\ndb 600\n"


@pytest.mark.parametrize("flags, seen", [
    (["--workspace-from", "/workspace"], "db\nroot 999\n"), ([], "node\n")],
    ids=["project", "empty"])
def test_a_workdir_inside_the_workspace(served, flags, seen):
    project = [entry("workspace/repo", type=tarfile.DIRTYPE, mode=0o755, uid=999, gid=999),
               entry("workspace/repo/shared", gid=999)]
    source = served.layout(SERVICE[0], project, User="node", WorkingDir="/workspace/repo")
    served.add(source.path, *flags, name="inside")
    with served.api.start_run(image="inside", root=True) as run:
        result = run.sh("pwd; stat -c %U .; stat -c '%U %g' shared")
        assert result["stdout"] == f"/workspace/repo\n{seen}"


def test_a_sudo_that_is_linked_with_musl_sees_its_caller(served):
    libc, loader = unpacked("lib/*-linux-musl/libc.so"), f"lib/{unpacked('lib/ld-musl-*').name}"
    program = served.fresh("sudo")
    subprocess.run(["gcc", "-xc", "-", "-xnone", libc, "-nostdlib", "-o", program,
                    f"-Wl,--dynamic-linker=/{loader}"], check=True, input=rb"""
        #include <stdio.h>
        #include <stdlib.h>
        #include <unistd.h>
        int __libc_start_main(int (*)(void), int, char **);
        static int show(void)
        {
            printf("%d %d %d\n", getuid(), geteuid(), !getenv("LD_PRELOAD"));
            return 0;
        }
        /* musl runs the constructors from here. */
        __attribute__((used)) static void begin(long *stack)
        {
            __libc_start_main(show, (int)stack[0], (char **)(stack + 1));
        }
        #ifdef __aarch64__
        __asm__(".text; .globl _start; _start: mov x0, sp; b begin");
        #else
        __asm__(".text; .globl _start; _start: mov %rsp, %rdi; call begin");
        #endif
        """)
    served.add(served.layout(SERVICE[0], [
        entry(loader, libc.read_bytes(), mode=0o755), link(f"/{libc}"[2:], f"/{loader}"),
        entry("usr/bin/sudo", program.read_bytes(), mode=0o4755), folder("etc/sudoers.d")],
        User="node").path, name="musl")
    with served.api.start_run(image="musl", root=True) as run:
        result = run.sh("sudo")
        assert result["stdout"] == "1000 0 1\n", result


def test_a_sandbox_keeps_its_image_through_another_import(served):
    source = served.layout(SERVICE[0], [entry("mine", b"mine")]).path
    served.add(source, name="held")
    with served.api.start_run(image="held") as run:
        assert run.sh("true")["exit_code"] == 0
        assert "earlier image" not in served.add(source, name="held")
        assert b"in use" in served.image("rm", "held").stderr
        assert run.sh("cat /mine")["stdout"] == "mine"
    wait_for(lambda: served.image("rm", "held").returncode == 0, "the sandbox to end")
    assert all(file.exists() for _, file in served.layers("base"))


def test_many_layers_and_one_that_comes_twice(served):
    again = [entry("again")]
    served.add(served.layout(busybox(), again, [entry(".wh.again")], again, [],
                             *([entry(f"many/{n}")] for n in range(40))).path, name="many")
    assert 30 < [kind for kind, _ in served.layers("many")].count("layer") <= 32
    with served.api.start_run(image="many") as run:
        assert run.sh("ls /many | wc -l; ls /again")["stdout"] == "40\n/again\n"


def test_a_damaged_or_missing_layer_is_refused_until_it_is_imported_again(served):
    source = served.layout(SERVICE[0], [entry("fragile", b"sound")]).path
    served.add(source, name="fragile")
    _, layer = served.layers("fragile")[1]
    config = served.directory / "doctor.yaml"
    config.write_text("sandbox: {image_dir: images, image: fragile}")
    for harm, words in [(lambda: layer.write_bytes(layer.read_bytes() + bytes(4096)), "is damaged"),
                        (layer.unlink, "is missing")]:
        harm()
        with served.api.start_run(image="fragile") as run:
            reply = run.tool("sandbox.run_command", command=["env"])
            assert words in reply.error(422, "execution_rejected")
        assert f"{layer.stem.replace('-', ':')} {words}" in " ".join(
            glovebox("doctor", "--config", config).stdout.split())
        served.add(source, name="fragile")
    with served.api.start_run(image="fragile") as run:
        assert run.sh("cat /fragile")["stdout"] == "sound"


def store(images, data, suffix):
    digest = hashlib.sha256(data).hexdigest()
    (images.path / f"sha256-{digest}.{suffix}").write_bytes(data)
    return digest


def test_version_1_of_the_stored_format(served):
    """The index and a layer are made here, so that a change to the format cannot pass unseen."""
    (tree := served.fresh("tree")).mkdir()
    (tree / "added").write_text("added\n")
    os.mknod(tree / "old", stat.S_IFCHR)
    subprocess.run(["mkfs.erofs", "--quiet", f"{tree}.erofs", tree], check=True)
    layers = {kind: file.stem[7:] for kind, file in reversed(served.layers("base"))}
    added = store(served, tree.with_suffix(".erofs").read_bytes(), "layer")
    body = (f"source registry.example.com/a:1\nlayer sha256:{layers['layer']}\n"
            f"layer sha256:{added}\nown sha256:{layers['own']}\nplain sha256:{layers['plain']}\n")
    for version in "12":
        digest = store(served, f"glovebox-layers {version}\n{body}".encode(), "index")
        (served.path / f"v{version}").symlink_to(f"sha256-{digest}.index")
    with served.api.start_run(image="v1") as run:
        assert run.sh("cat /added; ls /old")["stdout"] == "added\n"
    with served.api.start_run(image="v2") as run:
        reply = run.tool("sandbox.run_command", command=["env"])
        assert "a later Glovebox" in reply.error(422, "execution_rejected")

    wait_for(lambda: served.image("rm", "v1").returncode == 0, "the sandbox to end")
    assert (served.path / f"sha256-{added}.layer").exists()
    assert served.image("rm", "v2").returncode == 0
    assert not (served.path / f"sha256-{added}.layer").exists()


def test_a_list_is_imported_once(images):
    def import_list(text):
        (images.directory / "list").write_text(text)
        done = images.image("import", "--list", "list")
        return done.returncode, done.stdout.decode().split()[::2], done.stderr.decode()

    images.layout(COMMON).copy_to(f"oci-archive:{images.directory}/Local.tar")
    with registry(images.directory) as host:
        for reference in ("team/app:1", "other/app:1"):
            images.layout(COMMON).copy_to(f"docker://{host}/{reference}")
        good = f"# Tasks\n{host}/team/app:1\n\n./Local.tar\r\n{host}/other/app:1 mine # why\n"
        status, made, said = import_list(f"{host}/missing\n{good}")
        assert (status, made) == (1, ["app-1", "local", "mine"]) and "1 of 4 images" in said
    status, made, said = import_list(f"{good}docker://{host}/other/app:1")
    assert (status, made, said.count("Skipped")) == (0, ["app-1", "local", "mine", "mine"], 4)
    assert "the name of another image" in import_list(f"{host}/third/app:1")[2]
    for faulty in ("./Local.tar a\n./b B", "./Local.tar a\n./b b c", "./Local.tar a\n./b a"):
        status, made, said = import_list(faulty)
        assert (status, made) == (1, []) and "list:2" in said
    assert images.image("import", "--list", "list", "extra").returncode == 2


def test_an_import_is_flat_on_request_for_a_microvm_and_on_overlayfs(images):
    source, config = images.layout(*SERVICE).path, images.directory / "glovebox.yaml"
    images.add(source, "--flat")
    subprocess.run(["fsck.erofs", f"--extract={images.directory}/flat", "--preserve",
                    images.path / "a"], check=True)
    key = (images.directory / "flat/data/key").stat()
    assert (key.st_uid, stat.S_IMODE(key.st_mode)) == (0, 0o644)

    on_overlayfs = altered(f"""cd {images.directory}; mkdir upper work
        mount -t overlay -o lowerdir=images,upperdir=upper,workdir=work none images""")
    done = glovebox("image", "import", "--config", config, source, "b", prefix=on_overlayfs)
    assert done.returncode == 0 and os.readlink(images.directory / "upper/b").endswith(".erofs")

    config.write_text("sandbox: {image_dir: images, mechanism: microvm}")
    images.add(source, name="c")
    assert os.readlink(images.path / "c").endswith(".erofs")


@pytest.mark.long
def test_limits_of_depth_and_number(images):
    assert "over 200 deep" in images.refuses(images.layout([entry("d/" * 210 + "f")]).path)
    assert "over 500 layers" in images.refuses(images.layout(*[[entry("f")]] * 501).path)


@pytest.mark.long
def test_a_layered_image_runs_in_a_microvm(served, start_server):
    server = start_server({"sandbox": {**MICROVM, "image_dir": str(served.path)}})
    with server.api.start_run() as run:
        result = run.sh("cat /data/key /data/open; /root/tool; echo 1 >f; cat f; touch /new")
        assert result["stdout"] == "key\nopen\nfound\n1\n" and "Read-only" in result["stderr"]


@pytest.mark.long
def test_imports_and_removals_at_once_lose_no_layer(images):
    def churn(name):
        source = sources[name]
        for _ in range(10):
            images.add(source, name=name)
            assert all(file.exists() for _, file in images.layers(name))
            assert images.image("rm", name).returncode == 0

    sources = {name: images.layout(COMMON, [entry(name)]).path for name in "abcd"}
    with ThreadPoolExecutor(len(sources)) as pool:
        list(pool.map(churn, sources))
    assert os.listdir(images.path) == []
