"""Files and ports in short, for each mechanism and each way to an executor."""

import io
import random
import tarfile

from .api import output
from .fs import Fs, archive
from .ports import ECHO, send_all, start_servers, tunnel
from .upgrade import DATA, END


def check_files(run):
    fs, data = Fs(run), random.randbytes(300_000)
    for content in (data, data[:70_000]):
        assert fs.put("/tmp/a/b", content).ok()["size_bytes"] == len(content)
        assert fs.get("/tmp/a/b").body == content
    fs.put("/etc/new", b"x").error(403, "forbidden")
    fs.put("tree", archive(("d/f", data)), "/tree").ok()
    assert fs.delete("/workspace", recursive="true").status in (400, 403)
    result = run.sh("ln -s /tmp tree/out; [ -O tree/d/f ]")
    assert (output(result), [change["path"] for change in result["files_changed"]]) \
        == ("", ["tree/d/f"])
    fs.put("tree", archive(("out/f", b"x")), "/tree").error(400, "bad_request")
    with tarfile.open(fileobj=io.BytesIO(fs.get("tree", "/tree").body)) as tar:
        assert tar.getnames() == ["d", "d/f", "out"] and tar.extractfile("d/f").read() == data


def check_watcher(run):
    """The watch is all that runs in the sandbox, and hears of what the host writes."""
    watch = Fs(run).watch("tree", recursive="true")
    for path, change in (("tree/d/f", "MODIFIED"), ("tree/new/g", "CREATED")):
        run.tool("workspace.write_text", path=path, content="text").ok()
        assert ("change", {"path": f"/workspace/{path}", "change": change}) in watch
    watch.close()
    assert run.tool("workspace.read_text", path="tree/d/f").ok()["trust"] == "INTERNAL_TOOL"
    result = run.sh("cd tree; ls -A d new; cat d/f")
    assert (output(result), result["files_changed"]) == ("d:\nf\n\nnew:\ng\ntext", [])


def check_tunnel(run):
    data = random.randbytes(100_000)
    with tunnel(start_servers(run), ECHO) as frames:
        send_all(frames, data)
        *pieces, last = frames
    assert {kind for kind, _ in pieces} == {DATA} and last == (END, b"")
    assert b"".join(piece for _, piece in pieces) == data


def check_files_and_ports(run):
    check_files(run)
    check_watcher(run)
    check_tunnel(run)
