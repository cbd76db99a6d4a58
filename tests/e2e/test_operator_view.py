"""What an operator can find out: top, show, audit, short ids, metrics and the rules in deploy/."""

import contextlib
import hashlib
import json
import os
import pty
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from harness.build import ROOT
from harness.cli import Cli
from harness.console import EGRESS
from harness.openapi import DocumentedApi
from harness.server import Server
from harness.tenants import client, token_command
from harness.waiting import wait_for

pytest_plugins = ["harness.sealed_fixture"]

OVERRIDES = {"small": {"max_runs": 1}, "curated": {"policy": {"knowledge_source": "deny"}},
             "exporter": {"policy": {"trajectory_export": "allow"}}}


@pytest.fixture(scope="module")
def server(network):
    settings = {"auth_mode": "token", "egress": EGRESS, "policy": {"trajectory_export": "deny"},
                "tenants": {"overrides": OVERRIDES}}
    with contextlib.closing(Server(settings, prefix=network.prefix)) as started:
        yield started.start()


@pytest.fixture(scope="module")
def operator(server):
    made = client(server, "ops", "operator", "approve", options=("--name", "on call"))
    return DocumentedApi(server.url, made.token)


def printed(server, api, *arguments):
    done = server.cli(*arguments, token=api.token)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode()


def test_top_and_ps_show_the_runaway_and_an_operator_stops_it(server, operator):
    agent = client(server, "busy")
    with agent.start_run() as idle, agent.start_run() as runaway:
        idle.sh("head -c 3000000 /dev/zero >big")
        stream = runaway.start("while :; do :; done")

        def measured():
            first, second = operator.request("GET", "/v1/usage?tenant=busy").ok()["usage"]
            return (first["run"]["run_id"] == runaway.id and first["memory_bytes"]
                    and first["cpu_millicores"] > second["cpu_millicores"] == 0
                    and second["disk_bytes"] >= 3000000 and not second["running"])
        wait_for(measured, "the samples", 120)
        for verb in ("top", "ps"):
            assert re.search(rf"{runaway.id[-8:]} .*\d% .* MiB .* sh -c 'echo up; while :;",
                             printed(server, agent, verb))
        for query in ("", "?tenant=busy", f"?run={runaway.id}"):
            seen = client(server, "prying").request("GET", f"/v1/usage{query}").ok()
            assert (seen["usage"], seen["sandboxes"], seen["memory_bytes"]) == ([], 0, 0)

        operator.request("POST", f"{runaway.path}/interrupt").ok()
        assert stream.result()["killed_by"] == "CANCELLED"
        printed(server, operator, "cancel", runaway.id[-8:])
        assert runaway.show()["cancelled_by"] == runaway.audit()[0]["interrupted_by"] is not None
        for api, name in ((operator, "on call"), (agent, "an operator")):
            shown = printed(server, api, "show", runaway.id)
            assert f"interrupted by {name} (" in shown and f"cancelled by {name} (" in shown


def test_top_refreshes_on_a_terminal_and_gives_it_back(server, operator, tmp_path):
    cli = Cli(tmp_path, GLOVEBOX_URL=server.url, GLOVEBOX_TOKEN=operator.token)
    ours, theirs = pty.openpty()
    with cli.start("top", stdout=theirs) as top, open(ours, "rb", 0) as tty:
        os.close(theirs)
        seen = b""
        while seen.count(b"COMMAND") < 2:
            seen += tty.read(4096)
        top.terminate()
        while not seen.endswith(b"\033[?1049l"):
            seen += tty.read(4096)
        assert top.wait(60) == 0


