"""glovebox-proxy on its own, and the two transports, in the sealed network."""

import contextlib
import json
import resource
import socket
import ssl
import threading
from pathlib import Path

import pytest

from harness import sealed
from harness.build import BUILD
from harness.sealed import API, ECHO_PORT, SLOW_PORT, allowlist
from harness.sealed_hosts import SLOW_REPLY
from harness.sealed_proxy import PACKAGES, UID, Decision, Keeper, read_all
from harness.waiting import wait_for

pytest_plugins = ["harness.sealed_fixture"]

GRANTED = allowlist("*.example.com") + allowlist("api.example.com", ports=[ECHO_PORT, SLOW_PORT, 9])
ECHO = f"api.example.com:{ECHO_PORT}"


@pytest.fixture
def keeper(network):
    network.site.requests.clear()
    network.dns.questions.clear()
    started = Keeper(network, GRANTED, allowlist("packages.example.org"))
    yield started
    assert started.close() == 0
    assert network.decoy.visitors == []


def connect_request(target):
    return f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n".encode()


def reasons(keeper):
    return [decision.reason for decision in keeper.close_grant()]


def test_the_proxy_is_unprivileged_and_filtered(keeper):
    keeper.close_grant()
    status = dict(line.split(":\t") for line in
                  Path(f"/proc/{keeper.process.pid}/status").read_text().splitlines())
    assert status["Uid"].split() == status["Gid"].split() == [str(UID)] * 4
    assert (status["Seccomp"], status["NoNewPrivs"]) == ("2", "1")
    assert int(status["CapEff"], 16) == int(status["CapBnd"], 16) == 0


@pytest.mark.parametrize("url, host, port, address", [
    ("https://api.example.com", "api.example.com", 443, API),
    ("http://api.example.com", "api.example.com", 80, API),
    ("https://API.Example.COM.", "api.example.com", 443, API),
    ("https://v6.example.com", "v6.example.com", 443, sealed.API_V6),
])
def test_curl_reaches_a_granted_host(keeper, url, host, port, address):
    assert keeper.curl(f"{url}/hello").stdout == "hello\n"
    assert keeper.close_grant() == [Decision(host, port, address, True, "allowlisted")]


@pytest.mark.parametrize("target, reason", [
    ("unlisted.example.net:443", "not_allowlisted"),
    ("example.com:443", "not_allowlisted"),
    ("a.b.example.com:443", "not_allowlisted"),
    (f"api.example.com:{sealed.UNLISTED_PORT}", "port_not_allowlisted"),
    (f"{API}:443", "ip_literal"),
    ("0x0a.7:443", "ip_literal"),
    (f"[{sealed.PRIVATE_V6}]:443", "ip_literal"),
    ("*.example.com:443", "invalid_host"),
    ("private.example.com:443", "private_address"),
    ("link-local.example.com:80", "private_address"),
    ("private-v6.example.com:443", "private_address"),
    ("loopback.example.com:443", "private_address"),
])
def test_a_refusal_is_explained_and_nothing_is_looked_up(keeper, network, target, reason):
    for request in (connect_request(target), f"GET http://{target}/ HTTP/1.1\r\n\r\n".encode()):
        head, body = keeper.exchange(request).decode().split("\r\n\r\n")
        assert head.startswith("HTTP/1.1 403 ") and f"{target} ({reason})" in body
    assert reasons(keeper) == [reason] * 2
    assert network.dns.questions == []


def test_a_host_that_is_allowed_but_absent_is_a_bad_gateway(keeper):
    for target in ("absent.example.com:443", "api.example.com:9"):
        assert keeper.exchange(connect_request(target)).startswith(b"HTTP/1.1 502 ")
    assert reasons(keeper) == ["resolve_failed", "connect_failed"]


