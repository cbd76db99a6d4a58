"""An inotify watcher inside the sandbox hears of every write to the workspace."""

import os
import signal

from harness.api import output
from harness.executor import Executor
from harness.fs import Fs, archive
from harness.storage import sha256
from harness.waiting import wait_for

WATCHER = """
import ctypes, os, struct, sys
libc = ctypes.CDLL(None)
events = libc.inotify_init()
NAMES = {2: "MODIFY", 8: "CLOSE_WRITE", 0x80: "MOVED_TO", 0x100: "CREATE"}
watched = {libc.inotify_add_watch(events, path.encode(), sum(NAMES)): path for path in sys.argv[1:]}
print("ready")
while block := os.read(events, 65536):
    while block:
        watch, mask, _, size = struct.unpack_from("iIII", block)
        name, block = block[16:16 + size].rstrip(b"\\0").decode(), block[16 + size:]
        print(watched[watch], name, NAMES.get(mask & 0xffff))
"""


class Watcher:
    def __init__(self, run, *paths):
        self.run = run
        self.id = run.tool("process.start", command=["python3", "-uc", WATCHER, *paths]) \
            .ok()["process_id"]
        self.changed = []
        self.hear("ready")

    def hear(self, *lines):
        heard = ""
        while not set(lines) <= set(heard.split("\n")):
            read = self.run.tool("process.read", process_id=self.id, wait_seconds=20).ok()
            assert read["stdout"], (lines, heard, read)
            heard += read["stdout"]
            self.changed += read["files_changed"]


def write(run, path, content):
    run.tool("workspace.write_text", path=path, content=content).ok()


def test_a_watcher_of_a_directory_hears_of_every_kind_of_write(run):
    watcher = Watcher(run, ".")
    write(run, "a", "one")
    watcher.hear(". a MOVED_TO", ". a MODIFY", ". a CLOSE_WRITE")
    run.tool("workspace.edit_text", path="a", old="one", new="two").ok()
    watcher.hear(". a MOVED_TO")
    artifact = run.tool("artifact.export", path="a").ok()["artifact_id"]
    run.tool("artifact.import", artifact_id=artifact, path="imported").ok()
    watcher.hear(". imported MOVED_TO")
    for path, body, query, line in (("b", b"x", "?mode=444", ". b MODIFY"),
                                    ("c/d/e", b"x", "", ". c CREATE"),
                                    ("f", b"", "?kind=directory", ". f CREATE"),
                                    ("g", b"a", "?kind=symlink", ". g MOVED_TO")):
        run.put(path, body, query).ok()
        watcher.hear(line)
    result = run.sh("ls -A; cat a; stat -c ' %h %a' a b c")
    assert output(result) == "a\nb\nc\nf\ng\nimported\ntwo 1 644\n 1 444\n 3 755\n"
    assert watcher.changed + result["files_changed"] == []
    assert run.tool("workspace.read_text", path="a").ok()["trust"] == "INTERNAL_TOOL"


def test_a_watcher_of_a_file_hears_of_each_write_without_watching_again(run):
    write(run, "a", "0")
    watcher = Watcher(run, "a")
    write(run, "a", "1")
    watcher.hear("a  MODIFY", "a  CLOSE_WRITE")
    for version in "23":
        write(run, "a", version)
        watcher.hear("a  MODIFY")


def test_a_watcher_that_starts_during_the_upload_of_a_tree_hears_of_the_rest(run):
    run.sh("mkdir t; echo old >t/old")
    files = {"first": os.urandom(1 << 20), "old": b"new", "d/deep": b"x"}
    tree = archive(*((name, data, {"mtime": 1234}) for name, data in files.items()))
    half = len(tree) // 2
    upload = run.api.send("PUT", Fs(run).url("/tree", "t"), tree[:half],
                          {"Content-Length": str(len(tree))})
    wait_for(lambda: run.get("t/first").status == 200, "the upload")
    assert output(run.sh("! grep -x glovebox-files /proc/[0-9]*/comm")) == ""
    watcher = Watcher(run, "t")
    upload.send(tree[half:])
    assert upload.getresponse().status == 200
    result = run.sh("cd t; ls -A; stat -c %Y first old d/deep")
    assert output(result).split() == ["d", "first", "old", "1234", "1234", "1234"]
    latest = {each["path"]: each["sha256"] for each in result["files_changed"]}
    assert latest == {f"t/{name}": sha256(data) for name, data in files.items()}
    watcher.hear("t first MOVED_TO", "t old MOVED_TO", "t d CREATE")


def test_a_write_lands_although_the_guest_cannot_rename(run):
    run.sh("mkdir d; echo old >d/a; chmod 555 d; sleep 600 &")
    write(run, "d/a", "new")
    result = run.sh("ls -A d; cat d/a")
    assert (output(result), result["files_changed"]) == ("a\nnew", [])


def test_a_write_lands_although_the_guest_does_not_answer(server, run):
    run.sh("sleep 600 &")
    executor = Executor(server)
    kernel = executor.footprint(executor.handle_of(run)).kernel
    os.kill(kernel, signal.SIGSTOP)
    try:
        for content in ("one", "two"):
            write(run, "d/a", content)
            assert run.get("d/a").body == content.encode()
    finally:
        os.kill(kernel, signal.SIGCONT)
    result = run.sh("ls -A d; cat d/a")
    assert (output(result), result["files_changed"]) == ("a\ntwo", [])