def test_show_has_all_that_a_run_did_in_order(server, operator):
    agent = client(server, "acme")
    source = "open('made\\x1b.txt', 'w').write('hi')\nexit(3)"
    run = agent.start_run(approval_hold_seconds=600)
    run.tool("sandbox.run_script", language="python", source=source).ok()
    run.command("sleep", "600", timeout_seconds=1)
    with ThreadPoolExecutor() as pool:
        held = pool.submit(run.sh, "curl -s http://api.example.com; "
                           "curl -s https://api.example.com/hello -k >/dev/null", network=True)
        pending = f"/v1/approvals?run={run.id}"
        (asked,) = wait_for(lambda: agent.request("GET", pending).ok()["approvals"], "the request")
        outsider = client(server, "ops", "approve")
        listed = server.cli("approval", "list", token=outsider.token)
        assert b"approve and operator" in listed.stderr
        assert "scope operator" in outsider.request(
            "POST", f"/v1/approvals/{asked['approval_id']}/approve").error(404, "not_found")
        metrics = operator.request("GET", "/metrics").body.decode()
        printed(server, operator, "approval", "approve", asked["approval_id"][-6:])
        assert 'glovebox_approvals_pending{tenant="acme"} 1\n' in metrics
        assert "keeps the list that it started with" in held.result()["stdout"]
    wait_for(lambda: agent.request("GET", f"/v1/usage?run={run.id}").ok()["usage"][0]["bytes_sent"],
             "the traffic")
    run.tool("artifact.export", path="made\x1b.txt", filename="kept.txt").ok()
    run.post("snapshots", {"name": "saved"}).ok()
    run.post("finish").ok()

    shown = printed(server, operator, "show", run.id[-8:])
    assert re.search(".*".join(map(re.escape, [
        "run: started", "sandbox.run_script: exit 3", "| exit(3)", "of CPU",
        hashlib.sha256(source.encode()).hexdigest(), r"created made\x1b.txt (2 B)",
        "killed: TIMEOUT", "| sleep 600", "approval: used", "approved by on call",
        "refused: port_not_allowlisted", "| api.example.com:443", "sent ", "| kept.txt", "| saved",
        "run: finished"])), shown, re.S), shown

    whole, paged, cursor = operator.request("GET", f"{run.path}/timeline").ok()["events"], [], ""
    while cursor is not None:
        page = operator.request("GET", f"{run.path}/timeline?limit=1&cursor={cursor}").ok()
        paged, cursor = paged + page["events"], page["next_cursor"]
    assert paged == whole
    operator.request("GET", f"{run.path}/timeline?cursor=x").error(400, "bad_request")
    narrow = client(server, "acme", "sandbox.execute").request("GET", f"{run.path}/timeline").ok()
    assert [event["id"] for event in narrow["events"]] == [
        event["id"] for event in whole if event["kind"] != "artifact"]

    assert re.search(r"TIMEOUT .* sleep 600", printed(server, agent, "audit", "--since", "1h"))
    calls = operator.request("GET", f"/v1/audit?run={run.id}").ok()["calls"]
    since, until = (json.loads(printed(server, agent, "audit", "--json", option,
                                       calls[2]["started_at"]))["calls"]
                    for option in ("--since", "--until"))
    assert since and until and since + until == calls
    assert printed(server, agent, "audit", "--until", "1h").count("\n") == 1


def test_a_call_keeps_the_first_of_its_changes_and_they_count_in_the_trail(server):
    agent = client(server, "changing")
    with agent.start_run() as run:
        run.sh("seq 300 | xargs touch")
        effects = run.audit()[0]["effects"]
    assert effects["files_changed_truncated"] and 20 < len(effects["files_changed"]) < 300
    assert agent.request("GET", "/v1/tenant").ok()["usage"]["audit_bytes"] > 4096 + 1024


