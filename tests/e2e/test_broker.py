"""Credentials that the broker adds to a sandbox's requests, in the sealed network."""

import contextlib
import hashlib
import json
import os
import signal
import ssl
import subprocess

import pytest

from harness import sealed
from harness.api import output
from harness.broker import KEYED, KeyedApi, add_host, add_python_clients, credential
from harness.processes import start
from harness.sdk import glovebox
from harness.sealed import allowlist
from harness.sealed_hosts import make_certificates
from harness.server import Server
from harness.tenants import client
from harness.waiting import wait_for

pytest_plugins = ["harness.sealed_fixture"]

URL, OTHER, FORGED = f"https://{KEYED}", "api.example.com", "forged.example.com"
LENT = {"network": True, "credentials": ["model"]}
CHAT = """
import openai
for chunk in openai.OpenAI().chat.completions.create(model="mock", messages=[], stream=True):
    print(chunk.choices[0].delta.content, flush=True)
"""


@pytest.fixture(scope="module")
def api(network):
    return KeyedApi(network)


@pytest.fixture(scope="module")
def settings(network, api):
    def entry(name, **more):
        return credential(network.directory, name, api.key, **more)
    return {
        "egress": {"mode": "allowlist", "ca_file": str(network.ca),
                   "destinations": allowlist(KEYED, OTHER, FORGED)},
        "policy": {"sandbox_network": "allow"},
        "credentials": [
            entry("model"), entry("fetch-only", sandbox=False), entry("theirs", tenants=["other"]),
            entry("narrow", methods=["GET"], paths=["/echo", "/redirect", "/a/*/b"]),
            entry("forged", hosts=[FORGED]), entry("unlisted", hosts=["unlisted.example.net"]),
            entry("wildcard", hosts=["*.example.com"], header="X-Api-Key", scheme=None)],
    }


@pytest.fixture(scope="module")
def server(network, settings):
    with contextlib.closing(Server(settings, prefix=network.prefix)) as started:
        yield started.start()


def curl(run, *arguments, name="model"):
    return run.command("curl", "-sS", "--path-as-is", *arguments, network=True, credentials=[name])


def reasons(result):
    return [row["reason"] for row in result["egress_refused"]]


def test_openai_streams_and_pythons_clients_need_no_flags(api, run):
    add_python_clients(run)
    chat = start(run, ["python3", "-c", CHAT], **LENT,
                 env={"OPENAI_API_KEY": "dummy", "OPENAI_BASE_URL": f"{URL}/v1"})
    wait_for(lambda: "first" in chat.read()["stdout"] or chat.listed()["state"] == "ended",
             "the first event", 120)
    api.go_on.put(1)
    assert output(chat.finish()) == "second\n"
    assert output(run.py(f"""
import httpx, requests, ssl, urllib.request
strict = ssl.create_default_context()
strict.verify_flags |= ssl.VERIFY_X509_STRICT
url = "{URL}/v1/key"
print(httpx.get(url).status_code, requests.get(url).status_code,
      urllib.request.urlopen(url, context=strict).status)""", **LENT)) == "200 200 200\n"


def test_git_pushes_and_clones(api, run):
    """The pack is over http.postBuffer, so git sends it in chunks."""
    commit = output(run.sh(f"""set -e
        git init -q -b main one && cd one && head -c 3000000 /dev/urandom >big && git add big
        git -c user.name=A -c user.email=a@example.com commit -qm big
        git push -q https://user:dummy@{KEYED}/project.git main
        git clone -q {URL}/project.git ../two && cmp big ../two/big
        git rev-parse HEAD""", **LENT))
    assert subprocess.check_output(["git", "-C", api.repository, "rev-parse", "main"],
                                   text=True) == commit
    assert run.sh(f"git ls-remote {URL}/project.git", network=True)["exit_code"] == 128


