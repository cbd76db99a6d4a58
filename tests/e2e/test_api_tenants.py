"""Tokens, scopes, and what one tenant can see of another."""

import contextlib
import re
import ssl
import subprocess

import pytest

from harness.api import Api, Run
from harness.openapi import DocumentedApi
from harness.server import Server
from harness.tenants import FAKE, client, free_port, token_command
from harness.waiting import wait_for

TOKENS = {"auth_mode": "token"}
SCOPES = {"sandbox.execute", "workspace.read", "workspace.write", "artifact.read",
          "artifact.write", "http.fetch", "approve", "operator"}
PROTOCOLS = {"attach": "glovebox-process/1", "tunnel": "glovebox-tunnel/1"}


@pytest.fixture(scope="module")
def shared():
    with contextlib.closing(Server(TOKENS)) as server:
        yield server.start()


def test_every_route_refuses_no_token_a_narrow_one_and_another_tenant(shared):
    owner = DocumentedApi(shared.url, client(shared, "owner").token)
    stranger = client(shared, "stranger", *SCOPES - {"operator"})
    operator = client(shared, "operator", *SCOPES)
    run = owner.start_run()
    run.put("a", b"private").ok()
    before = owner.request("GET", run.path).ok()
    tokenless, on_runs = set(), 0
    for (method, template), operation in owner.operations.items():
        path = re.sub(r"{\w+}", "a", template.replace("{run}", run.id).replace("{port}", "80"))
        if not operation["security"]:
            tokenless.add(template)
            continue
        for token in (None, "gbx_" + "0" * 64):
            refusal = Api(shared.url, token).request(method, path)
            refusal.error(401, "unauthenticated")
            assert refusal.headers["WWW-Authenticate"] == "Bearer"
        enough = {scope for choice in operation["security"] for scope in choice["token"]}
        if enough:
            narrow = client(shared, "owner", *SCOPES - enough)
            assert min(enough) in narrow.request(method, path).error(403, "forbidden")
        else:
            assert method == "GET" and "{" not in template, f"{template} needs no scope"
        if "{run}" in template:
            on_runs += 1
            protocol = PROTOCOLS.get(template.rpartition("/")[2])
            headers = protocol and {"Connection": "Upgrade", "Upgrade": protocol}
            body = {"port": 80} if (method, path[-6:]) == ("POST", "/ports") else None
            absent = stranger.request(method, path.replace(run.id, "absent"), body, headers)
            for outsider in [stranger] + [operator] * ("operator" not in enough):
                reply = outsider.request(method, path, body, headers)
                assert (reply.status, reply.body) == (404, absent.body), (method, template)
    assert tokenless == {"/healthz", "/readyz", "/console", "/console/{file}"} and on_runs >= 15
    assert owner.request("GET", run.path).ok() == before
    assert run.get("a").body == b"private"


def test_lists_show_only_the_tenants_own_but_all_to_an_operator(shared):
    first, second = client(shared, "first"), client(shared, "second")
    operator = client(shared, "ops", "operator")
    run = first.start_run(labels={"secret": "x"})
    run.command("true")
    for path, key in (("/v1/runs?label=secret=x", "runs"), ("/v1/runs?tenant=first", "runs"),
                      (f"/v1/audit?run={run.id}", "calls"), ("/v1/audit?tenant=first", "calls")):
        assert second.request("GET", path).ok()[key] == []
        for api in (first, operator):
            assert [item["run_id"] for item in api.request("GET", path).ok()[key]] == [run.id]
    assert operator.request("POST", f"{run.path}/cancel").ok()["state"] == "cancelled"


def test_a_refused_call_is_audited_on_the_tenants_own_run(shared):
    run = client(shared, "audited").start_run()
    narrow = Run(client(shared, "audited", "artifact.read"), run.created)
    stranger = Run(client(shared, "prying"), run.created)
    run.post("suspend").ok()
    for caller, status in ((narrow, 403), (stranger, 404), (run, 409)):
        assert caller.tool("sandbox.run_command", command=["id"]).status == status
        assert caller.get("a").status == status
    calls = run.audit()
    assert sorted((call["outcome"], call["tool"], call["argv"]) for call in calls) == [
        (outcome, tool, argv) for outcome in ("forbidden", "run_not_active")
        for tool, argv in (("files.get", None), ("sandbox.run_command", ["id"]))]
    assert stranger.api.request("GET", "/v1/audit").ok()["calls"] == []


def test_editing_needs_the_right_to_read(shared):
    run = client(shared, "blind", "sandbox.execute", "workspace.write").start_run()
    run.put("a", b"secret").ok()
    refusal = run.tool("workspace.edit_text", path="a", old="s", new="s")
    assert "workspace.read" in refusal.error(403, "forbidden")


def test_a_run_survives_the_rotation_of_its_token(shared):
    old = client(shared, "rotating", options=("--name", "deploy key"))
    run = old.start_run()
    run.put("a", b"x").ok()
    assert token_command(shared, "revoke", "deploy key").returncode == 0
    assert "revoked" in run.get("a").error(401, "unauthenticated")
    run.api = client(shared, "rotating")
    assert run.get("a").body == b"x"
    rows = token_command(shared, "list", "--tenant", "rotating").stdout.decode().splitlines()[1:]
    assert ["revoked" in row for row in rows] == [True, False]
    calls = run.api.request("GET", "/v1/audit").ok()["calls"]
    assert {call["token_id"] for call in calls} == {row.split()[0] for row in rows}
    assert token_command(shared, "revoke", rows[1].split()[0]).returncode == 0
    run.get("a").error(401, "unauthenticated")


