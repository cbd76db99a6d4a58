"""Bad input gets a clear refusal, and disturbs nobody else."""

import contextlib
import select

import pytest

from harness.server import Server
from harness.tenants import FAKE
from harness.waiting import wait_for

BODY_LIMIT = 1 << 20


@pytest.fixture(scope="module")
def run():
    with contextlib.closing(Server({**FAKE, "http": {"max_body_bytes": BODY_LIMIT}})) as server:
        yield server.start().api.start_run()


def connect(api, text=b""):
    connection = api.connect(30)
    connection.connect()
    with contextlib.suppress(ConnectionError):  # An early refusal is still there to read.
        connection.sock.sendall(text)
    return connection.sock


def read_to_end(peer):
    received = b""
    with peer, contextlib.suppress(ConnectionResetError):
        while piece := peer.recv(65536):
            received += piece
    return received


@pytest.mark.parametrize("body, words", [
    (b'{"labels": ', "line 1"),
    (b"[]", "must be an object"),
    (b'{"image": "a", "image": "b"}', "duplicate"),
    (b'{"image": "\xff"}', "invalid JSON"),
    (b'{"labels":' + b"[" * 60000, "nested"),
    (b'{"lease_seconds": 99999999999999999999}', "invalid JSON"),
    ({"lease_secs": 5}, "lease_seconds"),
    ({"lease_seconds": "5"}, "lease_seconds must be an integer"),
    ({"lease_seconds": 1.5}, "must be an integer"),
    ({"deadline_seconds": 2 ** 62}, "at most"),
    ({"limits": {"memory": 1}}, '"limits.memory"'),
    ({"limits": {"pids_max": -1}}, "limits.pids_max must be at least"),
    ({"labels": {"a": 1}}, "labels.a must be a string"),
    ({"labels": {"a": "\0"}}, "NUL"),
    ({"labels": {"a=b": "c"}}, "label's name"),
    ({"labels": {str(n): "" for n in range(33)}}, "at most 32"),
    ({"on_workspace_loss": "retry"}, '"recreate" or "fail"'),
], ids=lambda value: str(value)[:30])
def test_a_bad_body(run, body, words):
    assert words in run.api.request("POST", "/v1/runs", body).error(400, "bad_request")


def test_bodies_as_clients_really_send_them(run):
    for body in (None, b'\xef\xbb\xbf{}\r\n', {"image": None, "lease_seconds": 60.0},
                 iter([b'{"lease_', b'seconds": 60}'])):
        assert run.api.request("POST", "/v1/runs", body).status == 201


@pytest.mark.parametrize("arguments, words", [
    ({}, "command is required"),
    ({"command": "ls -l"}, '["bash", "-c"'),
    ({"command": [], "working_directory": ".."}, "must not be empty"),
    ({"command": ["./a", 1]}, "command[1] must be a string"),
    ({"command": ["./a", "\0"]}, "NUL"),
    ({"command": ["./a", "x" * 65536]}, "65536"),
    ({"command": ["./a"], "working_directory": ".."}, '"/workspace/a"'),
    ({"command": [".venv/bin/pytest"]}, '"/workspace/.venv/bin/pytest"'),
    ({"command": ["~/.local/bin/a"]}, '"/workspace/.local/bin/a"'),
    ({"command": [""]}, "name a program"),
    ({"command": ["a"], "working_directory": "../b", "timeout_seconds": 0}, '".."'),
    ({"command": ["a"], "working_directory": "/workspace/b"}, 'send "b"'),
    ({"command": ["a"], "timeout_seconds": 0}, "timeout_seconds must be at least 1"),
    ({"command": ["a"], "maximum_output_bytes": 0}, "at least 1"),
    ({"command": ["a"], "stdin": "a", "stdin_base64": "YQ=="}, "only one"),
    ({"command": ["a"], "stdin_base64": "!"}, "not base64"),
    ({"command": ["a"], "cwd": "b"}, "working_directory"),
], ids=lambda value: str(value)[:30])
def test_a_command_is_checked_in_order_before_any_sandbox(run, arguments, words):
    with run.api.start_run() as unused:
        for accept in ("application/json", "text/event-stream"):
            reply = unused.post("tools/sandbox.run_command", arguments, {"Accept": accept})
            assert words in reply.error(400, "tool_validation")
        assert not run.api.request("GET", unused.path).ok()["has_sandbox"]


@pytest.mark.parametrize("method, target, status, words", [
    ("GET", "/v2/runs", 404, "/openapi.json"),
    ("DELETE", "/v1/runs", 405, "POST"),
    ("GET", "/v1/runs/%ff", 404, "no such run"),
    ("POST", "RUN/tools/%ff", 404, "sandbox.run_command"),
    ("GET", "/v1/runs?limit=0", 400, "at least 1"),
    ("GET", "/v1/runs?limit=ten", 400, "integer"),
    ("GET", "/v1/runs?limit=1&limit=2", 400, "twice"),
    ("GET", "/v1/runs?status=active", 400, "state"),
    ("GET", "/v1/runs?state=active')--", 400, "suspended"),
    ("GET", "/v1/runs?label=%ff", 400, "UTF-8"),
    ("GET", "/v1/runs?label=a", 400, "NAME=VALUE"),
    ("GET", "/v1/runs?cursor='", 400, "next_cursor"),
    ("GET", "RUN/files/a%00b", 400, "NUL"),
    ("GET", "RUN/files/..%2f..%2fa", 400, '".."'),
    ("PUT", "RUN/files//a", 400, "absolute"),
    ("PUT", "RUN/files/a?mode=rwx", 400, "octal"),
    ("PUT", "RUN/files/a?kind=fifo", 400, "symlink"),
    ("PUT", "RUN/stdin", 404, "stdin_stream"),
])
def test_a_bad_target(run, method, target, status, words):
    reply = run.api.request(method, target.replace("RUN", run.path))
    assert reply.status == status and words in reply.json["error"]["message"]