def test_the_broker_writes_the_head_and_records_each_request(api, run):
    connections = api.connections
    output(curl(run, "-H", "Authorization: Bearer dummy", "-H", f"Host: {OTHER}", "-H", "X-Own: 1",
                "-H", "X-HTTP-Method-Override: DELETE", "-H", "X_Original_URL: /admin",
                "-d", "body", f"{URL}/x/../%65cho?secret=1", f"{URL}/hello"))
    first = api.requests[-2]
    assert (first["method"], first["path"], first["body"]) == ("POST", "/echo?secret=1", "body")
    assert first["headers"].keys() == {"accept", "accept-encoding", "authorization", "host",
                                       "content-length", "content-type", "user-agent", "x-own"}
    assert (first["headers"]["authorization"], first["headers"]["host"]) == (f"Bearer {api.key}",
                                                                             KEYED)
    assert api.connections == connections + 1
    _, row = rows = run.decisions()[::-1]
    assert [each["path"] for each in rows] == ["/echo", "/hello"]
    assert [row[name] for name in ("host", "method", "status", "credential", "bytes_sent",
                                   "bytes_received")] == [KEYED, "POST", 200, "model", 4, 6]


def test_only_the_named_hosts_tls_is_ended(network, run):
    issuers = [output(curl(run, "-o", "/dev/null", "-w", "%{certs}", f"https://{host}/echo"))
               for host in (KEYED, OTHER)]
    assert "Glovebox sandbox" in issuers[0] and "Glovebox" not in issuers[1]
    assert "authorization" not in network.site.requests[-1]["headers"]
    assert "authorization" not in json.loads(output(curl(run, f"http://{KEYED}/echo")))["headers"]
    assert reasons(curl(run, f"http://{KEYED}:443/echo")) == ["https_required"]


def authority_of(run):
    text = output(run.sh('cat "$NODE_EXTRA_CA_CERTS"', **LENT))
    assert "PRIVATE" not in text
    return text[:text.index(ssl.PEM_FOOTER)] + ssl.PEM_FOOTER


def test_an_authority_is_one_sandboxs_and_constrained(server, run):
    own = authority_of(run)
    shown = subprocess.check_output(["openssl", "x509", "-noout", "-ext", "nameConstraints"],
                                    input=own, text=True).split()
    assert shown[3:8] == ["critical", "Permitted:", f"DNS:{KEYED}", "Excluded:",
                          "IP:0.0.0.0/0.0.0.0"]
    with server.api.start_run() as other:
        assert authority_of(other) != own == authority_of(run)
    assert output(run.sh("echo ${SSL_CERT_FILE-none}")) == "none\n"


def test_the_companys_authority_is_trusted_inside(run):
    assert output(run.sh(f"curl -sS https://{OTHER}/hello; ! env | grep BEGIN",
                         network=True)) == "hello\n"


def test_a_host_that_does_not_verify_gets_nothing(network, run, tmp_path):
    heard = []
    add_host(network, FORGED, "203.0.113.13")
    network.listen("203.0.113.13", 443, lambda peer: heard.append(peer.recv(4096)),
                   make_certificates(tmp_path)[1])
    result = curl(run, "-k", f"https://{FORGED}/", name="forged")
    assert reasons(result) == ["certificate_invalid"] and "egress.ca_file" in output(result)
    assert not any(heard)


def test_a_private_address_gets_nothing(network, run):
    network.dns.answers[FORGED] = [sealed.PRIVATE]
    assert reasons(curl(run, f"https://{FORGED}/", name="forged")) == ["private_address"]
    network.prove_decoy(sealed.PRIVATE, 443)


def test_a_redirect_is_the_clients_to_follow(network, run):
    away = f"{URL}/redirect?to=https://{OTHER}/echo"
    assert output(curl(run, away)) == "moved\n"
    assert "authorization" not in json.loads(output(curl(run, "-L", away)))["headers"]


