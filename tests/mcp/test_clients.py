"""The official clients and the conformance suite, over both transports, against gVisor."""

import base64
import contextlib
import json
import re
import subprocess

import pytest

from harness.api import Run
from harness.build import GLOVEBOX
from harness.mcp import (NODE, PACKAGES, STATELESS, Official, blocks, failure, need_packages,
                         structure)
from harness.sealed import allowlist
from harness.server import Server
from harness.waiting import wait_for

pytest_plugins = ["harness.sealed_fixture"]

URL = "http://127.0.0.1:7480/mcp"  # inside the sealed network
PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))
SCENARIOS = ["server-initialize", "ping", "tools-list", "resources-list", "prompts-list",
             "logging-set-level", "completion-complete", "resources-subscribe",
             "resources-unsubscribe", "server-sse-multiple-streams", "dns-rebinding-protection"]
LATE_PROGRESS = re.compile(
    r"^client error: Received a progress notification for an unknown token: .*\n", re.M)


class Client(Official):
    def stderr(self):
        """A client forgets a call as it cancels it, and then complains of any progress that the
        server had sent before it heard."""
        return LATE_PROGRESS.sub("", super().stderr())


@pytest.fixture(scope="module")
def server(network):
    settings = {"egress": {"mode": "allowlist", "destinations": allowlist("api.example.com")},
                "policy": {"sandbox_network": "allow"}}
    with contextlib.closing(Server(prefix=network.prefix)) as started:
        started.configure({**settings, "listen": [started.url, "127.0.0.1:7480"]})
        yield started.start()


@pytest.fixture(scope="module", params=["1-http", "1-stdio", "2-http", "2-stdio"])
def client(request, network, server, tmp_path_factory):
    major, transport = request.param.split("-")
    shared = tmp_path_factory.mktemp("shared")
    (shared / "given.txt").write_text("given")
    stdio = {"command": str(GLOVEBOX), "args": ["mcp", "--in", str(shared)],
             "env": {"GLOVEBOX_URL": server.url}}
    where = {"url": URL} if transport == "http" else {"stdio": stdio}
    options = {"versionNegotiation": {"mode": "auto"}} if major == "2" else {}
    with Client(int(major), network.prefix, options=options, **where) as connected:
        assert major == "1" or connected.revision == STATELESS
        connected.tools = {tool["name"]: tool for tool in connected.ask("listTools")["tools"]}
        yield connected


def test_every_tool(client):
    """The client checks each result against the output schema that it listed."""
    run_id = client.sh("true")["run_id"]
    unused = set(client.tools)

    def use(name, **arguments):
        unused.discard(name)
        value = client.ok(name, run_id=run_id, **arguments)
        assert (value["run_id"], value["workspace_fresh"]) == (run_id, False)
        return value

    assert use("workspace_write_text", path="a.txt", content="one é")["created"]
    use("workspace_edit_text", path="a.txt", old="one", new="two")
    assert use("workspace_read_text", path="a.txt")["content"] == "two é"
    assert use("sandbox_run_command", command=["cat", "a.txt"])["stdout"] == "two é"
    artifact_id = use("artifact_export", path="a.txt")["artifact_id"]
    assert use("artifact_read", artifact_id=artifact_id)["content"] == "two é"
    use("artifact_import", artifact_id=artifact_id, path="b.txt")
    assert [each["path"] for each in use("workspace_list_files")["entries"]] == ["a.txt", "b.txt"]
    assert use("http_fetch", url="https://api.example.com/hello")["status"] == 200
    assert use("sandbox_run_script", language="bash",
               source="glovebox-call --get content workspace.read_text path=b.txt"
               )["stdout"] == "two é"
    assert use("sandbox_run_code", code="6 * 7")["results"][0]["text"] == "42"
    process = {"process_id": use("process_start", command=["cat"])["process_id"]}
    assert use("process_write", **process, input="é\n")["byte_count"] == 3
    assert use("process_read", **process)["stdout"] == "é\n"
    assert use("process_signal", **process, signal="KILL")["state"] == "ended"
    assert use("process_list")["processes"][-1]["exit_code"] == 137
    if "folder_copy_in" in client.tools:
        assert use("folder_copy_in", path="given.txt")["byte_count"] == 5
        unused.remove("folder_list_files")
        assert client.ok("folder_list_files")["entries"][0]["path"] == "given.txt"
    assert unused == set()


def test_an_export_is_a_link_and_a_picture(client):
    encoded = base64.b64encode(PNG).decode()
    run_id = client.sh("cat >plot.png; seq 300 | xargs touch", stdin_base64=encoded)["run_id"]
    result = client.call("artifact_export", path="plot.png", run_id=run_id)
    assert structure(result)["size_bytes"] == len(PNG)
    assert blocks(result, "image") == [{"type": "image", "mimeType": "image/png", "data": encoded}]
    (link,) = blocks(result, "resource_link")
    assert (link["name"], link["size"]) == ("plot.png", len(PNG))
    assert client.ask("readResource", uri=link["uri"])["contents"] == [
        {"uri": link["uri"], "mimeType": "image/png", "blob": encoded}]


def test_wrong_arguments_teach_the_shape(client):
    said = failure(client.call("sandbox_run_command", command="ls -l"), "tool_validation")
    assert '["python", "script.py"]' in said["error"]["message"] and said["run_id"]
    assert said["error"]["expected"].startswith("{command: string[], working_directory?: string")
    assert client.outcome(client.start("callTool", {"name": "nope"}))["error"]["code"] == -32602


def test_progress_and_cancellation(server, client):
    run_id = client.sh("echo kept >file")["run_id"]
    command = ["sh", "-c", "touch started; exec sleep 90"]
    sleeping = client.start("callTool", {"name": "sandbox_run_command", "arguments": {
        "command": command, "run_id": run_id}}, progress=True)
    assert client.receive(lambda message: message["id"] == sleeping)["progress"]["progress"] > 0
    wait_for(lambda: not client.call("workspace_read_text", path="started",
                                     run_id=run_id)["isError"], "the command")
    client.write({"abort": sleeping})
    assert "error" in client.outcome(sleeping)
    assert client.sh("cat file; pgrep -cx sleep", run_id=run_id)["stdout"] == "kept\n0\n"
    calls = Run(server.api, {"run_id": run_id}).ended_calls()
    assert "CANCELLED" in [call["killed_by"] for call in calls]


def test_the_conformance_suite(network, server, tmp_path):
    """It runs every scenario, and only those that need its own fixtures may fail."""
    need_packages()
    program = PACKAGES / "node_modules/.bin/conformance"
    subprocess.run([*network.prefix, NODE, program, "server", "--url", URL, "--output-dir",
                    tmp_path], capture_output=True, timeout=300)
    for scenario in SCENARIOS:
        (report,) = tmp_path.glob(f"server-{scenario}-2*/checks.json")
        statuses = {check["status"] for check in json.loads(report.read_text())}
        assert statuses - {"INFO"} == {"SUCCESS"}, report.read_text()
