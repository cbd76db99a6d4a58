"""The workspace tools and the files routes, on the real volume."""

import hashlib
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

TRUSTED, UNTRUSTED = "INTERNAL_TOOL", "EXTERNAL_UNTRUSTED"


def write(run, path, content):
    return run.tool("workspace.write_text", path=path, content=content).ok()


def read(run, path, **lines):
    return run.tool("workspace.read_text", path=path, **lines).ok()


def edit(run, path, old, new):
    return run.tool("workspace.edit_text", path=path, old=old, new=new)


def test_text_is_written_and_read_by_lines(run):
    text = "one\ntwö\r\n\0three"
    written = write(run, "a/b.txt", text)
    assert written == {"path": "a/b.txt", "created": True, "byte_count": 16, "trust": TRUSTED,
                       "checksum": hashlib.sha256(text.encode()).hexdigest()}
    assert not write(run, "a/b.txt", text)["created"]
    assert read(run, "a/b.txt")["content"] == text
    part = read(run, "a/b.txt", start_line=2, end_line=2)
    assert (part["content"], part["line_count"]) == ("twö\r\n", 3)
    assert part["checksum"] == written["checksum"]
    assert read(run, "a/b.txt", start_line=4)["content"] == ""
    write(run, "empty", "")
    assert read(run, "empty")["line_count"] == 0
    run.tool("workspace.read_text", path="a").error(400, "tool_validation")
    run.tool("workspace.read_text", path="none").error(404, "not_found")


def test_a_long_file_is_cut_between_characters(run):
    run.put("long", "€".encode() * 400000 + b"\nlast\xff").ok()
    start = read(run, "long")
    assert start["truncated"] and start["content"] == "€" * ((1 << 20) // 3)
    assert read(run, "long", start_line=2)["content"] == "last\ufffd"
    run.sh("truncate -s 1T sparse")
    run.tool("workspace.read_text", path="sparse").error(413, "too_large")


def test_an_edit_needs_exactly_one_match(run):
    run.put("a", b"aaa\r\nb\r\nc b\xff", "?mode=755").ok()
    for old, words in (("z", "does not occur"), ("b", "lines 2 and 3"), ("aa", "more than once"),
                       ("aaa\nb", r"\r\n"), ("", "empty")):
        assert words in edit(run, "a", old, "x").error(400, "tool_validation")
    edit(run, "a", "c b", "").ok()
    after = run.get("a")
    assert (after.body, after.headers["Glovebox-File-Mode"]) == (b"aaa\r\nb\r\n\xff", "755")


def test_parallel_edits_lose_nothing(run):
    write(run, "a", "abcdefgh")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda letter: edit(run, "a", letter, letter.upper()).ok(), "abcdefgh"))
    assert read(run, "a")["content"] == "ABCDEFGH"


def test_only_what_the_tools_wrote_is_trusted(run):
    def label(path):
        result = read(run, path)
        return result["provenance"], result["trust"]

    def listing_trust():
        return run.tool("workspace.list_files", recursive=True).ok()["trust"]
    write(run, "d/a", "mine")
    assert edit(run, "d/a", "mine", "still mine").ok()["trust"] == TRUSTED
    assert (label("d/a"), listing_trust()) == (("tool_written", TRUSTED), TRUSTED)
    run.command("mkdir", "a name is content")
    assert listing_trust() == UNTRUSTED
    run.sh("echo theirs >>d/a")
    assert edit(run, "d/a", "theirs\n", "").ok()["trust"] == UNTRUSTED
    assert label("d/a") == ("sandbox_written", UNTRUSTED)
    run.put("upload", b"x").ok()
    assert label("upload") == ("unknown", UNTRUSTED)


def test_a_listing_is_ordered_and_bounded(run):
    run.sh("mkdir d; printf abc >B; ln -s B link; cd d; seq 1001 | xargs touch")
    top = run.tool("workspace.list_files").ok()
    assert [tuple(entry.values()) for entry in top["entries"]] == [
        ("B", "file", 3), ("d", "directory", 0), ("link", "symlink", 0)]
    inner = run.tool("workspace.list_files", path="d").ok()
    assert (len(inner["entries"]), inner["truncated"], top["truncated"]) == (1000, True, False)


@pytest.mark.parametrize("size", [0, 20_000_001])
def test_bytes_go_in_and_out_exactly(run, size):
    data, name = random.Random(size).randbytes(size), 'd/報告 "é"+?#%.txt'
    assert run.put(name, data).ok() == {"path": name, "created": True, "byte_count": size,
                                        "checksum": hashlib.sha256(data).hexdigest()}
    reply = run.get(name)
    assert reply.body == data and reply.headers["Content-Length"] == str(size)


def test_uploads_can_be_programs_directories_and_links(run):
    run.put("tool", b"#!/bin/sh\necho ran", "?mode=755").ok()
    run.put("empty", b"", "?kind=directory").ok()
    run.put("link", b"tool", "?kind=symlink").ok()
    assert run.sh("./link && rmdir empty && readlink link")["stdout"] == "ran\ntool\n"


def test_a_name_that_is_not_utf8_goes_back_as_it_was_shown(run):
    (change,) = run.sh(r"printf x >$(printf 'a\377')")["files_changed"]
    assert change["path"] == r"a\xff"
    assert run.get(change["path"]).body == b"x" and read(run, change["path"])["content"] == "x"


def test_a_link_out_of_the_workspace_is_not_followed(run):
    run.sh("ln -s /etc out")
    for reply in (run.get("out/passwd"), run.put("out/new", b"x"),
                  run.tool("workspace.list_files", path="out"),
                  run.tool("sandbox.run_command", command=["ls"], working_directory="out")):
        reply.error(400, "tool_validation")


def test_an_upload_that_overfills_the_workspace_leaves_nothing(server):
    with server.api.start_run(limits={"workspace_bytes": 64 << 20}) as run:
        run.put("big", (b"x" * (1 << 20) for _ in range(80))).error(507, "quota_exceeded")
        assert run.tool("workspace.list_files").ok()["entries"] == []
        run.put("small", b"x" * (1 << 20)).ok()
