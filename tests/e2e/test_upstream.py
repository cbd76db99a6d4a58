"""A company's network: tinyproxy is the only way out, and its authority is not the system's."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from harness import sealed
from harness.api import output
from harness.build import GLOVEBOX, ROOT
from harness.sealed import allowlist
from harness.sealed_hosts import make_certificates
from harness.server import Server
from harness.upstream import PASSWORD, PROXY, REFUSED_PORT, Upstream
from harness.waiting import wait_for

pytest_plugins = ["harness.sealed_fixture"]

COMPANY_PORT = 7003
EGRESS = {"mode": "allowlist", "destinations": allowlist(
    "*.example.com", ports=[80, 443, COMPANY_PORT, REFUSED_PORT])}


@pytest.fixture(scope="module")
def upstream(network):
    return Upstream(network)


@pytest.fixture(scope="module")
def server(network, upstream):
    settings = {"egress": EGRESS, "policy": {"sandbox_network": "allow"}}
    with contextlib.closing(Server(settings, prefix=network.prefix)) as started:
        yield started.start()


def reconfigure(server, **egress):
    earlier = len(server.events("config.reloaded"))
    server.configure({**server.settings, "egress": {**EGRESS, **egress}})
    server.process.send_signal(signal.SIGHUP)
    wait_for(lambda: len(server.events("config.reloaded")) == earlier + 2, "both daemons")


def fetch(run, url="https://api.example.com/hello"):
    return run.tool("http.fetch", url=url)


def reasons(run, url="http://api.example.com/hello"):
    """Why the worker and a sandbox cannot reach it."""
    return {refused[0]["reason"] for refused in (
        fetch(run, url).json["error"]["egress_refused"],
        run.command("curl", url, network=True)["egress_refused"])}


def test_without_the_proxy_there_is_no_way_out(server):
    reconfigure(server)
    with server.api.start_run() as run:
        assert reasons(run) == {"connect_failed"}


@pytest.mark.parametrize("send, target", [("address", sealed.API), ("name", "api.example.com")])
def test_all_egress_goes_through_the_proxy(network, server, upstream, send, target):
    reconfigure(server, upstream_proxy={**upstream.settings, "send": send})
    assert bool(server.events("egress.upstream_resolves")) == (send == "name")
    earlier = len(upstream.requests())
    network.site.requests.clear()
    with server.api.start_run() as run:
        run.put("ca.pem", network.ca.read_bytes()).ok()
        assert fetch(run).ok()["body"] == "hello\n"
        assert output(run.sh(
            "curl -sS --cacert ca.pem https://api.example.com/hello http://api.example.com/hello",
            network=True)) == "hello\n" * 2
        for host, reason in (("private.example.com", "private_address"),
                             ("unlisted.example.net", "not_allowlisted"), (PROXY[0], "ip_literal")):
            assert reasons(run, f"http://{host}/") == {reason}
    assert upstream.requests()[earlier:] == [f"CONNECT {target}:{port}" for port in (443, 443, 80)]
    assert [request["headers"]["host"] for request in network.site.requests] == [
        "api.example.com"] * 3
    assert not any("proxy-authorization" in each["headers"] for each in network.site.requests)


def test_the_proxy_is_asked_only_for_checked_addresses(network, server, upstream):
    reconfigure(server, upstream_proxy=upstream.settings)
    answers = iter([[sealed.API]])
    network.dns.answers["moving.example.com"] = (
        lambda version: next(answers, [sealed.PRIVATE]) if version == 4 else [])
    with server.api.start_run() as run:
        assert fetch(run, "http://moving.example.com/hello").ok()["body"] == "hello\n"
        assert fetch(run, "https://v6.example.com/hello").ok()["body"] == "hello\n"
    assert upstream.requests()[-1] == f"CONNECT [{sealed.API_V6}]:443"


def test_a_server_that_speaks_first_loses_nothing(network, server):
    def eager(connection):
        connection.recv(4096)
        connection.sendall(b"HTTP/1.1 200 OK\r\n\r\nHTTP/1.0 200 OK\r\n\r\nearly")
        connection.recv(4096)
    network.listen(PROXY[0], PROXY[1] + 1, eager)
    reconfigure(server, upstream_proxy={"url": f"http://{PROXY[0]}:{PROXY[1] + 1}"})
    with server.api.start_run() as run:
        assert fetch(run, "http://api.example.com/").ok()["body"] == "early"


def test_a_proxy_that_fails_is_named_and_never_bypassed(server, upstream):
    for proxy, port, reason in (
            (upstream.settings, REFUSED_PORT, "upstream_refused"),
            ({"url": upstream.settings["url"]}, 80, "upstream_refused"),
            ({"url": f"http://{PROXY[0]}:1"}, 80, "upstream_failed")):
        reconfigure(server, upstream_proxy=proxy)
        with server.api.start_run() as run:
            assert reasons(run, f"http://api.example.com:{port}/") == {reason}
    assert PASSWORD not in server.log_file.read_text()


def test_the_companys_authority_is_trusted_beside_the_systems(network, server, upstream, tmp_path):
    authority, tls = make_certificates(tmp_path)
    network.listen(sealed.API, COMPANY_PORT, network.site.serve, tls)
    url = f"https://api.example.com:{COMPANY_PORT}/hello"
    with server.api.start_run() as run:
        reconfigure(server, upstream_proxy=upstream.settings)
        assert "certificate" in fetch(run, url).error(502, "fetch_failed")
        reconfigure(server, upstream_proxy=upstream.settings, ca_file=str(authority))
        assert fetch(run, url).ok()["body"] == fetch(run).ok()["body"] == "hello\n"
        assert output(run.command("curl", "-sS", url, network=True)) == "hello\n"


@pytest.mark.parametrize("text, words", [
    ("egress.upstream_proxy.url: https://proxy.example.com:3128", "not supported"),
    ("egress.upstream_proxy.url: http://proxy.example.com", "with the port"),
    ("egress.upstream_proxy.url: http://ann:opal@proxy.example.com:1", "holds no password"),
    ("egress.upstream_proxy.send: name", "needs a url"),
    ("egress.upstream_proxy: {url: 'http://[fd00::8]:1', credential_file: a}\n"
     "cluster: {listen: '127.0.0.1:1', ca_file: a, cert_file: a, key_file: a}", "holds no secret"),
])
def test_a_bad_setting_is_explained(tmp_path, text, words):
    (tmp_path / "glovebox.yaml").write_text(text)
    result = subprocess.run([GLOVEBOX, "config", "check", tmp_path / "glovebox.yaml"],
                            capture_output=True, text=True)
    assert result.returncode and words in result.stderr and "opal" not in result.stderr


@pytest.mark.long
@pytest.mark.parametrize("file", [
    "gates/test_egress_allowlisted.py", "gates/test_network_denied.py",
    "gates/test_key_never_enters.py", "e2e/test_mirrors.py", "e2e/test_fetch.py",
    "mcp/test_servers.py"], ids=lambda file: Path(file).stem)
def test_the_egress_tests_pass_behind_the_proxy(file):
    result = subprocess.run(
        [sys.executable, "-B", "-m", "pytest", "-q", "--tb=short", "--show-capture=no",
         "-p", "harness.behind_upstream", ROOT / "tests" / file],
        env={**os.environ, "PYTHONPATH": ROOT / "tests"}, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
