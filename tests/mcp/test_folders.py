"""--in and --out: copies, confined to their folders."""

import json
import os
import random

import pytest

from harness.mcp import Stdio, failure, structure


@pytest.fixture
def home(tmp_path):
    (tmp_path / "in/data/empty").mkdir(parents=True)
    (tmp_path / "secret").write_text("canary")
    return tmp_path


@pytest.fixture
def mcp(server, home):
    with Stdio(server, "--in", "~/in", "--out", "~/out", HOME=str(home)) as started:
        yield started


def saved(home):
    return {path.name: path.read_bytes() for path in (home / "out").iterdir()}


def test_without_the_options_there_are_no_folder_tools(server):
    with Stdio(server) as mcp:
        assert "folder" not in json.dumps([tool["name"] for tool in
                                           mcp.ask("tools/list")["result"]["tools"]])
        assert mcp.ask("tools/call", name="folder_list_files")["error"]["code"] == -32602


def test_a_file_goes_in_and_comes_out(mcp, home):
    name, data = 'Q3 報告 "é" 100%.xlsx', random.Random(1).randbytes(3 << 20)
    (home / "in" / name).write_bytes(data)
    assert {"path": name, "kind": "file", "byte_count": len(data)} in mcp.ok(
        "folder_list_files")["entries"]
    assert mcp.ok("folder_copy_in", path=name)["path"] == name
    assert mcp.ok("artifact_export", path=name)["saved_as"] == name
    mcp.sh("rm ./*.xlsx")
    assert saved(home) == {name: data} and (home / "in" / name).read_bytes() == data


def test_a_directory_is_copied_whole(mcp, home):
    data = home / "in/data"
    (data / "run.sh").write_text("#!/bin/sh\necho ran\n")
    (data / "run.sh").chmod(0o755)
    (data / os.fsdecode(b"caf\xe9")).write_text("")
    (data / "link").symlink_to("run.sh")
    (home / "in/alias").symlink_to("data")
    os.mkfifo(data / "pipe")
    for path, destination in (("data", None), ("alias", "a/b"), ("data", ".")):
        copied = mcp.ok("folder_copy_in", path=path, destination=destination)
        assert (copied["file_count"], copied["skipped_count"]) == (3, 1)
        assert mcp.sh("./link; ls -d empty; ls caf* | wc -l",
                      working_directory=copied["path"])["stdout"] == "ran\nempty\n1\n"
    assert mcp.ok("folder_copy_in", path="data/caf\\xe9", destination=".")["path"] == "caf\\xe9"


def test_nothing_outside_the_folder_is_read(mcp, home):
    (home / "in/up").symlink_to("..")
    (home / "in/absolute").symlink_to(home / "secret")
    assert (home / "in/up/secret").read_text() == (home / "in/absolute").read_text() == "canary"
    for path in ("../secret", str(home / "secret"), "up/secret", "absolute", "data/../../secret"):
        failure(mcp.call("folder_copy_in", path=path, destination="x"), "tool_validation")
    for path in ("..", "up", str(home)):
        failure(mcp.call("folder_list_files", path=path), "tool_validation")
    assert "secret" not in json.dumps(mcp.ok("folder_list_files", recursive=True))
    assert mcp.ok("folder_copy_in", path=".")["skipped_count"] == 2
    assert mcp.sh("grep -Rl canary .")["stdout"] == ""


def test_mistakes_teach(mcp, home):
    for arguments in ({}, {"path": 1}, {"path": "a\0b"}, {"path": "data", "to": "x"}):
        said = failure(mcp.call("folder_copy_in", **arguments), "tool_validation")
        assert "{path: string, destination?" in said["error"]["message"] and said["run_id"]
    missing = failure(mcp.call("folder_copy_in", path="nope"), "not_found")
    assert "nope" in missing["error"]["message"]
    os.mkfifo(home / "in/pipe")
    failure(mcp.call("folder_copy_in", path="pipe"), "tool_validation")


def test_a_large_folder_is_folded(mcp, home):
    for number in range(2000):
        (home / f"in/data/{number}").touch()
    result = mcp.call("folder_list_files", recursive=True)
    listed = structure(result)
    assert listed["folded"] == [{"directory": "data", "count": 2002 - len(listed["entries"])}]
    assert len(json.dumps(result, separators=",:")) < 32 * 1024


def test_no_file_is_overwritten_and_none_lands_outside(mcp, home):
    def export(filename, text):
        return mcp.ok("artifact_export", filename=filename, text=text)["saved_as"]

    assert [export("a.txt", text) for text in "1221"] == ["a.txt", "a-2.txt", "a-2.txt", "a.txt"]
    (home / "out/link").symlink_to(home / "secret")
    assert export("link", "3") == "link-2" and (home / "secret").read_text() == "canary"
    names = {"../up.txt": "up.txt", str(home / "absolute"): "absolute", "..": "_..",
             ".profile": "_.profile", "-rf": "_-rf", "a\\b": "b", "dir/": "dir_",
             "caf\\xe9.txt": "caf_xe9.txt", "é" * 120 + ".csv": "é" * 100 + ".csv"}
    assert {given: export(given, "4") for given in names} == names
    assert saved(home) == {"a.txt": b"1", "a-2.txt": b"2", "link": b"canary", "link-2": b"3",
                           **dict.fromkeys(names.values(), b"4")}
    assert sorted(os.listdir(home)) == ["in", "out", "secret"]


def test_what_a_script_exports_is_saved_once(mcp, home):
    source = "seq 99999 | tee a.txt; glovebox-call artifact.export path=a.txt"
    result = mcp.call("sandbox_run_script", language="bash", source=source)
    assert result["content"][-1]["text"].endswith(": a.txt") and list(saved(home)) == ["a.txt"]
    (home / "out/a.txt").unlink()
    mcp.ok("sandbox_run_script", language="bash", source="glovebox-call artifact.export text=b")
    assert saved(home) == {"text.txt": b"b"}


def test_an_export_that_cannot_be_saved_fails_and_is_kept(mcp, home):
    mcp.ask("ping")
    (home / "out").rmdir()
    result = mcp.call("artifact_export", text="kept")
    assert result["isError"] and "not saved" in result["content"][-1]["text"]
    assert mcp.ok("artifact_read",
                  artifact_id=result["structuredContent"]["artifact_id"])["content"] == "kept"