def test_replies_are_redacted(api, run):
    def shown(*arguments):
        return output(curl(run, *arguments))
    assert "X-Seen: Bearer [redacted]\r\n" in shown("-I", f"{URL}/echo")
    assert shown(f"{URL}/v1/key?Content-Type=text/plain") == "<[redacted]>"
    assert shown(f"{URL}/v1/key?gzip") == "<[redacted]>"
    whole = shown("-i", f"{URL}/v1/key")
    assert whole.endswith(f"<{'[redacted]':*<{len(api.key)}}>") and "Cookie" not in whole
    assert reasons(curl(run, f"{URL}/v1/key?Content-Encoding=br")) == ["encoding_refused"]
    split = start(run, f"curl -sN {URL}/v1/split", **LENT)
    split.expect("before\n")
    api.go_on.put(1)
    assert split.unmatched + output(split.finish()) == "[redacted] after"


def test_the_cuts_of_a_reply_do_not_confirm_a_guess(api, run):
    """Each file ends in a guess at the start of the key, and --raw shows the chunks."""
    def cuts(name, guess):
        (api.directory / name).write_text(f"guess: {guess}")
        return output(curl(run, "--raw", f"{URL}/{name}")).split("\r\n")[::2]
    assert cuts("right.txt", api.key[:8]) == cuts("wrong.txt", "x" * 8)


def test_replies_and_requests_without_a_body(api, run):
    (api.directory / "dated.txt").write_text("text")
    each = ["-s", "-o", "/dev/null", "-w", "%{http_code} %{size_download} %{num_connects}\n"]
    assert output(curl(
        run, *each, f"{URL}/v1/nothing", "--next", *each, "-I", f"{URL}/dated.txt",
        "--next", *each, "-z", "Jan 1 2099", f"{URL}/dated.txt",
        "--next", *each, "-d", "", f"{URL}/hello",
        "--next", *each, "-H", "Expect: 100-continue", "-d", "x", f"{URL}/hello",
    )) == "204 0 1\n200 0 0\n304 0 0\n200 6 0\n200 6 0\n"
    assert api.requests[-2]["headers"]["content-length"] == "0"


def test_an_upload_goes_out_as_it_is_written(api, run):
    upload = start(run, f"{{ head -c 200000 /dev/zero; read go; head -c 20000000 /dev/zero; }} | "
                        f"curl -sS -T - -H Transfer-Encoding: -H 'Content-Length: 20200000' "
                        f"{URL}/v1/upload", **LENT)
    assert api.uploaded.get(timeout=120) == b"\0"
    upload.write("\n")
    assert output(upload.finish()) == hashlib.sha256(bytes(20200000)).hexdigest()


def test_a_long_download_is_whole(api, run):
    (api.directory / "big").write_bytes(data := os.urandom(20 << 20))
    assert output(run.sh(f"curl -sS {URL}/big | sha256sum", **LENT)).startswith(
        hashlib.sha256(data).hexdigest())


def test_methods_and_paths_bound_a_credential(api, run):
    def carries(*arguments):
        output(curl(run, *arguments, name="narrow"))
        return "authorization" in api.requests[-1]["headers"]
    assert all(carries(URL + path) for path in ("/echo", "/echo/more", "/a/x/b", "/x/../echo"))
    assert not any(carries(URL + path) for path in (
        "/echoes", "/a/x/y/b", "/echo/../hello", "/echo/%2e%2E/hello", "/hello?/echo"))
    assert not carries("-X", "DELETE", f"{URL}/echo")


def test_they_bound_http_fetch_too(api, run):
    def fetch(path, **more):
        return run.tool("http.fetch", url=URL + path, credential="narrow", **more)
    assert fetch("/echo").ok()["headers"]["x-seen"] == "Bearer [redacted]"
    fetch("/hello").error(422, "credential_unavailable")
    fetch("/echo/%2e%2e/hello").error(422, "credential_unavailable")
    fetch("/echo", method="DELETE").error(422, "credential_unavailable")
    assert fetch("/redirect?to=/hello").ok()["body"] == "hello\n"
    assert "authorization" not in api.requests[-1]["headers"]


