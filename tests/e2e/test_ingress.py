"""The ingress: URLs that lead a browser to a port inside."""

import contextlib
import os
import random
import re
import secrets
import shutil
import signal
import socket
from pathlib import Path

import pytest

from harness.api import Run
from harness.build import GLOVEBOX
from harness.filters import assert_refuses
from harness.host import glovebox
from harness.ingress import (WEB, connect, exchange, head, listening, open_port, open_socket,
                             start_site, visit)
from harness.ports import tunnel
from harness.server import Server
from harness.tenants import FAKE, client
from harness.waiting import wait_for

LIMIT = 8
NOBODY = 65534


@pytest.fixture(scope="module")
def server():
    settings = {"auth_mode": "token", "http": {"header_seconds": 2},
                **listening(max_connections=LIMIT)}
    with contextlib.closing(Server(settings)) as made:
        made.start()
        made.acme, made.other = client(made, "acme"), client(made, "other")
        yield made


@pytest.fixture(scope="module")
def site(server):
    with server.acme.start_run() as run:
        run.url = start_site(run, "first")
        yield run


@pytest.fixture(scope="module")
def second(server):
    with server.other.start_run() as run:
        run.url = start_site(run, "second")
        yield run


def secret_of(url):
    return re.search(r"-([0-9a-f]{32})\.", url)[1]


def guess(url):
    return url.replace(secret_of(url), secrets.token_hex(16))


def has_closed(connection):
    with contextlib.suppress(ConnectionResetError):
        return connection.recv(1) == b""
    return True


def test_a_url_leads_to_its_own_sandbox(site, second):
    assert re.fullmatch(r"http://8000-[0-9a-f]{32}\.localhost:\d+", site.url)
    reply = visit(site.url, head(site.url.upper(), fields="Cookie: a=b\r\n"))
    assert reply.body.decode().split("\n")[:4] == [
        "first", f"Host: {site.url[7:].upper()}", "Cookie: a=b", "Connection: close"]
    assert reply.headers["Referrer-Policy"] == "same-origin"
    assert visit(second.url).body.startswith(b"second\n")


def test_large_bodies_pass_both_ways(site):
    body = random.Random(1).randbytes(5 << 20)
    request = head(site.url, fields=f"Content-Length: {len(body)}\r\n", method="POST")
    assert visit(site.url, request + body).body == body


def test_the_secret_is_kept_nowhere(server, site):
    visit(site.url)
    visit(site.url.replace("8000-", "8001-"))
    opened = [call for call in site.audit() if call["tool"] == "ports.open"]
    assert (opened[-1]["arguments"], opened[-1]["outcome"]) == ({"port": WEB}, "ok")
    kept = [server.log_file, *(server.state_dir / "worker").glob("glovebox.db*")]
    assert any(site.id.encode() in file.read_bytes() for file in kept)
    assert not any(secret_of(site.url).encode() in file.read_bytes() for file in kept)


def test_only_the_exact_name_works(site):
    for url in (guess(site.url), site.url.replace("8000-", "8001-"),
                site.url.replace("8000-", "08000-"), site.url.replace("//", "//a."),
                site.url.replace(".localhost", ".example.com")):
        assert visit(url).status == 404
    assert visit(site.url, head("http://localhost", "/v1/runs")).status == 404


@pytest.mark.parametrize("fields", ["", "Upgrade: websocket\r\nConnection: Upgrade\r\n"])
def test_a_connection_carries_one_request(site, second, fields):
    answer = exchange(site.url, head(site.url, "/one", fields) + head(second.url, "/two"))
    assert answer.count(b"HTTP/1.1 ") == 1 and b"keep-alive" not in answer
    assert b"\r\nConnection: close\r\n\r\nfirst\n" in answer
    assert b"/two" not in site.get("seen").body + second.get("seen").body


