"""Whatever a tool gives, the reply fits 32 KiB, and what is left out can be had."""

import base64
import contextlib
import json
import random
import re

import jsonschema
import pytest

from harness.mcp import Http, blocks, structure
from harness.processes import start
from harness.sealed import allowlist
from harness.server import Server

pytest_plugins = ["harness.sealed_fixture"]

BUDGET = 32 * 1024


class Bounded(Http):
    def __init__(self, run):
        super().__init__(run.api)
        self.run = run
        self.schemas = {tool["name"]: tool["outputSchema"]
                        for tool in self.post("tools/list").ok()["result"]["tools"]}

    def call(self, name, **arguments):
        result = super().call(name, run_id=self.run.id, **arguments)
        pictures = sum(len(block["data"]) for block in blocks(result, "image"))
        assert len(self.last.body) - pictures <= BUDGET
        jsonschema.validate(structure(result), self.schemas[name])
        return result

    def whole(self, ref):
        return self.api.request("GET", f"/v1/artifacts/{ref['artifact_id']}/content").body


@pytest.fixture
def mcp(run):
    return Bounded(run)


@pytest.mark.parametrize("text", [
    "".join(f"{number}\n" for number in range(9000)), "line €\n" * 300000, "\0" * 5000,
    '"\\' * 4000], ids=["long", "over-the-api's-budget", "control", "quotes"])
def test_long_output_is_an_excerpt_and_an_artifact(mcp, text):
    mcp.run.put("f", text.encode()).ok()
    result = mcp.call("sandbox_run_command", command=["sh", "-c", "cat f; echo oops >&2"])
    value = structure(result)
    ref = value["output_artifacts"]["stdout"]
    assert value["stdout_truncated"] and mcp.whole(ref) == text.encode()
    head, rest = value["stdout"].split("\n[... ")
    marker, tail = rest.split(" ...]\n")
    assert head and tail and text.startswith(head) and text.endswith(tail)
    assert int(marker.split()[0]) == len(text.encode()) - len((head + tail).encode())
    assert ref["artifact_id"] in marker
    assert blocks(result, "resource_link")[0]["uri"].endswith(ref["artifact_id"])
    assert (value["stderr"], value["stderr_truncated"]) == ("oops\n", False)


def test_output_that_fits_is_whole(mcp):
    value = mcp.sh("head -c 12000 /dev/zero | tr '\\0' x")
    assert value["stdout"] == "x" * 12000 and value["output_artifacts"]["stdout"] is None


def test_both_streams_in_base64(mcp):
    data = random.Random(1).randbytes(50000)
    mcp.run.put("f", data).ok()
    value = mcp.sh("cat f; cat f >&2", output_encoding="base64")
    for stream in ("stdout", "stderr"):
        assert base64.b64decode(value[stream]).startswith(data[:1000])
        assert mcp.whole(value["output_artifacts"][stream]) == data


def test_long_listings_are_folded(mcp):
    value = mcp.sh("mkdir -p .cache deep/er; seq -f .cache/%g 400 | xargs touch; "
                   "seq -f deep/er/%g 500 | xargs touch; echo 1 >out.csv; echo done")
    shown = [change["path"] for change in value["files_changed"]]
    assert "out.csv" in shown and value["files_changed_truncated"] and value["stdout"] == "done\n"
    assert value["folded"] == [{"directory": ".cache", "count": 400},
                               {"directory": "deep/er", "count": 501 - len(shown)}]
    listed = mcp.ok("workspace_list_files", recursive=True)
    assert {"out.csv", "deep/er"} <= {entry["path"] for entry in listed["entries"]}
    assert len(listed["entries"]) + sum(each["count"] for each in listed["folded"]) == 904


def test_many_long_directories_are_folded_into_their_parent(mcp):
    value = mcp.run.py("import os\nfor n in range(150):\n os.makedirs(f'top/{n:0200}')\n"
                       " open(f'top/{n:0200}/f', 'w').close()")
    assert value["exit_code"] == 0
    listed = mcp.ok("workspace_list_files", recursive=True)
    assert listed["folded"] == [{"directory": "top", "count": 301 - len(listed["entries"])}]