@pytest.mark.parametrize("arguments, reason", [
    (["-X", "TRACE", f"{URL}/echo"], "method_refused"),
    (["-X", "get", f"{URL}/echo"], "method_refused"),
    ([f"{URL}/echo/..%2fhello", f"{URL}/echo/..;/hello", f"{URL}/echo/%252e%252e/hello",
      f"{URL}/echo/..%5chello", f"{URL}/echo%00"], "path_refused"),
    (["--request-target", f"https://{OTHER}/echo", URL], "path_refused"),
    (["-H", "Upgrade: websocket", f"{URL}/echo"], "upgrade_refused"),
    ([f"{URL}/echo?{'x' * 17000}"], "bad_request"),
])
def test_a_doubtful_request_is_not_sent(api, run, arguments, reason):
    count = len(api.requests)
    result = curl(run, *arguments)
    assert reasons(result) == [reason] and reason in output(result)
    assert len(api.requests) == count


def test_a_wildcard_and_another_header(network, run):
    echoed = json.loads(output(curl(run, "-H", "x-api-key: dummy", f"https://{OTHER}/echo",
                                    name="wildcard")))
    assert echoed["headers"]["x-api-key"] == "[redacted]"
    assert reasons(curl(run, "https://files.example.com/", name="wildcard")) == ["not_allowlisted"]


def test_what_may_not_be_lent_is_refused_before_anything_starts(server, run):
    for name, words in (("fetch-only", "sandbox: true"), ("theirs", "no credential named"),
                        ("missing", "no credential named"), ("unlisted", "egress.destinations")):
        for reply in (run.tool("sandbox.run_command", command=["true"], network=True,
                               credentials=[name]),
                      server.api.request("POST", "/v1/runs", {"credentials": [name]})):
            assert words in reply.error(422, "credential_unavailable")
    assert "network: true" in run.tool("process.start", command=["true"],
                                       credentials=["model"]).json["error"]["message"]
    assert not run.show()["has_sandbox"]


def test_a_runs_credentials_reach_commands_scripts_and_processes(server):
    ask = f"curl -sS {URL}/v1/key?Content-Type=text/plain"
    with server.api.start_run(**LENT) as run:
        assert run.show()["credentials"] == ["model"]
        results = [run.sh(ask), start(run, ask).finish(),
                   run.tool("sandbox.run_script", language="bash", source=ask).ok()]
        assert [output(result) for result in results] == ["<[redacted]>"] * 3


def test_an_interpreter_that_began_without_the_network_trusts_the_broker(run):
    run.tool("sandbox.run_code", code="import urllib.request").ok()
    code = f"print(urllib.request.urlopen('{URL}/v1/key?Content-Type=text/plain').read().decode())"
    assert output(run.tool("sandbox.run_code", code=code, **LENT).ok()) == "<[redacted]>\n"


def test_a_credential_ends_with_its_call(run):
    assert output(curl(run, f"{URL}/v1/key?Content-Type=text/plain")) == "<[redacted]>"
    assert output(run.sh(f"curl -sS {URL}/v1/key", network=True)) == "no key\n"


def test_a_client_that_leaves_frees_its_connection(server, api, run):
    def served():
        metrics = server.api.request("GET", "/metrics").body.decode()
        return float(metrics.partition("\nglovebox_broker_connections ")[2].split()[0])
    count = len(api.requests)
    waiting = start(run, f"curl -s {URL}/stall & read go; kill $!; exec cat", **LENT)
    wait_for(lambda: len(api.requests) > count, "the request")
    wait_for(lambda: served() == 1, "earlier connections to end")
    waiting.write("\n")
    wait_for(lambda: served() == 0, "the connection to end")


