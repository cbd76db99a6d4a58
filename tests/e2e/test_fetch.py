"""http.fetch: the worker's guard and its credentials, in the sealed network."""

import contextlib
import hashlib
import json
import random
from pathlib import Path
from urllib.parse import quote

import pytest

from harness import sealed
from harness.build import GLOVEBOX
from harness.sealed import allowlist
from harness.server import Server, descendants, program_of
from harness.tenants import FAKE
from harness.waiting import wait_for

pytest_plugins = ["harness.sealed_fixture"]

SECRET = "example-secret-" + "5eC" * 8
API = "https://api.example.com"


@pytest.fixture(scope="module")
def server(network):
    key = network.directory / "billing.key"
    key.write_bytes(f"\ufeff{SECRET}\r\n".encode())
    binding = {"secret_file": str(key), "tenants": "dev", "hosts": "API.example.com"}
    settings = {
        "egress": {"mode": "allowlist",
                   "destinations": allowlist("*.example.com", "other.example.net"),
                   "package_destinations": allowlist("packages.example.org"),
                   "fetch_max_bytes": "4MiB"},
        "policy": {"sandbox_network": "allow"},
        "credentials": [{**binding, "name": "billing", "scheme": "Bearer"},
                        {**binding, "name": "key", "header": "X-Api-Key"},
                        {**binding, "name": "theirs", "tenants": ["acme"]}],
    }
    # The guard must not be led astray by the worker's own environment.
    prefix = [*network.prefix, f"https_proxy=http://{sealed.UNLISTED}:80"]
    with contextlib.closing(Server(settings, prefix=prefix)) as started:
        yield started.start()


@pytest.fixture
def run(network, server):
    network.site.requests.clear()
    with server.api.start_run() as started:
        yield started
    assert network.decoy.visitors == []


def fetch(run, url, **arguments):
    return run.tool("http.fetch", url=url, **arguments)


def via(url, status=302):
    return f"{API}/redirect?status={status}&to={quote(url, safe='')}"


def content(run, result):
    return run.api.request("GET", f"/v1/artifacts/{result['artifact']['artifact_id']}/content").body


@pytest.mark.parametrize("origin, address", [
    (API, sealed.API), ("HTTP://API.example.com.", sealed.API),
    ("https://v6.example.com", sealed.API_V6)])
def test_a_fetch_is_made_and_recorded_with_its_call(run, origin, address):
    result = fetch(run, f"{origin}/hello").ok()
    assert (result["status"], result["body"], result["byte_count"]) == (200, "hello\n", 6)
    assert result["headers"]["content-type"] == "text/plain" and result["artifact"] is None
    assert result["trust"] == "EXTERNAL_UNTRUSTED"
    (call,) = run.audit()
    (decision,) = run.decisions()
    assert (decision["call_id"], decision["address"]) == (call["call_id"], address)


def test_the_request_arrives_as_written(network, run):
    fetch(run, f"{API}/echo?q=a%20b%2Fc&r=x+y&s=é", method="PUT", body="é\0",
          headers={"Content-Type": "text/plain", "X-Empty": ""}).ok()
    (seen,) = network.site.requests
    assert (seen["method"], seen["body"].encode("latin-1")) == ("PUT", "é\0".encode())
    assert seen["path"].lower() == "/echo?q=a%20b%2fc&r=x+y&s=%c3%a9"
    assert (seen["headers"]["content-type"], seen["headers"]["x-empty"]) == ("text/plain", "")
    fetch(run, f"{API}/a%20b/c d").ok()
    assert network.site.requests[1]["path"] == "/a%20b/c%20d"
    assert fetch(run, f"{API}/hello", method="HEAD").ok()["body"] == ""
    assert fetch(run, f"{API}/absent").ok()["status"] == 404
    fetch(run, f"{API}/echo", method="POST").ok()
    assert network.site.requests[-1]["headers"]["content-length"] == "0"


@pytest.mark.parametrize("arguments", [
    {"url": "api.example.com/hello"},
    {"url": "file:///etc/hosts"},
    {"url": "ftp://api.example.com/"},
    {"url": "https://api.example.com@unlisted.example.net/"},
    {"url": f"{API}/a\r\nHost: files.example.com"},
    {"url": API, "method": "CONNECT"},
    {"url": API, "headers": {"Host": "files.example.com"}},
    {"url": API, "headers": {"A": "b\r\nHost: files.example.com"}},
    {"url": API, "headers": {"authorization": "mine"}, "credential": "billing"},
])
def test_bad_arguments_send_nothing(network, run, arguments):
    run.tool("http.fetch", **arguments).error(400, "tool_validation")
    assert network.site.requests == run.decisions() == []


