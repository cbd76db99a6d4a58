"""`--session` and `--root`, and the same over HTTP."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import tenants
from harness.api import Api
from harness.cli import Cli
from harness.mcp import Http, Stdio, failure, structure
from harness.server import Server


@pytest.fixture(scope="module")
def permissive():
    settings = {"policy": {"root": "allow"}, "sandbox": {"pool": 0}, "egress": {
        "mode": "allowlist", "destinations": [{"host": "api.example.com", "ports": [443]}]}}
    with contextlib.closing(Server(settings)) as started:
        yield started.start()


def describe(server, run_id):
    return server.api.request("GET", f"/v1/runs/{run_id}").ok()


def said_of_commands(mcp):
    tools = mcp.ask("tools/list")["result"]["tools"]
    return json.dumps([tool for tool in tools if tool["name"] == "sandbox_run_command"])


def test_a_session_is_suspended_by_its_last_client_and_resumed_by_the_next(permissive, tmp_path):
    with Stdio(permissive, "--session", "work") as first:
        assert "Files are kept" in said_of_commands(first)
        assert "discarded" not in said_of_commands(first) + json.dumps(first.ask("initialize"))
        made = first.sh("echo 1 >a")
        run_id = made["run_id"]
        assert made["workspace_fresh"]
        first.ok("artifact_export", path="a")
        with Stdio(permissive, "--session", "work") as second:
            assert second.sh("cat a")["stdout"] == "1\n"
        assert describe(permissive, run_id)["has_sandbox"]
    assert describe(permissive, run_id)["state"] == "suspended"
    (tmp_path / "b").write_text("2\n")
    with Stdio(permissive, "--session", "work", "--in", tmp_path) as later:
        assert len(later.ask("resources/list")["result"]["resources"]) == 1
        assert not later.ok("folder_copy_in", path="b")["workspace_fresh"]
        back = later.sh("cat a b")
        assert (back["stdout"], back["run_id"]) == ("1\n2\n", run_id)
        assert not back["workspace_fresh"]
    permissive.api.request("POST", f"/v1/runs/{run_id}/cancel").ok()
    with Stdio(permissive, "--session", "work") as anew:
        emptied = anew.ok("workspace_list_files")
        assert (emptied["entries"], emptied["workspace_fresh"]) == ([], True)


def test_an_approval_costs_a_session_no_file(permissive):
    with Stdio(permissive, "--session", "approval") as mcp:
        mcp.sh("echo 1 >a")
        asked = mcp.call("sandbox_run_command", command=["cat", "a"], network=True)
        error = failure(asked, "approval_required")["error"]
        assert "gone" not in json.dumps(asked) and "this run_id" not in json.dumps(asked)
        assert permissive.cli("approval", "approve", error["approval_id"]).returncode == 0
        result = mcp.call("sandbox_run_command", command=["cat", "a"], network=True,
                          approval_id=error["approval_id"])
        assert structure(result)["stdout"] == "1\n" and len(result["content"]) == 1
        assert not structure(result)["workspace_fresh"]


def test_calls_over_http_that_come_together_share_one_run(permissive):
    def write(number):
        mcp = Http(Api(permissive.url), "/mcp?session=together")
        return mcp.ok("workspace_write_text", path=f"{number}", content="")["run_id"]

    with ThreadPoolExecutor(6) as pool:
        (run_id,) = set(pool.map(write, range(6)))
    assert Http(permissive.api, "/mcp?session=apart").sh("true")["run_id"] != run_id
    assert Http(permissive.api, "/mcp?session=a/b").post("tools/list").status == 400
    for path, image in (("/mcp", "base"), ("/mcp?session=odd", "é" * 200)):
        reply = Http(permissive.api, path).post("glovebox/session", image=image)
        assert reply.json["error"]["code"] == -32602


def test_a_session_belongs_to_its_tenant(start_server):
    server = start_server({"auth_mode": "token", "sandbox": {"pool": 0}})
    ours, theirs = (Http(tenants.client(server, name), "/mcp?session=same") for name in "ab")
    ours.ok("workspace_write_text", path="secret", content="1")
    assert theirs.ok("workspace_list_files")["entries"] == []


def test_a_session_takes_its_files_to_a_run_with_root_and_not_back(permissive):
    with Stdio(permissive, "--session", "grows") as plain:
        first = plain.sh("echo 1 >a")["run_id"]
        with Stdio(permissive, "--session", "grows", "--root") as early:
            said = failure(early.call("workspace_list_files"), "execution_rejected")
            assert "another client" in said["error"]["message"]
    with Stdio(permissive, "--session", "grows", "--root") as mcp:
        assert "You can be root" in said_of_commands(mcp)
        assert mcp.sh("cat a; whoami; echo 2 >/etc/mine")["stdout"] == "1\nroot\n"
    assert describe(permissive, first)["state"] == "finished"
    with Stdio(permissive, "--session", "grows") as plain:
        said = failure(plain.call("workspace_list_files"), "execution_rejected")
        assert "glovebox cancel" in said["error"]["message"]
    with Stdio(permissive, "--session", "grows", "--root") as mcp:
        assert mcp.sh("cat /etc/mine")["stdout"] == "2\n"


def test_files_that_are_not_stored_yet_move_to_the_new_run(permissive):
    first = Http(permissive.api, "/mcp?session=early").sh("echo 1 >a")["run_id"]
    # This is how the run is while a suspend stores it.
    tenants.edit_database(permissive, f"""
        UPDATE runs SET state = 'suspended', lease_expires_at = NULL,
                        state_changed_at = state_changed_at + 3600000 WHERE run_id = '{first}'""")
    moved = Http(permissive.api, "/mcp?session=early&root=true").sh("cat a")
    assert moved["stdout"] == "1\n" and moved["run_id"] != first


def test_root_is_had_only_by_asking_a_server_that_allows_it(server, permissive):
    rooted = Http(permissive.api, "/mcp?root=true")
    assert rooted.sh("whoami; pwd", user="nobody", working_directory="/etc")["stdout"] == (
        "nobody\n/etc\n")
    with Stdio(permissive) as mcp:
        assert "do not run as root" in said_of_commands(mcp)
        assert mcp.sh("whoami; pwd", working_directory="/workspace")["stdout"] == (
            "sandbox\n/workspace\n")
    for session in ([], ["--session", "denied"]):
        with Stdio(server, "--root", *session) as mcp:
            assert "do not run as root" in said_of_commands(mcp)
            said = failure(mcp.call("sandbox_run_command", command=["id"]), "execution_rejected")
            assert "policy.root" in said["error"]["message"]


def test_a_session_needs_a_name_and_a_server_that_lasts(tmp_path):
    cli = Cli(tmp_path)
    assert "a session's name" in cli.fails(1, "mcp", "--session", "a b")
    assert "keeps nothing" in cli.fails(1, "mcp", "--session", "a", "--config", "/dev/null")
