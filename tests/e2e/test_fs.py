"""The fs routes, which act as the user."""

import http.client
import io
import random
import subprocess
import tarfile

import pytest

from harness.api import output
from harness.fs import Fs, archive
from harness.openapi import DocumentedApi
from harness.waiting import wait_for

MIB = 1 << 20
DIRECTORY = {"type": tarfile.DIRTYPE, "mode": 0o755}


def link(target, kind=tarfile.SYMTYPE):
    return {"type": kind, "linkname": target}


def file_servers(run):
    return run.sh("grep -lx glovebox-files /proc/[0-9]*/comm | cut -d/ -f3")["stdout"].split()


@pytest.fixture
def fs(run):
    return Fs(run)


def test_each_operation_works_as_documented_and_is_audited(server):
    with DocumentedApi(server.url).start_run() as run:
        fs, data = Fs(run), random.randbytes(3 * MIB + 1)
        entry = fs.put("/tmp/a/b c", data, mode="750").ok()
        assert (entry["path"], entry["kind"], entry["size_bytes"], entry["mode"], entry["trust"]) \
            == ("/tmp/a/b c", "file", len(data), 0o750, "EXTERNAL_UNTRUSTED")
        assert entry["uid"] == int(output(run.sh("ln -s '/tmp/a/b c' link; id -u")))
        got = fs.get("./link")
        assert got.body == data and got.headers["Glovebox-File-Mode"] == "750"
        assert got.headers["Glovebox-Trust"] == "EXTERNAL_UNTRUSTED"
        assert fs.get("link", "/stat").ok()["link_target"] == "/tmp/a/b c"
        assert fs.get("link", "/stat", follow="true").ok()["kind"] == "file"
        assert b"MemTotal" in fs.get("/proc/meminfo").body
        assert fs.request("POST", "/mkdir", "d/e/").ok()["path"] == "/workspace/d/e"
        assert fs.put("d/\\xff", b"").ok()["path"] == "/workspace/d/\\xff"
        assert fs.request("POST", "/move", "link", to="d/e/l").ok()["path"] == "/workspace/d/e/l"
        for query, paths, truncated in (({}, ["d"], False),
                                        ({"depth": 3}, ["d", "d/e", "d/e/l", "d/\\xff"], False),
                                        ({"depth": 3, "limit": 2}, ["d", "d/e"], True)):
            listing = fs.get("", "/list", **query).ok()
            assert [each["path"] for each in listing["entries"]] == [
                f"/workspace/{path}" for path in paths]
            assert listing["truncated"] == truncated
        assert "not empty" in fs.delete("d").error(400, "bad_request")
        fs.delete("d", recursive="true").ok()
        assert output(run.sh("ls -A . /tmp/a")) == ".:\n\n/tmp/a:\nb c\n"
        assert {call["tool"] for call in run.audit()} >= {
            "fs.put", "fs.get", "fs.stat", "fs.mkdir", "fs.move", "fs.list", "fs.delete"}
    assert b'glovebox_fs_bytes_total{direction="in"}' in server.api.request("GET", "/metrics").body


def test_refusals_say_why_and_lose_nothing(fs, run):
    run.sh("mkfifo pipe; mkdir d; echo x >kept; echo x >closed; chmod 0 closed; truncate -s 1T big")
    fs.get("none").error(404, "not_found")
    for path in ("closed", "/proc/self/mem"):
        fs.get(path).error(403, "forbidden")
    fs.put("/etc/new", b"x").error(403, "forbidden")
    for path in ("pipe", "/dev/zero"):
        assert "regular file" in fs.get(path).error(400, "bad_request")
        assert "regular file" in fs.put(path, b"x").error(400, "bad_request")
    assert "directory" in fs.get("d").error(400, "bad_request")
    assert "slash" in fs.put("new/", b"x").error(400, "bad_request")
    fs.get("big").error(413, "too_large")
    fs.get("kept", user="root").error(400, "bad_request")
    fs.put("kept", b"", mode="4755").error(400, "bad_request")
    fs.request("POST", "/mkdir", "kept").error(400, "bad_request")
    assert "run mv" in fs.request("POST", "/move", "kept", to="/tmp/k").error(400, "bad_request")
    for path in ("", ".", "/", "/workspace", "d/.."):
        assert fs.delete(path, recursive="true").status in (400, 403)
    assert fs.get("kept").body == b"x\n"


def test_a_write_obeys_modes_and_hard_links_where_an_edit_replaces_the_file(fs, run):
    run.sh("echo old | tee locked >one; chmod 444 locked; ln one two")
    fs.put("locked", b"new").error(403, "forbidden")
    fs.put("one", b"n").ok()
    assert fs.get("two").body == b"n"
    run.tool("workspace.edit_text", path="locked", old="old", new="new").ok()
    run.tool("workspace.edit_text", path="one", old="n", new="m").ok()
    assert output(run.sh("stat -c %a locked; cat locked one two")) == "444\nnew\nmn"


