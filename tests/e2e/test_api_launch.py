"""A command's variables, user, output limit and events, and keys that make a run only once."""

import base64
import contextlib
import json
import re
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import tenants
from harness.api import output
from harness.mcp import Http, failure
from harness.postgres import query
from harness.waiting import wait_for

SECRET = "opal-7f3a"
DROPPED = "\n[... output past maximum_output_bytes was dropped ...]\n"


def stored_env(server, run):
    url_file = server.directory / "database-url"
    if url_file.exists():
        select = f"SELECT env FROM runs WHERE run_id = '{run.id}'"
        return query(url_file.read_text(), select) or None
    path = server.state_dir / "worker/glovebox.db"
    with contextlib.closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as database:
        return database.execute("SELECT env FROM runs WHERE run_id = ?", [run.id]).fetchone()[0]


def create(api, key, **settings):
    return api.request("POST", "/v1/runs", settings, {"Idempotency-Key": key})


def test_a_calls_variables_lie_over_the_runs_and_only_their_names_are_recorded(server):
    with server.api.start_run(env={"A": SECRET, "B": "run"}) as run:
        assert output(run.sh("echo $A $B", env={"B": SECRET + "é"})) == f"{SECRET} {SECRET}é\n"
        assert run.audit()[0]["arguments"]["env_names"] == ["B"]
        assert output(run.command("printenv", "PATH", env={"PATH": "/none"})) == "/none\n"
        for language, source in [("bash", "echo $A $B"),
                                 ("python", "import os; print(os.getenv('A'), os.getenv('B'))")]:
            result = run.tool("sandbox.run_script", language=language, source=source,
                              env={"B": "script", "PATH": "/none"}, user="sandbox").ok()
            assert output(result) == f"{SECRET} script\n"
        run.post("suspend").ok()
        run.post("resume").ok()
        assert output(run.sh("echo $A $B")) == f"{SECRET} run\n"
        shown = [run.created, run.show(), run.audit(), server.api.request("GET", "/v1/runs").ok()]
    assert SECRET not in json.dumps(shown) + server.log_file.read_text()


@pytest.mark.parametrize("ending", ["finish", "cancel", None])
def test_a_runs_variables_are_wiped_when_it_ends(server, ending):
    run = server.api.start_run(env={"A": SECRET}, deadline_seconds=600 if ending else 1)
    if ending:
        assert SECRET in stored_env(server, run)
        run.post(ending).ok()
    wait_for(lambda: run.show()["state"] != "active", "the end")
    assert stored_env(server, run) is None


@pytest.mark.parametrize("env", [{"": "a"}, {f"A={SECRET}": ""}, {"A": 1}, {"A": "a\0"}, ["A=b"],
                                 {"A": "a" * 65536}])
def test_bad_variables_are_refused(run, env):
    said = run.tool("sandbox.run_command", command=["true"], env=env).error(400, "tool_validation")
    said += run.api.request("POST", "/v1/runs", {"env": env}).error(400, "bad_request")
    assert "env" in said and SECRET not in said


def test_the_limit_on_variables_covers_the_runs_too(server):
    with server.api.start_run(env={"A": "a" * 40000}) as run:
        run.tool("sandbox.run_command", command=["true"],
                 env={"B": "b" * 40000}).error(400, "tool_validation")


def test_there_is_one_user(run):
    reply = run.tool("sandbox.run_command", command=["id"], user="root")
    assert '"sandbox"' in reply.error(400, "tool_validation")


def test_truncating_lets_a_command_finish_and_shows_its_end(run):
    whole = "".join(f"{n}\n" for n in range(1, 100001))
    limit = {"maximum_output_bytes": 100, "on_output_limit": "truncate"}
    result = run.command("seq", "100000", **limit)
    assert output(result) == whole[:100] + DROPPED + whole[-100:] and result["stdout_truncated"]
    *pieces, (_, result) = run.stream("seq", "100000", **limit)
    assert b"".join(data for _, data in pieces).decode() == whole[:100] + DROPPED + whole[-100:]
    assert (result["exit_code"], result["stdout_truncated"]) == (0, True)
    result = run.command("seq", "50", output_encoding="base64", **limit)
    assert whole.startswith(base64.b64decode(output(result)).decode() + "51\n")
    assert not result["stdout_truncated"]


def test_truncated_output_keeps_its_end_over_mcp(server):
    result = Http(server.api).sh("seq 1000000", on_output_limit="truncate",
                                 maximum_output_bytes=50000)
    assert output(result).endswith("\n1000000\n") and result["output_artifacts"]["stdout"]
    server.api.request("POST", f"/v1/runs/{result['run_id']}/finish").ok()


def test_mcp_takes_paths_as_a_command_prints_them(server, run):
    mcp = Http(server.api)
    written = mcp.ok("workspace_write_text", run_id=run.id, path="/workspace/d/a", content="x")
    assert written["path"] == "d/a"
    assert mcp.ok("workspace_read_text", run_id=run.id, path="./d/a")["content"] == "x"
    assert output(mcp.sh("ls", run_id=run.id, working_directory="/workspace")) == "d\n"
    for path in ("/workspace/../etc/passwd", "/workspace//etc/passwd", "/workspaced/a", "./../a"):
        failure(mcp.call("workspace_read_text", run_id=run.id, path=path), "tool_validation")
    run.tool("workspace.read_text", path="/workspace/d/a").error(400, "tool_validation")


def test_the_loss_of_background_work_is_reported_once(server):
    def count():
        metrics = server.api.request("GET", "/metrics").body.decode()
        return int(re.search(r'glovebox_sandbox_events_total{kind="MEMORY"} (\d+)', metrics)[1])
    before = count()
    with server.api.start_run(limits={"memory_bytes": 128 << 20}) as run:
        run.sh("sleep 600 >/dev/null 2>&1 &")
        result = run.py("held = b'x' * (256 << 20)")
        assert result["killed_by"] == "MEMORY"
        assert [event["kind"] for event in result["sandbox_events"]] == ["MEMORY"]
        assert run.command("true")["sandbox_events"] == []
    assert count() == before + 1
    assert [event["kind"] for event in server.events("sandbox.event_reported")
            if event["run"] == run.id] == ["MEMORY"]


def test_a_key_gives_the_first_answer_again_to_its_tenant_alone(start_server):
    server = start_server({"auth_mode": "token", "sandbox": {"pool": 0}})
    acme, other = tenants.client(server, "acme"), tenants.client(server, "other")
    with ThreadPoolExecutor(8) as pool:
        first, *rest = pool.map(lambda _: create(acme, "k", lease_seconds=60, env={"A": "b"}),
                                range(8))
    assert first.status == 201 and all(reply.body == first.body for reply in rest)
    acme.request("POST", f"/v1/runs/{first.json['run_id']}/finish").ok()
    assert create(acme, "k", env={"A": "b"}, lease_seconds=60).body == first.body
    create(acme, "k", lease_seconds=60, env={"A": "c"}).error(400, "bad_request")
    for key in ("", "k" * 256, "é"):
        create(acme, key).error(400, "bad_request")
    assert len(acme.request("GET", "/v1/runs").ok()["runs"]) == 1
    assert create(other, "k").ok()["run_id"] != first.json["run_id"]
    server.stop()
    tenants.edit_database(server, "UPDATE runs SET created_at = created_at - 86400000")
    server.start()
    assert create(acme, "k").ok()["run_id"] != first.json["run_id"]