@pytest.mark.parametrize("url, reason", [
    ("https://unlisted.example.net/", "not_allowlisted"),
    ("https://packages.example.org/", "not_allowlisted"),
    (f"{API}:{sealed.UNLISTED_PORT}/", "port_not_allowlisted"),
    ("http://api.example.com../", "invalid_host"),
    ("http://167772167/", "ip_literal"),
    (f"http://[{sealed.PRIVATE_V6}]/", "ip_literal"),
    ("http://private.example.com/", "private_address"),
    ("http://link-local.example.com/", "private_address"),
])
def test_a_refusal_holds_directly_and_behind_a_redirect(run, url, reason):
    for asked in (url, via(url)):
        reply = fetch(run, asked)
        assert reason in reply.error(403, "policy_denied")
        assert [row["reason"] for row in reply.json["error"]["egress_refused"]] == [reason]
    assert [row["reason"] for row in run.decisions()] == [reason, "allowlisted", reason]


def test_a_name_is_looked_up_once_and_dialled_as_checked(network, run):
    answers = iter([sealed.API, sealed.PRIVATE])
    network.dns.answers["turncoat.example.com"] = lambda v: [next(answers)] if v == 4 else []
    assert fetch(run, "https://turncoat.example.com/hello").ok()["body"] == "hello\n"
    assert network.dns.questions.count(("turncoat.example.com", 4)) == 1
    fetch(run, "https://turncoat.example.com/hello").error(403, "policy_denied")


def test_a_certificate_for_another_name_fails(network, run):
    network.dns.answers["other.example.net"] = [sealed.API]
    assert "certificate" in fetch(run, "https://other.example.net/").error(502, "fetch_failed")
    assert network.site.requests == []


def test_redirects_are_followed_as_a_browser_would(network, run):
    for status, method, body in [(302, "GET", ""), (303, "GET", ""), (307, "POST", "data")]:
        result = fetch(run, via("/echo", status), body="data").ok()
        seen = json.loads(result["body"])
        assert (result["url"], seen["method"], seen["body"]) == (f"{API}/echo", method, body)
    fetch(run, via("https://files.example.com/echo"),
          headers={"Authorization": "mine", "cookie": "mine", "Accept": "a/b"}).ok()
    assert "mine" not in str(network.site.requests[-1]) and "a/b" in str(network.site.requests[-1])
    assert "10 times" in fetch(run, f"{API}/redirect").error(502, "fetch_failed")
    assert "redirected" in fetch(run, via("file:///etc/hosts")).error(502, "fetch_failed")


def test_a_fragment_never_changes_what_is_fetched(network, run):
    for url in (f"{API}/hello#two words", via("/hello#two words")):
        result = fetch(run, url).ok()
        assert (result["url"], result["body"]) == (f"{API}/hello", "hello\n")
    network.site.requests.clear()
    assert "10 times" in fetch(run, via("#top")).error(502, "fetch_failed")
    assert len({request["path"] for request in network.site.requests}) == 1