def test_an_upload_that_is_cut_short_leaves_no_part_of_a_file(fs, run):
    def names():
        return [entry["path"] for entry in fs.get(".", "/list").ok()["entries"]]
    fs.put("old", b"whole").ok()
    tree = archive(("new", bytes(2 * MIB)))
    for route, path in (("", "old"), ("", "new"), ("/tree", ".")):
        connection = run.api.send("PUT", fs.url(route, path), tree[:MIB],
                                  {"Content-Length": str(len(tree))})
        wait_for(lambda: path == "old" or len(names()) == 2, "the upload")
        connection.close()
        wait_for(lambda: all(call["outcome"] for call in run.audit()), "the call to end")
        wait_for(lambda: names() == ["/workspace/old"], "the part to go")
    assert fs.get("old").body == b"whole"


@pytest.mark.parametrize("route, path", [("", "d/new"), ("/tree", "d")])
def test_an_upload_that_is_cut_short_spares_its_retry(fs, run, route, path):
    body = archive(("new", bytes(2 * MIB)))
    stalled = run.api.send("PUT", fs.url(route, path), body[:MIB],
                           {"Content-Length": str(len(body))})
    wait_for(lambda: run.sh("ls -A d")["stdout"], "the upload")
    fs.put(path, body, route).ok()
    stalled.close()
    wait_for(lambda: not file_servers(run), "the first upload to end")
    size = 2 * MIB if route else len(body)
    assert output(run.sh("ls -A d; stat -c %s d/new")) == f"new\n{size}\n"


def test_a_write_lands_in_the_file_that_is_there_when_it_ends(fs, run):
    fs.put("f", b"old").ok()
    upload = run.api.send("PUT", fs.url("", "f"), b"n", {"Content-Length": "3"})
    wait_for(lambda: file_servers(run), "the upload")
    output(run.sh("echo other >g; mv g f"))
    upload.send(b"ew")
    assert upload.getresponse().status == 200 and fs.get("f").body == b"new"


def test_an_archive_that_stops_between_entries_is_not_whole(fs):
    body = archive(("a", b"x"), ("b", b"y"))
    assert "tar archive" in fs.put("d", body[:1024], "/tree").error(400, "bad_request")
    assert fs.put("d", body[:2560], "/tree").ok()["entry_count"] == 2


@pytest.mark.parametrize("form", ["gnu", "pax"])
def test_a_file_that_ends_in_a_hole_keeps_its_size(fs, tmp_path, form):
    starts = {"none": b"", "piece": b"x" * 65536, "short": b"x"}
    for name, start in starts.items():
        with open(tmp_path / name, "wb") as file:
            file.write(start)
            file.truncate(MIB)
    tree = subprocess.check_output(["tar", "-C", tmp_path, "-cSH", form, "."])
    assert len(tree) < MIB
    fs.put("d", tree, "/tree").ok()
    for name, start in starts.items():
        body = fs.get(f"d/{name}").body
        assert (len(body), body.rstrip(b"\0")) == (MIB, start)


@pytest.mark.parametrize("top", ["/tmp/t", "/workspace/t"], ids=["guest", "keeper"])
def test_a_tree_goes_in_and_comes_out(fs, run, top):
    data, long = random.randbytes(MIB), "é" * 100 + "/" + "n" * 200
    tree = archive(("./", b"", DIRECTORY), ("./ro", b"", {**DIRECTORY, "mode": 0o555}),
                   ("ro/run", data, {"mode": 0o4755, "mtime": 1234}), (long, b"x"),
                   ("soft", b"", link("/etc/passwd")), ("hard", b"", link(long, tarfile.LNKTYPE)))
    for _ in range(2):
        result = fs.put(top, tree, "/tree").ok()
        assert (result["entry_count"], result["byte_count"]) == (5, MIB + 1)
    assert output(run.sh(f"cd {top}; mkfifo pipe; stat -c %a ro ro/run; stat -c %h hard")) \
        == "555\n755\n2\n"
    with tarfile.open(fileobj=io.BytesIO(fs.get(top, "/tree").body)) as tar:
        assert tar.getnames() == ["hard", "ro", "ro/run", "soft", "é" * 100, long]
        assert tar.extractfile("ro/run").read() == data and tar.getmember("ro/run").mtime == 1234
        assert tar.getmember("soft").linkname == "/etc/passwd"


@pytest.fixture(params=["true", "sleep 600 &"], ids=["keeper", "guest"])
def either_unpacker(request, run):
    """The keeper unpacks a tree unless the sandbox has a process."""
    run.sh(request.param)