@pytest.mark.parametrize("private", [sealed.PRIVATE, sealed.PRIVATE_V6, f"::ffff:{sealed.PRIVATE}"])
def test_one_private_address_refuses_the_whole_name(keeper, network, private):
    network.dns.answers["mixed.example.com"] = [*(f"203.0.113.{n}" for n in range(10, 22)), private]
    assert b" 403 " in keeper.exchange(connect_request("mixed.example.com:443"))
    assert keeper.close_grant() == [
        Decision("mixed.example.com", 443, private, False, "private_address")]


def test_a_name_that_changes_its_answer_is_dialled_as_checked(keeper, network):
    answers = iter([API, sealed.PRIVATE])
    network.dns.answers["turncoat.example.com"] = lambda v: [next(answers)] if v == 4 else []
    assert keeper.curl("https://turncoat.example.com/hello").stdout == "hello\n"
    assert network.dns.questions.count(("turncoat.example.com", 4)) == 1
    assert "403" in keeper.curl("https://turncoat.example.com/hello").stderr
    assert [(d.address, d.allowed) for d in keeper.close_grant()] == [
        (API, True), (sealed.PRIVATE, False)]


@pytest.mark.parametrize("dead", [sealed.SILENT, sealed.DNS, "2001:db8::dead"])
def test_the_live_address_of_two_is_used(keeper, network, dead):
    network.dns.answers["pair.example.com"] = [dead, sealed.PACKAGES]
    assert keeper.curl("https://pair.example.com/hello").stdout == "hello\n"
    assert keeper.close_grant()[0].address == sealed.PACKAGES


def test_a_slow_lookup_stalls_neither_other_clients_nor_the_close(keeper, network):
    answer = threading.Event()
    network.dns.answers["slow.example.com"] = lambda _: answer.wait(60) and [API]
    with contextlib.ExitStack() as stack:
        stack.callback(answer.set)
        for _ in range(30):
            stack.enter_context(keeper.connect()).sendall(connect_request("slow.example.com:443"))
        wait_for(lambda: len(network.dns.questions) == 60, "the lookups")
        assert keeper.curl("https://api.example.com/hello").stdout == "hello\n"
        assert reasons(keeper) == ["allowlisted"] + ["grant_closed"] * 30


def test_a_hello_for_another_host_is_refused(keeper, network):
    result = keeper.curl("--connect-to", "::api.example.com:443", "https://files.example.com/hello")
    assert result.returncode == 35 and "access denied" in result.stderr
    assert keeper.close_grant()[1] == Decision("files.example.com", 443, API, False,
                                               "tls_name_mismatch")
    assert network.site.requests == []


def client_hello(name):
    outgoing = ssl.MemoryBIO()
    client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_bio(ssl.MemoryBIO(), outgoing,
                                                              server_hostname=name)
    with pytest.raises(ssl.SSLWantReadError):
        client.do_handshake()
    return outgoing.read()


@pytest.mark.parametrize("name, passes", [("api.example.com", True), ("files.example.com", False)])
def test_a_hello_sent_early_and_in_pieces_is_still_read(keeper, name, passes):
    hello = client_hello(name)[5:]
    records = b"".join(b"\x16\x03\x01\x00\x01" + bytes([byte]) for byte in hello)
    with keeper.connect() as client:
        client.sendall(connect_request(ECHO) + records[:1])
        client.sendall(records[1:])
        client.shutdown(socket.SHUT_WR)
        assert read_all(client).endswith(records) == passes
    assert reasons(keeper) == ["allowlisted"] + ["tls_name_mismatch"] * (not passes)


def test_a_reply_arrives_whole_after_the_client_stops_writing(keeper):
    with keeper.tunnel(f"api.example.com:{SLOW_PORT}") as client:
        client.sendall(b"question")
        client.shutdown(socket.SHUT_WR)
        assert read_all(client) == SLOW_REPLY