def test_the_command_line_and_the_python_client(server):
    ask = ["curl", "-sS", f"{URL}/v1/key?Content-Type=text/plain"]
    assert server.cli("run", "--credential", "model", "--", *ask).stdout == b"<[redacted]>"
    for for_run, for_call in ((["--credential", "model"], []), ([], ["--credential", "model"])):
        run_id = server.cli("start", *for_run).stdout.decode().strip()
        assert server.cli("exec", *for_call, run_id, "--", *ask).stdout == b"<[redacted]>"
        server.cli("cancel", run_id)
    box = glovebox.Glovebox(server.url)
    with box.run() as first, box.run(**LENT) as second:
        assert first.command(ask, **LENT).stdout == second.command(ask).stdout == "<[redacted]>"


def test_it_takes_the_scope_and_an_approval_that_shows_the_names(network, settings, start_server):
    server = start_server({**settings, "auth_mode": "token", "policy": {"sandbox_network": "ask"}},
                          prefix=network.prefix)
    api = client(server, "acme", "sandbox.execute", "http.fetch")
    approver, narrow = client(server, "acme", "approve"), client(server, "acme", "sandbox.execute")
    narrow.request("POST", "/v1/runs", LENT).error(403, "forbidden")

    def ask(run, **arguments):
        return run.tool("sandbox.run_command", command=["curl", "-sS", f"{URL}/echo"], **arguments)

    def approve(run, reply, names):
        reply.error(409, "approval_required")
        approval_id = reply.json["error"]["approval_id"]
        listed = server.cli("approval", "list", token=approver.token).stdout.decode()
        assert f"lends      {','.join(names)}\n" in listed
        assert approver.request("POST", f"/v1/approvals/{approval_id}/approve",
                                {}).ok()["credentials"] == names
        run.post("resume").ok()
        return approval_id

    with api.start_run(**LENT) as run:
        narrow.request("POST", f"{run.path}/tools/sandbox.run_command",
                       {"command": ["true"]}).error(403, "forbidden")
        assert "[redacted]" in output(ask(run, approval_id=approve(run, ask(run), ["model"])).ok())
        assert "[redacted]" in output(ask(run, credentials=["model"]).ok())
        approval_id = approve(run, ask(run, credentials=["narrow"]), ["narrow", "model"])
        ask(run, credentials=["wildcard"], approval_id=approval_id).error(403, "policy_denied")
        output(ask(run, credentials=["narrow"], approval_id=approval_id).ok())
        ask(run, credentials=["narrow"]).error(409, "approval_required")


@pytest.mark.long
def test_a_reload_reaches_a_running_process(network, api, settings, start_server):
    server = start_server(settings, prefix=network.prefix)
    with server.api.start_run() as run:
        asking = start(run, f"while read go; do curl -sS {URL}/echo; echo; done", **LENT)
        asking.write("\n")
        asking.expect("Bearer [redacted]")
        server.configure({**settings, "credentials": []})
        server.process.send_signal(signal.SIGHUP)
        wait_for(lambda: len(server.events("config.reloaded")) == 2, "the reload")
        asking.write("\n")
        asking.expect("credential_unavailable")


@pytest.mark.long
def test_a_tenant_has_256_connections(network, run):
    assert output(run.py(f"""
import collections, os, socket
held, answers = [], collections.Counter()
for _ in range(260):
    held.append(socket.create_connection(("127.0.0.1", int(os.environ["https_proxy"][17:]))))
    held[-1].sendall(b"CONNECT {KEYED}:443 HTTP/1.1\\r\\n\\r\\n")
    answers[held[-1].recv(12)[-3:].decode()] += 1
print(answers["200"], answers["503"])""", **LENT)) == "256 4\n"
    assert [row["reason"] for row in run.decisions()] == ["overloaded"] * 4


@pytest.mark.long
@pytest.mark.once
def test_node_and_wget_need_no_flags(api, server):
    (api.directory / "tiny").write_text(json.dumps({
        "name": "tiny", "dist-tags": {"latest": "1.0.0"},
        "versions": {"1.0.0": {"name": "tiny", "version": "1.0.0"}}}))
    with server.api.start_run(image="programs") as run:
        assert output(run.sh(f"wget -qO- {URL}/hello && npm view --registry {URL} tiny version",
                             **LENT)) == "hello\n1.0.0\n"