@pytest.mark.parametrize("reply", [
    b"", b"hello\n\n", b"HTTP/1.1 200 OK\r\nA: b", b"HTTP/1.1 1000 OK\r\n\r\n",
    b"HTTP/1.1 200 OK\r\nA: b\rConnection: keep-alive\r\n\r\n",
    b"HTTP/1.1 200 OK\r\nConnection : keep-alive\r\n\r\n",
    b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n\r\n"])
def test_a_malformed_reply_does_not_pass(site, reply):
    answer = exchange(site.url, head(site.url, f"/raw/{reply.hex()}"))
    assert answer.startswith(b"HTTP/1.1 502 ") and answer.endswith(b"answer in HTTP/1.1.\n")


def test_a_malformed_request_does_not_pass(site, second):
    for request in (head(site.url, "/bad", f"Host: {second.url[7:]}\r\n"),
                    head(site.url, f"{second.url}/bad"), b"GET /bad HTTP/1.1\r\n\r\n",
                    head(site.url, "/bad", "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n"),
                    head(site.url, "/bad", method="CONNECT")):
        assert visit(site.url, request).status == 400
    assert visit(site.url, head(site.url, "/bad", f"A: {'a' * 65536}\r\n")).status == 431
    assert b"/bad" not in site.get("seen").body


def test_a_head_has_a_deadline(site):
    assert visit(site.url, head(site.url)[:-2]).status == 400


def test_closing_a_port_ends_its_urls_and_connections(server):
    with server.acme.start_run() as run:
        urls, silent = [start_site(run), open_port(run)], open_port(run, 9)
        listed = server.acme.request("GET", f"{run.path}/ports").ok()["ports"]
        assert [(one["port"], one["url_count"]) for one in listed] == [(9, 1), (WEB, 2)]
        assert [visit(url).status for url in (*urls, silent)] == [200, 200, 502]
        with open_socket(urls[0]) as held:
            left = server.acme.request("DELETE", f"{run.path}/ports/{WEB}").ok()["ports"]
            assert left == listed[:1] and has_closed(held)
        assert [visit(url).status for url in (*urls, silent)] == [404, 404, 502]
        server.acme.request("DELETE", f"{run.path}/ports/{WEB}").error(404, "not_found")


def test_a_url_ends_with_the_lease(server):
    with server.acme.start_run() as run:
        url, unvisited = start_site(run), open_port(run)
        with open_socket(url) as held:
            run.post("suspend").ok()
            assert has_closed(held)
        assert visit(url).status == 404
        run.post("resume").ok()
        assert server.acme.request("GET", f"{run.path}/ports").ok() == {"ports": []}
        assert (visit(start_site(run)).status, visit(unvisited).status) == (200, 404)


def test_visits_keep_no_lease_and_make_no_sandbox(server):
    run = server.acme.start_run(lease_seconds=2)
    url = open_port(run)
    wait_for(lambda: visit(url).status == 404, "the lease to lapse")
    assert run.show()["state"] == "suspended"
    assert run.id not in [event.get("run") for event in server.events("sandbox.provisioned")]


def test_ports_are_for_the_runs_own_tenant_with_the_scope(server, site):
    reader = client(server, "acme", "workspace.read")
    for api, refusal in ((server.other, (404, "not_found")), (reader, (403, "forbidden"))):
        run = Run(api, site.created)
        run.post("ports", {"port": WEB}).error(*refusal)
        api.request("GET", f"{run.path}/ports").error(*refusal)
        api.request("DELETE", f"{run.path}/ports/{WEB}").error(*refusal)
        tunnel(run, WEB).error(*refusal)
    assert visit(site.url).status == 200


def test_a_lease_has_only_so_many_urls(server):
    with server.acme.start_run() as run:
        for port in (0, 65536, "80"):
            run.post("ports", {"port": port}).error(400, "bad_request")
        assert len({open_port(run) for _ in range(128)}) == 128
        assert "close a port" in run.post("ports", {"port": 1}).error(507, "quota_exceeded")


def await_no_connections(server):
    operator = client(server, "acme", "operator")
    wait_for(lambda: b"\nglovebox_ingress_connections 0\n"
             in operator.request("GET", "/metrics").body, "the connections to close")


def test_nobody_takes_every_connection(server, site, second):
    assert visit(site.url).status == 200
    await_no_connections(server)
    with contextlib.ExitStack() as stack:
        for _ in range(LIMIT // 2):
            stack.enter_context(open_socket(site.url))
        assert visit(site.url).status == 503
        for _ in range(2 * LIMIT):
            stack.enter_context(connect(site.url))
        held = [stack.enter_context(open_socket(second.url)) for _ in range(LIMIT // 2)]
        with connect(site.url) as late:
            assert b"too many connections" in late.recv(4096)
        held[0].sendall(b"still")
        assert held[0].recv(5, socket.MSG_WAITALL) == b"still"
    await_no_connections(server)


def test_the_ingress_is_confined(server):
    assert_confined(server)
    assert_refuses(server.pid("glovebox-ingress"), "execve", "fork", "unshare", "kill")


def assert_confined(server):
    ingress = Path(f"/proc/{server.pid('glovebox-ingress')}")
    status = dict(line.split(":\t") for line in (ingress / "status").read_text().splitlines())
    assert "0" not in f"{status['Uid']} {status['Gid']}".split()
    assert (int(status["CapPrm"], 16), status["NoNewPrivs"], status["Seccomp"]) == (0, "1", "2")
    assert os.listdir(ingress / "root") == ["worker.sock"]
    assert os.readlink(ingress / "ns/net") != os.readlink("/proc/self/ns/net")
    assert b"PATH=" not in (ingress / "environ").read_bytes()


def test_wrong_guesses_are_slowed_and_shut_out_no_known_url(site):
    known, stale = site.url, guess(site.url)
    assert (visit(known).status, visit(stale).status) == (200, 404)
    assert {visit(stale).status for _ in range(50)} == {404}
    assert any(visit(guess(known)).status == 429 for _ in range(2000))
    assert visit(known).status == 200


def test_it_outlives_its_own_death_and_the_workers(server, site):
    def restart(program):
        count = len(server.events("daemon.restarted"))
        os.kill(server.pid(program), signal.SIGKILL)
        wait_for(lambda: len(server.events("daemon.restarted")) > count, program)
    restart("glovebox-ingress")
    assert visit(site.url).status == 200
    restart("glovebox-worker")
    with server.acme.start_run() as run:
        assert visit(start_site(run)).status == 200


def test_it_is_off_by_default(start_server):
    server = start_server(FAKE)
    refusal = server.api.start_run().post("ports", {"port": WEB})
    assert "ingress.listen" in refusal.error(403, "policy_denied")
    assert server.pids("glovebox-ingress") == []


def test_a_worker_that_is_not_root_has_an_ingress_too():
    prefix = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    settings = {**FAKE, **listening(domain="Preview.Example.NET", https=True)}
    with contextlib.closing(Server(settings, prefix=prefix, role="worker")) as server:
        os.chown(server.directory, NOBODY, NOBODY)
        # The checkout may lie where only root can go.
        server.program = shutil.copytree(GLOVEBOX.parent, server.directory / "bin") / "glovebox"
        url = open_port(server.start().api.start_run())
        assert re.fullmatch(r"https://8000-\w+\.preview\.example\.net", url)
        assert visit(f"//{settings['ingress']['listen']}", head(url)).status == 502
        assert_confined(server)


@pytest.mark.parametrize("line", ["listen: unix:/run/a", "listen: 8080", "domain: '*.example.com'",
                                  "domain: 192.0.2.1", "domain: example.com:80"])
def test_a_bad_setting_is_explained(tmp_path, line):
    (tmp_path / "config").write_text(f"ingress.{line}\n")
    result = glovebox("config", "check", tmp_path / "config")
    assert result.returncode and f"ingress.{line.split(':')[0]} is " in result.stderr
