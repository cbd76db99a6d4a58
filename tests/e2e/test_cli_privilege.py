"""A client that root starts is not root by the time it reads anything from a sandbox."""

import contextlib
import json
import os
import stat
from pathlib import Path

import pytest

from harness.cli import Cli
from harness.server import descendants, open_files, program_of
from harness.waiting import wait_for

NOBODY = 65534
FILE_CAPABILITIES = 0b1011  # CAP_CHOWN, CAP_DAC_OVERRIDE and CAP_FOWNER


def identity(pid):
    """The user ids, the group ids and the permitted capabilities of a process."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    status = {name: values.split() for name, values in (line.split(":", 1) for line in lines)}
    return ({*map(int, status["Uid"])}, {*map(int, status["Gid"] + status["Groups"])},
            int(status["CapPrm"][0], 16))


def brokers(pid):
    """Those that are confined to a directory, by that directory."""
    roots = {}
    for child in descendants(pid):
        with contextlib.suppress(FileNotFoundError):  # One that has done its work may be leaving.
            if program_of(child) == "glovebox":
                roots[Path(os.readlink(f"/proc/{child}/root"))] = child
    return {root: child for root, child in roots.items() if root != Path("/")}


@pytest.fixture
def places(tmp_path):
    """An input and an output directory that only root can use."""
    for name in ("in", "out"):
        (tmp_path / name).mkdir(0o700)
    (tmp_path / "in/data").write_text("root's")
    (tmp_path / "in/data").chmod(0o600)
    return tmp_path / "in", tmp_path / "out"


@pytest.mark.parametrize("private", [False, True], ids=["shared", "private"])
@pytest.mark.parametrize("sudo", [False, True], ids=["root", "sudo"])
def test_run_reads_the_sandbox_without_root(server, tmp_path, places, private, sudo):
    variables = {"SUDO_UID": "4242", "SUDO_GID": "4242"} if sudo else {}
    cli = Cli(tmp_path, **variables, **({} if private else {"GLOVEBOX_URL": server.url}))
    user, owner = (4242, 4242) if sudo else (NOBODY, 0)
    reading, writing = os.pipe()
    with cli.start("run", *(["--config", "/dev/null"] if private else []), "-i", "--in", "in",
                   "--out", "out", "sh", "-c", "echo y; read _; mkdir d; cp in/data d",
                   stdin=reading) as process, open(writing, "w") as stdin:
        os.close(reading)
        assert process.stdout.readline() == b"y\n"
        assert identity(process.pid) == ({user}, {user}, 0)
        writer = brokers(process.pid)[places[1]]
        assert identity(writer) == ({user}, {user}, FILE_CAPABILITIES)
        assert "Seccomp:\t2" in Path(f"/proc/{writer}/status").read_text()
        assert [path.resolve() for path in Path(f"/proc/{writer}/fd").iterdir()
                if path.is_dir()] == [places[1]]
        stdin.close()
        assert cli.wait(process).returncode == 0
    made = places[1] / "d/data"
    assert made.read_text() == "root's"
    assert {(path.stat().st_uid, path.stat().st_gid) for path in (made, made.parent)} == {
        (owner, owner)}


def test_mcp_reads_roots_folder_without_root(server, tmp_path, places):
    cli = Cli(tmp_path, GLOVEBOX_URL=server.url)
    reading, writing = os.pipe()
    with cli.start("mcp", "--in", "in", "--out", "out", stdin=reading) as process, \
            open(writing, "w") as stdin:
        os.close(reading)

        def call(name, **arguments):
            print(json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call",
                              "params": {"name": name, "arguments": arguments}}), file=stdin,
                  flush=True)
            return json.loads(process.stdout.readline())["result"]["structuredContent"]
        assert call("folder_copy_in", path=".")["byte_count"] == 6
        assert call("artifact_export", path="data")["saved_as"] == "data"
        assert identity(process.pid) == ({NOBODY}, {NOBODY}, 0)
        assert {root: identity(pid)[0] for root, pid in brokers(process.pid).items()} == {
            place: {NOBODY} for place in places}
    assert (places[1] / "data").read_text() == "root's"


def test_an_artifact_is_read_without_root(server, tmp_path, places):
    cli = Cli(tmp_path, GLOVEBOX_URL=server.url)
    content = os.urandom(2**20)
    artifact = cli.ok("artifact", "put", "--quiet", "-", input=content).decode().strip()
    with cli.start("artifact", "get", "--quiet", artifact) as process:
        process.stdout.read(1)
        assert identity(process.pid) == ({NOBODY}, {NOBODY}, 0)
    cli.ok("artifact", "get", "--quiet", "--out", "in/data", artifact)
    status = (places[0] / "data").stat()
    assert (status.st_uid, stat.S_IMODE(status.st_mode)) == (0, 0o600)
    assert (places[0] / "data").read_bytes() == content


@pytest.mark.parametrize("prefix", [["setpriv", "--bounding-set=-all"],
                                    ["unshare", "--map-root-user"]], ids=lambda words: words[0])
def test_a_root_that_can_become_nobody_else_still_works(server, tmp_path, prefix):
    Cli(tmp_path, GLOVEBOX_URL=server.url).ok("run", "--out", "out", "touch", "a", prefix=prefix)
    assert (tmp_path / "out/a").stat().st_uid == 0


def test_a_killed_client_leaves_no_broker_and_no_private_server(tmp_path, places):
    with Cli(tmp_path).start("run", "--config", "/dev/null", "--in", "in", "--out", "out",
                             "sh", "-c", "echo y; sleep 600") as process:
        assert process.stdout.readline() == b"y\n"
        started = descendants(process.pid)
        held = [Path(target) for pid in started for target in open_files(pid).values()]
        (directory,) = {path for path in held if path.name.startswith("glovebox-private-")}
    wait_for(lambda: not any(map(program_of, started)) and not directory.exists(), "all to go")