def test_tunnels_are_served_up_to_the_limit_and_end_with_the_grant(keeper):
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(keeper.tunnel(ECHO)) for _ in range(512)]
        assert all(client.recv(100) == b"ready\n" for client in clients)
        with keeper.connect() as extra:
            assert read_all(extra).startswith(b"HTTP/1.1 503 ")
        assert reasons(keeper) == ["allowlisted"] * 512 + ["overloaded"]
        assert all(client.recv(100) == b"" for client in clients)


def test_a_closed_grant_is_forgotten(keeper):
    assert keeper.curl("https://api.example.com/hello").stdout == "hello\n"
    keeper.close_grant()
    keeper.lists = PACKAGES
    assert "403" in keeper.curl("https://api.example.com/hello").stderr
    assert keeper.curl("https://packages.example.org/hello").stdout == "hello\n"


def test_a_plain_request_goes_to_its_url_and_only_once(keeper, network):
    reply = keeper.exchange(
        b"POST http://api.example.com/echo?a=1 HTTP/1.1\r\nHost: files.example.com\r\n"
        b"Proxy-Authorization: x\r\nConnection: keep-alive\r\nContent-Length: 2\r\n\r\nhi"
        b"GET /hello HTTP/1.1\r\nHost: files.example.com\r\n\r\n")
    assert b"\r\nConnection: close\r\n\r\n" in reply
    assert network.site.requests == [{
        "method": "POST", "path": "/echo?a=1", "body": "hi",
        "headers": {"host": "api.example.com", "content-length": "2", "connection": "close"}}]


@pytest.mark.parametrize("framing", ["Expect: 100-continue", "Transfer-Encoding: chunked"])
def test_curl_uploads_in_plain_http(keeper, tmp_path, framing):
    body = "0123456789" * 200000
    (tmp_path / "body").write_text(body)
    result = keeper.curl("-H", framing, "-T", tmp_path / "body", "http://api.example.com/echo")
    assert json.loads(result.stdout)["body"] == body


def test_curl_makes_a_new_connection_for_each_plain_request(keeper):
    result = keeper.curl("-L", "http://api.example.com/redirect?to=http://files.example.com/hello")
    assert result.stdout == "hello\n"
    assert [d.host for d in keeper.close_grant()] == ["api.example.com", "files.example.com"]


def test_malformed_requests_are_refused(keeper, network):
    post = b"POST http://api.example.com/echo HTTP/1.1\r\n"
    requests = [
        b"GET /hello HTTP/1.1\r\nHost: api.example.com\r\n\r\n",
        b"GET https://api.example.com/ HTTP/1.1\r\n\r\n",
        b"CONNECT api.example.com HTTP/1.1\r\n\r\n",
        b"CONNECT api.example.com:65979 HTTP/1.1\r\n\r\n",
        b"CONNECT api.example.com\0.example.net:443 HTTP/1.1\r\n\r\n",
        post + b"Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n",
        post + b"Content-Length: -1\r\n\r\n",
        post + b"Host : files.example.com\r\n\r\n",
        post + b"A: b\rHost: files.example.com\r\n\r\n",
        post + b"A: " + b"b" * 70000,
    ]
    for request in requests:
        assert keeper.exchange(request).startswith(b"HTTP/1.1 400 "), request
    assert reasons(keeper) == ["bad_request"] * len(requests)
    assert network.site.requests == []


def test_an_order_out_of_turn_ends_the_proxy_and_its_tunnels(network):
    keeper = Keeper(network, GRANTED)
    with keeper.tunnel(ECHO) as client:
        assert client.recv(100) == b"ready\n"
        keeper.order(99)
        assert read_all(client) == b""
    assert keeper.close() == 1


@pytest.mark.long
def test_a_flood_of_attempts_is_cut_off(keeper):
    for _ in range(50010):
        keeper.connect().close()
    with keeper.connect() as client:
        assert b"too_many_attempts" in read_all(client)
    assert reasons(keeper).count("too_many_attempts") == 1


def test_the_transports_with_curl(network):
    result = network.run(BUILD / "tests" / "transport_test")
    assert result.returncode == 0, result.stdout + result.stderr