def test_an_uploaded_tree_has_the_users_access(fs, run, either_unpacker):
    run.sh("mkdir -p locked closed/in; chmod 555 locked; chmod 0 closed; ln -s /tmp away; : >file")
    tree = archive(("d/f", b"x", {"mode": 0o666}))
    for top in ("locked", "closed/in"):
        fs.put(top, tree, "/tree").error(403, "forbidden")
    fs.put("file", tree, "/tree").error(400, "bad_request")
    for top in ("away/t", "new/t"):
        fs.put(top, tree, "/tree").ok()
    result = run.sh("stat -c %a:%u /tmp/t/d/f new new/t/d/f; id -u")
    *entries, user = output(result).split()
    assert entries == [f"{mode}:{user}" for mode in (666, 755, 666)]
    assert [change["path"] for change in result["files_changed"]] == ["new/t/d/f"]
    assert run.tool("workspace.read_text", path="new/t/d/f").ok()["trust"] == "EXTERNAL_UNTRUSTED"


def test_an_uploaded_tree_writes_nothing_outside_its_target(fs, run, either_unpacker):
    run.sh("mkdir in out; echo safe >out/f; ln -s ../out in/old; ln -s ../out/f in/soft;"
           "ln out/f in/hard")
    for entries in ([("../out/f", b"x")], [("/workspace/out/f", b"x")], [("old/f", b"x")],
                    [("new", b"", link("../out")), ("new/f", b"x")],
                    [("old", b"", {**DIRECTORY, "mode": 0o700})],
                    [("h", b"", link("../out/f", tarfile.LNKTYPE))],
                    [("h", b"", link("old/f", tarfile.LNKTYPE))],
                    [("pipe", b"", {"type": tarfile.FIFOTYPE})],
                    [("a", b"", {"pax_headers": {"comment": "x" * 2 * MIB}})]):
        assert fs.put("in", archive(*entries), "/tree").status == 400, entries[-1][:2]
    for body in (b"", b"no archive" * 100, archive(("cut", bytes(9000)))[:5000]):
        assert "tar archive" in fs.put("in", body, "/tree").error(400, "bad_request")
    fs.put("in", archive(("soft", b"x"), ("hard", b"x")), "/tree").ok()
    assert output(run.sh("ls out; cat out/f; stat -c %a out")) == "f\nsafe\n755\n"


def test_a_download_that_is_cut_short_does_not_look_whole(fs, run):
    run.sh("echo x | tee a >b; chmod 0 b")
    with pytest.raises(http.client.IncompleteRead) as cut:
        fs.get(".", "/tree")
    listed = subprocess.run(["tar", "t"], input=cut.value.partial, capture_output=True)
    assert listed.stdout == b"a\n" and listed.returncode != 0
    assert run.ended_calls()[0]["outcome"] == "forbidden"


def test_an_upload_that_fills_the_volume_kills_no_command(server):
    with server.api.start_run(limits={"workspace_bytes": 16 * MIB}) as run:
        command = run.start("until [ -d go ]; do sleep 0.05; done")
        Fs(run).put("big", bytes(40 * MIB)).error(507, "quota_exceeded")
        wait_for(lambda: Fs(run).request("POST", "/mkdir", "go").status == 200, "room")
        assert command.result()["exit_code"] == 0


def test_a_watch_follows_a_tree_or_a_file(fs, run):
    fs.put("d/f", b"").ok()
    tree, file = fs.watch(".", recursive="true"), fs.watch("d/f")
    for script, path, change in (("echo >>d/f", "d/f", "MODIFIED"),
                                 ("mkdir -p n/m; : >n/m/g", "n/m/g", "CREATED"),
                                 ("mv n o", "o/m/g", "CREATED"), ("rm o/m/g", "o/m/g", "DELETED")):
        run.sh(script)
        assert ("change", {"path": f"/workspace/{path}", "change": change}) in tree
    assert next(file) == ("change", {"path": "/workspace/d/f", "change": "MODIFIED"})
    file.close()
    run.post("suspend").ok()
    assert list(tree)[-1][0] == "error"
    tree.close()


def test_operations_are_capped_and_count_towards_no_pids_max(server):
    with server.api.start_run(limits={"pids_max": 16}) as run:
        fs = Fs(run)
        watches = [fs.watch(".") for _ in range(32)]
        assert "32 fs operations" in fs.get(".", "/stat").error(503, "execution_unavailable")
        assert output(run.sh("sleep 0.3; echo alive")) == "alive\n"
        watches.pop().close()
        wait_for(lambda: fs.get(".", "/stat").status == 200, "a free place")
        for watch in watches:
            watch.close()


@pytest.mark.long
def test_a_stopped_server_holds_nothing_of_the_guests_and_goes_after_its_client(fs, run):
    descriptors = fs.get("/proc/self/fd", "/list")
    assert descriptors.status == 403 or len(descriptors.ok()["entries"]) <= 2
    watch = fs.watch(".")
    (pid,) = file_servers(run)
    output(run.sh(f"kill -STOP {pid}"))
    watch.close()
    wait_for(lambda: not file_servers(run), "the server to be killed")