def test_a_token_expires(shared):
    client(shared, "lasting", options=("--expires", "1h")).start_run()
    brief = client(shared, "brief", options=("--expires", "1s"))
    wait_for(lambda: brief.request("GET", "/v1/tools").status == 401, "the token to expire")
    assert "expired" in brief.request("GET", "/v1/tools").error(401, "unauthenticated")


def test_a_token_made_before_the_first_start_works_and_is_not_stored():
    with contextlib.closing(Server(TOKENS)) as server:
        api = client(server, "early")
        assert re.fullmatch("gbx_[0-9a-f]{64}", api.token)
        server.start()
        assert api.start_run().created["tenant_id"] == "early"
        files = [path for path in (server.state_dir / "worker").rglob("*") if path.is_file()]
        assert all(file.stat().st_uid != 0 for file in files)
        for file in (*files, server.log_file):
            assert api.token[4:].encode() not in file.read_bytes()


@pytest.mark.parametrize("arguments, words", [
    (["create"], "--tenant"),
    (["create", "--tenant", "../up"], "lower-case"),
    (["create", "--tenant", "a", "--scope", "root"], "workspace.read"),
    (["create", "--tenant", "a", "--expires", "90"], "90d"),
    (["create", "--tenant", "a", "--name", "a\nb"], "printable"),
    (["revoke", "nobody"], "no such token"),
])
def test_the_token_command_says_what_is_wrong(shared, arguments, words):
    done = token_command(shared, *arguments)
    assert done.returncode != 0 and not done.stdout and words in done.stderr.decode()


def test_a_tenant_at_its_caps_holds_up_no_other(start_server):
    server = start_server({**TOKENS, "tenants": {"max_sandboxes": 2, "max_calls": 1}})
    greedy = client(server, "greedy")
    runs = [greedy.start_run() for _ in range(3)]
    for run in runs[:2]:
        run.command("true")
    assert "max_sandboxes" in runs[2].put("a", b"").error(503, "execution_unavailable")
    runs[0].post("suspend").ok()
    upload = greedy.send("PUT", f"{runs[2].path}/files/slow", None, {"Content-Length": "1"})
    wait_for(lambda: greedy.request("GET", runs[2].path).ok()["has_sandbox"], "the upload")
    assert "max_calls" in runs[1].put("a", b"").error(503, "execution_unavailable")
    client(server, "modest").start_run().put("a", b"").ok()
    upload.close()


@contextlib.contextmanager
def tcp_server(settings):
    port = free_port()
    with contextlib.closing(Server()) as server:
        server.configure({**settings, "listen": [server.url, f"127.0.0.1:{port}"]})
        yield server.start(), port


def test_tcp_listeners_speak_tls(tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    subprocess.run(["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt",
                    "ec_paramgen_curve:P-256", "-nodes", "-subj", "/CN=api.example.com",
                    "-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key],
                   check=True, capture_output=True)
    tls = {"certificate_file": str(certificate), "key_file": str(key)}
    with tcp_server({**TOKENS, "tls": tls}) as (server, port):
        api = Api(f"https://127.0.0.1:{port}", client(server, "remote").token,
                  ssl.create_default_context(cafile=certificate))
        run = api.start_run()
        data = bytes(range(256)) * 4096
        run.put("a", data).ok()
        assert run.get("a").body == data
        assert run.stream("true").result()["killed_by"] is None
        with pytest.raises(ConnectionError):
            Api(f"http://127.0.0.1:{port}").request("GET", "/healthz")
        server.stop()
        key.write_bytes(certificate.read_bytes())
        refused = server.cli("serve", "--config", server.config)
        assert refused.returncode != 0 and b"tls.key_file" in refused.stderr


def test_a_web_page_cannot_drive_a_dev_server():
    with tcp_server(FAKE) as (server, port):
        api = Api(f"http://127.0.0.1:{port}")
        for host in (f"127.0.0.1:{port}", f"localhost:{port}", f"[::1]:{port}", "LOCALHOST"):
            api.request("GET", "/v1/runs", None, {"Host": host}).ok()
        for headers in ({"Host": f"rebound.example.com:{port}"}, {"Host": "127.0.0.1.example.com"},
                        {"Host": "unix:x"}, {"Origin": "https://example.com"}, {"Origin": "null"},
                        {"Origin": "http://localhost:3000"}, {"Sec-Fetch-Site": "cross-site"}):
            api.request("POST", "/v1/runs", {}, headers).error(403, "forbidden")
        assert server.api.request("GET", "/v1/runs").ok()["runs"] == []


@pytest.mark.parametrize("text, words", [
    ("listen: ['0.0.0.0:7480']", "auth_mode: token"),
    ("listen: ['[::]:7480']", "not loopback"),
    ("listen: ['example.com:80']", "127.0.0.1:7480"),
    ("listen: ['127.0.0.1:99999']", "127.0.0.1:7480"),
    ("tls: {key_file: key.pem}", "tls.certificate_file"),
])
def test_a_listener_that_is_unsafe_or_malformed_is_refused(shared, tmp_path, text, words):
    (tmp_path / "bad.yaml").write_text(text)
    done = shared.cli("config", "check", tmp_path / "bad.yaml")
    assert done.returncode != 0
    assert "bad.yaml:1" in done.stderr.decode() and words in done.stderr.decode()