def test_the_start_or_the_end_of_an_id_is_enough_within_the_tenant(server):
    agent, stranger = client(server, "short"), client(server, "stranger")
    run, other = agent.start_run(), agent.start_run()
    for part in (run.id[:30], run.id[-7:]):
        assert agent.request("GET", f"/v1/runs/{part}").ok()["run_id"] == run.id
    assert "several runs" in agent.request("POST", f"/v1/runs/{run.id[:4]}/cancel").error(
        400, "bad_request")
    for part in (run.id[:4], run.id[:30], run.id[-7:]):
        stranger.request("GET", f"/v1/runs/{part}").error(404, "not_found")
    for part in (run.id[-3:], run.id[10:30], "%25" + run.id[-7:]):
        agent.request("GET", f"/v1/runs/{part}").error(404, "not_found")
    assert other.show()["state"] == "active"
    assert printed(server, agent, "exec", run.id[-8:], "echo", "hi") == "hi\n"
    artifact = agent.request("POST", f"/v1/artifacts?run_id={run.id[-8:]}", b"data").ok()
    assert printed(server, agent, "artifact", "get", artifact["artifact_id"][-8:]) == "data"
    first = run.post("snapshots").ok()["snapshot_id"]
    assert agent.start_run(snapshot=first[-8:]).created["snapshot_id"] == first
    named = run.post("snapshots", {"name": first[-8:]}).ok()
    assert agent.request("GET", f"/v1/snapshots/{first[-8:]}").ok()["name"] == named["name"]
    run.post("finish").ok()
    assert token_command(server, "revoke", run.audit()[0]["token_id"][-8:]).returncode == 0
    agent.request("GET", "/v1/runs").error(401, "unauthenticated")


@pytest.mark.parametrize("tenant, denied", [
    ("acme", {"TRAJECTORY_EXPORT"}), ("curated", {"TRAJECTORY_EXPORT", "KNOWLEDGE_SOURCE"}),
    ("exporter", set())], ids=["default", "stricter", "looser"])
def test_a_policy_can_deny_an_origin(server, tenant, denied):
    api = client(server, tenant)
    for origin in ("UPLOAD", "TRAJECTORY_EXPORT", "KNOWLEDGE_SOURCE"):
        reply = api.request("POST", f"/v1/artifacts?origin={origin}", b"x")
        assert (f"policy.{origin.lower()}" in reply.error(403, "policy_denied")
                if origin in denied else reply.ok())


def test_the_rules_and_the_dashboard_use_what_a_metrics_token_scrapes(server):
    small, scraper = client(server, "small"), client(server, "monitor", "metrics")
    with small.start_run() as run:
        run.command("true")
        small.request("POST", "/v1/runs").error(503, "execution_unavailable")
        small.request("POST", "/v1/artifacts", b"x").ok()
        for method, path in (("GET", "/v1/runs"), ("POST", f"{run.path}/cancel")):
            scraper.request(method, path).error(403, "forbidden")
        assert 'glovebox_tenant_sandboxes{tenant="small"} 1\n' in scraper.request(
            "GET", "/metrics").body.decode()
    wait_for(lambda: b'glovebox_tenant_sandboxes{tenant="small"} 0\n' in scraper.request(
        "GET", "/metrics").body, "the gauge to fall")
    # Only a cluster has this one, and tests/cluster scrapes it.
    text = scraper.request("GET", "/metrics").body.decode() + (
        'glovebox_executors{state="unreachable"} 0')
    series = re.findall(r"^(glovebox_\w+)(\S*) ", text, re.M)
    (group,) = yaml.safe_load((ROOT / "deploy/prometheus/alerts.yml").read_text())["groups"]
    panels = json.loads((ROOT / "deploy/grafana/glovebox.json").read_text())["panels"]
    queries = group["rules"] + [target for panel in panels for target in panel["targets"]]
    assert len(queries) > 25
    for query in queries:
        for name, selector in re.findall(r"(glovebox_\w+)(\{.*?\})?", query["expr"]):
            labels = "".join(labels for found, labels in series if found == name)
            assert name in dict(series), query
            wanted = re.findall(r'\w+="\w+"|\w+=(?=~)', selector) + [
                f"{label}=" for label in re.findall(r"by \((\w+)\)", query["expr"])]
            assert all(label in labels for label in wanted), query