def test_a_long_file_is_read_on_by_line_and_an_artifact_by_offset(mcp):
    data = "".join(f"{number} €\n" for number in range(6000)).encode() + b"\xff" * 9000 + b"end"
    mcp.run.put("f", data).ok()
    value = mcp.ok("workspace_read_text", path="f")
    assert value["truncated"] and value["content"].endswith("€\n")
    assert data.startswith(value["content"].encode())
    artifact_id, offset, text = mcp.ok("artifact_export", path="f")["artifact_id"], 0, ""
    while offset is not None:
        value = mcp.ok("artifact_read", artifact_id=artifact_id, offset=offset)
        text, offset = text + value["content"], value["next_offset"]
    assert text == data.decode(errors="replace")


def test_pictures_are_known_by_their_bytes_and_bounded(mcp):
    def export(data, **arguments):
        mcp.run.put("f", data).ok()
        return mcp.call("artifact_export", path="f", **arguments)

    jpeg = b"\xff\xd8\xff\xe0" + bytes(100)
    assert blocks(export(jpeg, media_type="image/png"), "image")[0]["mimeType"] == "image/jpeg"
    assert blocks(export(b"not a picture", media_type="image/png"), "image") == []
    large = export(jpeg + bytes(5 << 20))
    assert blocks(large, "image") == [] and "over 3 MiB" in large["content"][-1]["text"]
    refused = mcp.post("resources/read", uri=blocks(large, "resource_link")[0]["uri"])
    assert "artifact_read" in refused.json["error"]["message"]
    empty = mcp.post("resources/read", uri=blocks(export(b""), "resource_link")[0]["uri"])
    assert empty.ok()["result"]["contents"][0]["text"] == ""


def test_a_long_reply_to_a_fetch(network):
    settings = {"egress": {"mode": "allowlist", "destinations": allowlist("api.example.com")},
                "policy": {"sandbox_network": "allow"}, "sandbox": {"mechanism": "fake"}}
    page = json.dumps(list(range(30000)))
    (network.directory / "files/long.json").write_text(page)
    with contextlib.closing(Server(settings, prefix=network.prefix)) as server:
        mcp = Bounded(server.start().api.start_run())
        value = mcp.ok("http_fetch", url="https://api.example.com/long.json")
        assert value["body_truncated"] and page.startswith(value["body"])
        assert mcp.whole(value["artifact"]) == page.encode()


def test_a_long_read_of_a_process_is_cut_and_kept_whole(mcp):
    process = start(mcp.run, ["seq", "100000"])
    process.await_end()
    read = mcp.ok("process_read", process_id=process.id)
    assert read["stdout"].startswith("1\n2\n") and read["stdout"].endswith("\n100000\n")
    ref = {"artifact_id": re.search(r"artifact (\S+)", read["stdout"])[1]}
    assert mcp.whole(ref).split() == [b"%d" % number for number in range(1, 100001)]


@pytest.mark.parametrize("filler", ["x", "\\x01"])
def test_a_cells_value_and_its_error_outlast_long_output(mcp, filler):
    noise = "print('y' * 50000)\n"
    mcp.ok("sandbox_run_code",
           code=f"class Long:\n    def __repr__(_): return 'a' + '{filler}' * 9000")
    value = mcp.ok("sandbox_run_code", code=noise + "Long()")
    assert value["results"][0]["text"].startswith("a") and not value["results_truncated"]
    value = mcp.ok("sandbox_run_code", code=noise + "display(*[Long()] * 90)\n7")
    assert value["results"][-1] == {"text": "7", "is_main": True} and value["results_truncated"]
    value = mcp.ok("sandbox_run_code", code=noise + "display(Long())\nraise ValueError(Long())")
    assert value["error"]["value"].startswith("a") and "line 3" in value["error"]["traceback"]
    assert value["results"] and value["stdout"].startswith("y")