def test_an_oversized_body_is_refused_before_it_is_sent(run):
    for method, path, size in (("POST", "/v1/runs", BODY_LIMIT + 1),
                               ("PUT", f"{run.path}/files/a", 1 << 40)):
        run.api.request(method, path, None, {"Content-Length": str(size)}).error(413, "too_large")
    run.api.request("POST", "/v1/runs", iter([b" " * BODY_LIMIT] * 2)).error(413, "too_large")


def test_a_body_that_would_swell_in_memory_is_refused(run):
    reply = run.api.request("POST", "/v1/runs", {"labels": [{}] * 100000})
    assert "values" in reply.error(413, "too_large")
    run.tool("workspace.write_text", path="a", content='\\",{[' * 100000).ok()


def test_large_bodies_share_a_budget_that_small_ones_do_not_need(run):
    def large():
        return run.api.request("POST", f"{run.path}/heartbeat", b" " * (BODY_LIMIT - 2) + b"{}")
    head = f"POST /v1/runs HTTP/1.1\r\nHost: localhost\r\nContent-Length: {BODY_LIMIT}\r\n\r\n"
    with contextlib.ExitStack() as held:
        def refused():
            held.enter_context(connect(run.api, head.encode() + b" " * (BODY_LIMIT - 1)))
            return large().status == 503
        wait_for(refused, "the budget to run out")
        run.post("heartbeat").ok()
    wait_for(lambda: large().status == 200, "the budget to come back")


@pytest.mark.parametrize("head, status", [
    (b"Content-Length: 2\r\nTransfer-Encoding: chunked", b"400"),
    (b"Content-Length: 2\r\nContent-Length: 3", b"400"),
    (b"Content-Length: -2", b"400"),
    (b"Transfer-Encoding: gzip", b"400"),
    (b"Padding: " + b"x" * 140000, b"431"),
], ids=lambda value: value[:40])
def test_a_bad_head_closes_the_connection(run, head, status):
    peer = connect(run.api, b"POST /v1/runs HTTP/1.1\r\nHost: localhost\r\n" + head + b"\r\n\r\n")
    assert read_to_end(peer).split()[1] == status


def test_a_connection_outlives_a_refusal(run):
    with contextlib.closing(run.api.connect()) as connection:
        for path, status in (("/nowhere", 404), ("/v1/runs?a=b", 400), ("/v1/runs", 201)):
            connection.request("POST", path, b"{}")
            response = connection.getresponse()
            response.read()
            assert (response.status, response.will_close) == (status, False)


def test_an_upload_that_is_cut_off_changes_nothing(run):
    def outcomes():
        calls = run.audit()
        return {call["outcome"] for call in calls if call["arguments"] == {"path": "whole"}}
    run.put("whole", b"before").ok()
    upload = run.api.send("PUT", f"{run.path}/files/whole", b"half", {"Content-Length": "8"})
    wait_for(lambda: None in outcomes(), "the upload to start")
    upload.close()
    wait_for(lambda: outcomes() == {"ok", "bad_request"}, "the upload to be given up")
    assert run.get("whole").body == b"before"


def test_slow_clients_are_dropped_however_they_trickle(start_server):
    api = start_server({**FAKE, "http": {"header_seconds": 2, "idle_seconds": 2}}).api
    run = api.start_run()
    start = "HTTP/1.1\r\nHost: localhost\r\nContent-Length: 100000\r\n\r\n"
    silent = [connect(api), connect(api, b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"),
              connect(api, f"PUT {run.path}/files/a {start}".encode())]
    trickling = [connect(api, b"GET /"), connect(api, b"GET /healthz HTTP/1.1\r\nSlow: "),
                 connect(api, f"POST /v1/runs {start}".encode())]

    def all_dropped():
        run.post("heartbeat").ok()
        for peer in trickling:
            with contextlib.suppress(ConnectionError):
                peer.send(b"x")
        return len(select.select(trickling, [], [], 0)[0]) == len(trickling)
    wait_for(all_dropped, "the slow clients to be dropped")
    assert [b"200 OK" in read_to_end(peer) for peer in silent + trickling].count(True) == 1


def test_connections_are_bounded(start_server):
    api = start_server({**FAKE, "http": {"max_connections": 4, "header_seconds": 600}}).api
    peers = [connect(api) for _ in range(8)]
    wait_for(lambda: len(select.select(peers, [], [], 0)[0]) >= 4, "the extra ones to be closed")
    for peer in peers:
        peer.close()

    def served():
        with contextlib.suppress(ConnectionError):
            return api.request("GET", "/healthz").ok()
    wait_for(served, "room for a connection")
