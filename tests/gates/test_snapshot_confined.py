"""A snapshot is its tenant's alone, and no grant, token or port passes into a copy."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.api import output
from harness.mechanism import AUTH_MODE
from harness.sealed import allowlist
from harness.server import Server
from harness.snapshots import fork, listed, take
from harness.tenants import client
from harness.waiting import wait_for

pytest_plugins = ["harness.sealed_fixture"]

SETTINGS = {"auth_mode": AUTH_MODE, "ingress": {"listen": "127.0.0.1:7491"},
            "egress": {"mode": "allowlist", "destinations": allowlist("api.example.com")}}
# For each line, it visits the site through the proxy that it was started with.
VISITOR = """
import sys, urllib.request
for line in sys.stdin:
    try:
        urllib.request.urlopen("http://api.example.com/hello?" + line.strip(), timeout=20)
        print("reached", flush=True)
    except OSError:
        print("refused", flush=True)
"""
LEAK_TOKEN = ('echo "$GLOVEBOX_BRIDGE_TOKEN" >new; mv new token; '
              'GLOVEBOX_BRIDGE_TOKEN=$(cat token) glovebox-call workspace.list_files >control; '
              'until [ -e go ]; do sleep 0.05; done; cat control')
USE_TOKEN = "GLOVEBOX_BRIDGE_TOKEN=$(cat token) glovebox-call workspace.list_files"


@pytest.fixture(scope="module")
def server(network):
    with contextlib.closing(Server(SETTINGS, prefix=network.prefix)) as started:
        yield started.start()


@pytest.fixture(scope="module")
def owner(server):
    if AUTH_MODE != "token":
        return server.api
    return client(server, "acme", "sandbox.execute", "workspace.read", "workspace.write", "approve")


def copies_of(run, **settings):
    """One by each way: a fork, and a run that starts from a snapshot."""
    snapshot = take(run, **settings).ok()["snapshot_id"]
    return [*fork(run, **settings), run.api.start_run(snapshot=snapshot)]


@pytest.mark.gvisor
def test_no_other_tenant_sees_uses_or_deletes_a_snapshot(server, owner):
    stranger = client(server, "other")
    with owner.start_run(keep="files") as run:
        run.put("secret", b"canary").ok()
        run.post("resume").ok()
        named = take(run, name="shared-name").ok()
        kept = run.show()["snapshot_id"]
        for query in ("", "tenant=acme", f"run={run.id}", f"image_digest={named['image_digest']}"):
            assert listed(stranger, query) == [] and len(listed(owner, query)) == 2
        for snapshot in (named["snapshot_id"], "shared-name", kept):
            path = f"/v1/snapshots/{snapshot}"
            stranger.request("GET", path).error(404, "not_found")
            stranger.request("DELETE", path).error(404, "not_found")
            stranger.request("POST", "/v1/runs", {"snapshot": snapshot}).error(404, "not_found")
            owner.request("GET", path).ok()
            with owner.start_run(snapshot=snapshot) as copy:
                assert copy.get("secret").body == b"canary"
        for action in ("snapshots", "fork"):
            stranger.request("POST", f"{run.path}/{action}", {}).error(404, "not_found")
            run.post(action).ok()
        reader = client(server, "acme", "workspace.read", "artifact.read")
        reader.request("GET", "/v1/snapshots").error(403, "forbidden")
        owner.request("DELETE", "/v1/snapshots/shared-name").ok()


@pytest.mark.gvisor
def test_no_grant_approval_or_port_passes_into_a_copy(owner, network):
    def visit(where, mark):
        where.tool("process.write", process_id=process, input=f"{mark}\n").ok()
        return wait_for(lambda: where.tool("process.read", process_id=process,
                                           wait_seconds=5).ok()["stdout"], "the visit", 60)
    with owner.start_run(network=True, approve=["sandbox_network"]) as run:
        process = run.tool("process.start", command=["python3", "-c", VISITOR]).ok()["process_id"]
        run.post("ports", {"port": 8000}).ok()
        assert visit(run, "before") == "reached\n"
        for copy in copies_of(run, memory=True):
            with copy:
                assert visit(copy, "copy") == "refused\n"
                assert owner.request("GET", f"{copy.path}/ports").ok()["ports"] == []
                assert output(copy.sh('echo "$http_proxy"')) == "\n"
                copy.tool("sandbox.run_command", command=["true"], network=True).error(
                    409, "approval_required")
        assert visit(run, "after") == "reached\n"
        assert output(run.sh('echo "$http_proxy"', network=True)) != "\n"
        assert len(owner.request("GET", f"{run.path}/ports").ok()["ports"]) == 1
    assert [request["path"].partition("?")[2] for request in network.site.requests
            ][-2:] == ["before", "after"]


def test_no_bridge_token_or_provenance_passes_into_a_copy(owner):
    with owner.start_run() as run, ThreadPoolExecutor() as pool:
        run.tool("workspace.write_text", path="trusted", content="x").ok()
        script = pool.submit(run.tool, "sandbox.run_script", language="bash", source=LEAK_TOKEN)
        try:
            wait_for(lambda: run.get("token").status == 200, "the script")
            for copy in copies_of(run):
                with copy:
                    tried = copy.tool("sandbox.run_script", language="bash", source=USE_TOKEN).ok()
                    assert tried["exit_code"] == 1 and "unauthenticated" in tried["stderr"]
                    assert copy.tool("workspace.read_text", path="trusted").ok()[
                        "trust"] == "EXTERNAL_UNTRUSTED"
        finally:
            run.put("go", b"").ok()
        assert "entries" in json.loads(output(script.result().ok()))
        assert run.tool("workspace.read_text", path="trusted").ok()["trust"] == "INTERNAL_TOOL"
