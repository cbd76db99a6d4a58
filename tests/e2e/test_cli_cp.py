"""`glovebox cp`: Docker's rules against a real sandbox, and hostile trees from a stand-in."""

import io
import os
import stat
import tarfile

import pytest

from harness.cli import Cli
from harness.stand_in import serving

FILE, LINK, HARD_LINK = tarfile.REGTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE

# The source, the destination, and the file that appears or the words of the refusal.
RULES = [
    ("src/f", "new", "new"), ("src/f", "file", "file"), ("src/f", "dir", "dir/f"),
    ("src", "tree", "tree/f"), ("src/", "dir/", "dir/src/f"), ("src/.", "other", "other/f"),
    ("src/f", "missing/", "!no directory"), ("src", "file", "!directory to the file"),
    ("src/f/", "dir", "!ot a directory"), ("src/f", "no/parent", "!no"), ("absent", "x", "!absent"),
]


@pytest.fixture
def cli(server, tmp_path):
    return Cli(tmp_path, GLOVEBOX_URL=server.url)


def archive(*entries):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as tar:
        for name, kind, target in entries:
            info = tarfile.TarInfo(name)
            info.type, info.linkname, info.mode, info.uid = kind, target, 0o6777, 77
            info.size = 4 if kind == FILE else 0
            tar.addfile(info, io.BytesIO(b"data"))
    return stream.getvalue()


@pytest.mark.parametrize("inward", [True, False], ids=["in", "out"])
def test_the_rules_for_files_and_directories(cli, run, tmp_path, inward):
    for name in ("src", "dir", "other"):
        (tmp_path / name).mkdir()
    (tmp_path / "src/f").write_text("data")
    (tmp_path / "file").write_text("old")
    cli.ok("cp", ".", f"{run.id}:/workspace")
    for source, destination, outcome in RULES:
        box = f"{run.id}:"
        pair = (source, box + destination) if inward else (box + source, destination)
        if outcome[0] == "!":
            assert outcome[1:] in cli.fails(1, "cp", *pair), pair
        else:
            cli.ok("cp", *pair)
            copy = run.get(outcome).body if inward else (tmp_path / outcome).read_bytes()
            assert copy == b"data"


@pytest.mark.parametrize("owner", [0, 4242], ids=["root", "sudo"])
def test_a_tree_of_roots_comes_back_the_same(cli, run, tmp_path, owner):
    cli.environment.update(SUDO_UID=str(owner), SUDO_GID=str(owner))
    name = os.fsdecode(b"\xff \\x5c \xc3\xa9" + b"n" * 150)
    (tmp_path / "a/empty").mkdir(0o700, parents=True)
    (tmp_path / "a" / name).write_text("root's")
    (tmp_path / "a" / name).chmod(0o700)
    os.utime(tmp_path / "a" / name, (0, 10**9))
    (tmp_path / "a/link").symlink_to(name)
    cli.ok("cp", "a", f"{run.id}:/tmp")
    cli.ok("cp", f"{run.id}:/tmp/a", "b")
    cli.ok("cp", f"{run.id}:/tmp/a/link", "link")
    cli.ok("cp", "-L", f"{run.id}:/tmp/a/link", "followed")
    for copy in (tmp_path / "b" / name, tmp_path / "followed"):
        status = copy.lstat()
        assert (copy.read_text(), status.st_mode, status.st_mtime) == ("root's", 0o100700, 10**9)
    assert os.readlink(tmp_path / "b/link") == os.readlink(tmp_path / "link") == name
    assert (tmp_path / "b/empty").stat().st_mode == 0o40700
    assert {path.lstat().st_uid for path in (tmp_path / "b").rglob("*")} == {owner}