def test_large_and_binary_bodies_become_artifacts(network, run):
    bodies = {"large.txt": "€".encode() * 700000, "small.bin": random.Random(1).randbytes(5000),
              "huge.txt": b"x" * (5 << 20)}
    for name, body in bodies.items():
        (network.site.directory / name).write_bytes(body)
    for name, preview in [("large.txt", "€" * (16384 // 3)), ("small.bin", None)]:
        result = fetch(run, f"{API}/{name}").ok()
        assert (result["body"], result["body_truncated"]) == (preview, True)
        assert result["artifact"]["sha256"] == hashlib.sha256(bodies[name]).hexdigest()
        assert content(run, result) == bodies[name]
    assert "fetch_max_bytes" in fetch(run, f"{API}/huge.txt").error(413, "too_large")


def test_a_caller_that_hangs_up_ends_its_fetch(network, server, run):
    connection = run.api.send("POST", f"{run.path}/tools/http.fetch", {"url": f"{API}/stall"})
    wait_for(lambda: network.site.requests, "the request")
    connection.close()
    wait_for(lambda: [e for e in server.events("call.ended") if e["run"] == run.id], "its end")


def test_a_host_that_stalls_is_given_up_on(network, start_server):
    server = start_server({**FAKE, "policy": {"sandbox_network": "allow"}, "egress": {
        "mode": "allowlist", "destinations": allowlist("api.example.com"),
        "fetch_timeout_seconds": 1}}, prefix=network.prefix)
    assert "Timeout" in fetch(server.api.start_run(), f"{API}/stall").error(502, "fetch_failed")


@pytest.mark.parametrize("content", [None, b"\n", b"one\ntwo\n", "secret".encode("utf-16")])
def test_an_unusable_secret_file_stops_the_server(tmp_path, content):
    key = tmp_path / "billing.key"
    if content:
        key.write_bytes(content)
    binding = {"name": "billing", "secret_file": str(key), "tenants": "*", "hosts": "example.com"}
    with contextlib.closing(Server({**FAKE, "credentials": [binding]})) as server:
        result = server.cli("serve", "--config", server.config)
    assert result.returncode != 0 and f"secret_file {key}".encode() in result.stderr


def test_a_credential_is_attached_and_shows_nowhere(network, server, run):
    small = fetch(run, via("/echo"), credential="billing").ok()
    large = fetch(run, f"{API}/echo?pad=2000000&gzip", credential="key").ok()
    assert network.site.requests[1]["headers"]["authorization"] == f"Bearer {SECRET}"
    assert network.site.requests[2]["headers"]["x-api-key"] == SECRET
    assert small["headers"]["x-seen"] == "Bearer [redacted]"
    assert json.loads(content(run, large))["headers"]["x-api-key"] == "[redacted]"
    inside = run.sh("env; cat /proc/*/environ /proc/*/cmdline", network=True)
    assert SECRET not in json.dumps([small, large, inside])
    for file in [server.log_file, *(server.state_dir / "worker").rglob("*")]:
        assert not file.is_file() or SECRET.encode() not in file.read_bytes(), file
    holders = {program_of(pid) for pid in [server.process.pid, *descendants(server.process.pid)]
               if program_of(pid).startswith("glovebox") and holds_secret(pid)}
    assert holders == {"glovebox-worker"}


def holds_secret(pid):
    """Searches the writable memory of one of this test's own daemons."""
    with contextlib.suppress(OSError), open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            start, end = (int(bound, 16) for bound in line.split()[0].split("-"))
            if line.split()[1] == "rw-p" and end - start < 16 << 20:
                memory.seek(start)
                if SECRET.encode() in memory.read(end - start):
                    return True
    return False


def test_a_credential_goes_nowhere_else(network, run):
    for url, name in [("http://api.example.com/echo", "billing"), (API, "theirs"), (API, "absent"),
                      ("https://files.example.com/echo", "billing")]:
        fetch(run, url, credential=name).error(422, "credential_unavailable")
    assert network.site.requests == []
    for url in ("https://files.example.com/echo", "http://api.example.com/echo"):
        fetch(run, via(url), credential="key").ok()
        first, second = network.site.requests[-2:]
        assert SECRET in str(first) and SECRET not in str(second)


def test_the_log_filters_and_pages(server, run):
    for url in (f"{API}/hello", "https://unlisted.example.net/", "https://files.example.com/hello"):
        fetch(run, url)
    newest, middle, oldest = run.decisions()
    assert run.decisions("host=API.example.com.") == [oldest]
    assert run.decisions("outcome=refused") == run.decisions(f"call={middle['call_id']}")
    assert newest in run.decisions(f"since={newest['at']}")
    assert run.decisions(f"until={oldest['at']}") == run.decisions("until=1h") == []
    assert run.decisions(f"since={oldest['at'][:10]}&until=2999-01-01T00:00%2B01:00")[2] == oldest
    assert run.decisions(f"since={oldest['at'][:-1]}-01:00") == []
    for wrong in ("tuesday", "2026-02-30", "26-01-01"):
        run.api.request("GET", f"{run.path}/egress?since={wrong}").error(400, "bad_request")
    page = run.api.request("GET", f"/v1/egress?run={run.id}&limit=2").ok()
    assert run.decisions(f"cursor={page['next_cursor']}") == [oldest]
    shown = server.cli("egress", "log", "--json", "--tenant", "dev", "--limit", "2")
    assert json.loads(shown.stdout) == {"decisions": [middle, newest]}
    assert b"--limit" in shown.stderr


@pytest.mark.parametrize("target, status, words", [
    ("api.example.com:443", 0, f"allowlisted {sealed.API}"),
    ("api.example.com:22", 1, "port_not_allowlisted"),
    ("private.example.com:443", 1, f"private_address {sealed.PRIVATE}"),
    ("packages.example.org:443", 1, "package_install deny allowed"),
    ("https://api.example.com", 2, "HOST:PORT"),
])
def test_check_explains_by_the_server_and_by_the_file(network, server, target, status, words):
    for source in ([f"GLOVEBOX_URL={server.url}", GLOVEBOX], [GLOVEBOX]):
        by_file = ["--config", server.config] if len(source) == 1 else []
        result = network.run(*source, "egress", "check", target, *by_file)
        assert result.returncode == status
        assert words in " ".join((result.stdout + result.stderr).split())