def test_a_dash_is_a_tar_stream(cli, run):
    cli.ok("cp", "-", f"{run.id}:.", input=archive(("d/f", FILE, "")))
    for source, names in [("d", ["d", "d/f"]), ("./d/.", ["f"]), ("/workspace/d/f", ["f"])]:
        with tarfile.open(fileobj=io.BytesIO(cli.ok("cp", f"{run.id}:{source}", "-"))) as tar:
            assert tar.getnames() == names and tar.extractfile(names[-1]).read() == b"data"
    assert "not a directory" in cli.fails(1, "cp", "-", f"{run.id}:d/f", input=archive())
    assert "tar" in cli.fails(1, "cp", "-", f"{run.id}:.", input=b"nonsense" * 100)


@pytest.fixture
def download(tmp_path):
    """Copies a stand-in's tree to `target`. Nothing beside that may change."""
    def others():
        return {path: (path.lstat().st_ctime_ns, path.lstat().st_nlink)
                for path in tmp_path.rglob("*") if "target" not in path.parts}
    (tmp_path / "beside").mkdir()
    (tmp_path / "beside/secret").write_text("secret")
    before = others()
    with serving() as server:
        def copy(tree, destination="target"):
            server.replies = {"/stat": {"kind": "directory", "mode": 0o7777}, "/tree": tree}
            cli = Cli(tmp_path, GLOVEBOX_URL=f"http://127.0.0.1:{server.server_port}")
            done = cli("cp", "r1:d", destination, umask=0o022)
            assert others() == before and not list(tmp_path.rglob(".glovebox-*"))
            return done
        yield copy


@pytest.mark.parametrize("entries, words", [
    ([("{root}/beside/f", FILE, "")], "outside"),
    ([("../beside/f", FILE, "")], "outside"),
    ([("a/../../f\u202e", FILE, "")], r"f\xe2\x80\xae: its name"),
    ([(".", LINK, "beside"), ("f", FILE, "")], "outside"),
    ([("l", LINK, "../beside"), ("l/f", FILE, "")], "a link or a file is where"),
    ([("l", LINK, "{root}/beside"), ("l", tarfile.DIRTYPE, "")], "cannot make a directory"),
    ([("h", HARD_LINK, "../beside/secret")], "no file of the copy"),
    ([("h", HARD_LINK, "{root}/beside/secret")], "no file of the copy"),
    ([("l", LINK, "../beside"), ("h", HARD_LINK, "l/secret")], "no file of the copy"),
    ([("l", LINK, "../beside/secret"), ("h", HARD_LINK, "l")], "no file of the copy"),
    ([("c", tarfile.CHRTYPE, "")], "device"),
    ([("p", tarfile.FIFOTYPE, "")], "pipe"),
])
def test_a_hostile_tree_is_refused(download, tmp_path, entries, words):
    done = download(archive(*((name.format(root=tmp_path), kind, target.format(root=tmp_path))
                              for name, kind, target in entries)))
    assert done.returncode == 1 and words in done.stderr.decode()


def test_links_are_replaced_and_set_id_bits_dropped(download, tmp_path):
    tree = archive(("f", LINK, "../beside/secret"), ("f", FILE, ""), ("h", HARD_LINK, "f"),
                   ("h", HARD_LINK, "f"))
    assert download(tree).returncode == 0
    status = (tmp_path / "target/f").lstat()
    assert (status.st_mode, status.st_uid, status.st_nlink) == (0o100755, 0, 2)
    assert stat.S_IMODE((tmp_path / "target").stat().st_mode) == 0o755
    with tarfile.open(fileobj=io.BytesIO(download(tree, "-").stdout)) as tar:
        assert {(entry.mode, entry.uid) for entry in tar} == {(0o777, 0)}
    assert download(archive(("../f", FILE, "")), "-").returncode == 1


def test_what_was_there_is_neither_linked_to_nor_half_replaced(download, tmp_path):
    (tmp_path / "target/d").mkdir(parents=True)
    (tmp_path / "target/d/old").write_text("old")
    assert b"no file of the copy" in download(archive(("h", HARD_LINK, "old"))).stderr
    assert b"damaged" in download(archive(("old", FILE, ""))[:514]).stderr
    assert [(path.name, path.read_text()) for path in (tmp_path / "target/d").iterdir()] == [
        ("old", "old")]
