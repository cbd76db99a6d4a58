"""The command line against a stand-in server, for what a real one does not do."""

import base64
import hashlib
import json
import socket
import ssl
import subprocess
import time

import pytest

from harness.cli import Cli
from harness.stand_in import serving


@pytest.fixture
def stand_in():
    with serving() as server:
        yield server


@pytest.fixture
def cli(stand_in, tmp_path):
    return Cli(tmp_path, GLOVEBOX_URL=f"http://127.0.0.1:{stand_in.server_port}/")


def event(name, data):
    text = json.dumps(data).encode() if isinstance(data, dict) else base64.b64encode(data)
    return b"event: %s\ndata: %s\n\n" % (name.encode(), text)


def result(*paths, **fields):
    changes = [{"path": path, "change": "CREATED", "size_bytes": 4,
                "sha256": hashlib.sha256(b"data").hexdigest()} for path in paths]
    return event("result", {"exit_code": 0, "killed_by": None, "files_changed": changes, **fields})


def paths_asked(stand_in):
    return [path for path, *_ in stand_in.requests]


def test_one_connection_carries_the_token_past_any_proxy(cli, stand_in):
    stand_in.replies["/tools/"] = b": comment\n\n" + event("news", b"?") + result()
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        address = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        cli.environment.update(GLOVEBOX_TOKEN="t0ken", http_proxy=address, ALL_PROXY=address,
                               no_proxy="", NO_PROXY="")
        assert cli.ok("run", "true") == b""
    assert paths_asked(stand_in) == [
        "/v1/runs", "/v1/runs/r1/tools/sandbox.run_command", "/v1/runs/r1/finish"]
    assert len({peer for *_, peer in stand_in.requests}) == 1
    assert {headers["Authorization"] for _, headers, *_ in stand_in.requests} == {"Bearer t0ken"}


def test_a_command_is_never_sent_twice(cli, stand_in):
    assert "lost contact" in cli.fails(125, "run", "true")
    assert paths_asked(stand_in) == [
        "/v1/runs", "/v1/runs/r1/tools/sandbox.run_command", "/v1/runs/r1/finish"]


def test_https_needs_the_servers_authority(tmp_path):
    subprocess.run(["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=test",
                    "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", "key.pem",
                    "-out", "ca.pem"], cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "ca.pem", tmp_path / "key.pem")
    with serving(tls) as server:
        cli = Cli(tmp_path, GLOVEBOX_URL=f"https://127.0.0.1:{server.server_port}")
        assert "set GLOVEBOX_CA_FILE" in cli.fails(1, "ps")
        assert server.requests == []
        cli.environment["GLOVEBOX_CA_FILE"] = "ca.pem"
        assert json.loads(cli.ok("ps", "--json")) == {"runs": []}
        cli.environment["GLOVEBOX_URL"] = f"https://localhost:{server.server_port}"
        assert "a name from its own certificate" in cli.fails(1, "ps")


@pytest.mark.parametrize("reply, words", [
    ((502, b"<html>"), "HTTP status 502, but not as Glovebox does"),
    ((400, {"error": {"code": "bad_request", "message": "a\x1b[2J\nb"}}), r"a\x1b[2J\x0ab"),
    ((401, {"error": {"code": "unauthenticated", "message": "no"}}), "GLOVEBOX_TOKEN"),
    (event("error", {"error": {"code": "outcome_unknown", "message": "gone"}}), "glovebox: gone"),
    (event("stdout", b"half"), "without a result"),
    (b"event: stdout\ndata: *\n\n", "not base64"),
    (result(exit_code=256), "no exit code"),
], ids=["proxy", "escapes", "no token", "error event", "cut short", "bad output", "bad status"])
def test_a_bad_reply_fails_and_the_run_is_finished(cli, stand_in, reply, words):
    stand_in.replies["/tools/"] = reply
    assert words in cli.fails(125, "run", "true")
    assert paths_asked(stand_in)[-1] == "/v1/runs/r1/finish"


@pytest.mark.parametrize("path", ["../f", "a/../../f", "{root}/f", "", ".", "a\0"])
def test_out_refuses_a_name_that_leads_outside(cli, stand_in, tmp_path, path):
    stand_in.replies["/tools/"] = result(path.format(root=tmp_path), "good")
    assert "outside the workspace" in cli.fails(125, "run", "--out", "out", "true")
    assert sorted(tmp_path.rglob("*")) == [tmp_path / "out", tmp_path / "out/good"]


@pytest.mark.parametrize("content", [b"dat", b"DATA", b"data and more"])
def test_out_keeps_the_old_file_when_the_bytes_are_wrong(cli, stand_in, tmp_path, content):
    stand_in.replies.update({"/tools/": result("f"), "/files/": content})
    (tmp_path / "f").write_text("old")
    assert "f: it no longer matches its SHA-256" in cli.fails(125, "run", "--out", ".", "true")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("f", "old")]


def test_ps_follows_every_page(cli, stand_in):
    stand_in.replies = {
        "cursor=a%26b": {"runs": [{"run_id": "r2", "labels": {"k": "\x1b"}}], "next_cursor": None},
        "": {"runs": [{"run_id": "r1"}], "next_cursor": "a&b"},
    }
    rows = [line.split() for line in cli.ok("ps").decode().splitlines()]
    assert [(row[0], row[-1]) for row in rows[1:]] == [("r1", "-"), ("r2", r"k=\x1b")]


def test_text_that_hides_or_reorders_is_escaped(cli, stand_in):
    text = "\u202e\u009b\x7f\u2066\U000e0041é"
    runs = {"runs": [{"run_id": "r1", "labels": {"k": text}}]}
    stand_in.replies["?"] = runs
    stand_in.replies["/tools/"] = result(text, sandbox_events=[{"kind": "DISK", "message": text}])
    listed, ran = cli.ok("ps", "--json"), cli("run", "--json", "true")
    assert json.loads(listed) == runs and json.loads(ran.stdout)["files_changed"][0]["path"] == text
    assert ran.stderr.startswith(rb"glovebox: sandbox (DISK): \xe2\x80\xae\xc2\x9b")
    for shown in (listed, ran.stdout, ran.stderr, cli.ok("ps")):
        assert set(shown.decode()) & set(text) == {"é"}


def busy(status=429, after="1", retryable=True):
    error = {"code": "quota_exceeded", "message": "busy", "retryable": retryable}
    return status, {"error": error}, ("Retry-After", after)


def test_a_busy_server_is_waited_for_and_gets_the_same_body(cli, stand_in, tmp_path):
    (tmp_path / "f").write_text("data")
    stand_in.replies.update({"/files/": [busy(429, "2"), {}], "/tools/": [busy(503), result()]})
    began = time.monotonic()
    cli.ok("run", "--in", "f", "true")
    assert time.monotonic() - began >= 3
    _, put, put_again, call, call_again, _ = [body for _, _, body, _ in stand_in.requests]
    assert put == put_again == b"data" and call == call_again


@pytest.mark.parametrize("verb, status", [(["ps"], 1), (["exec", "r1", "true"], 125)])
@pytest.mark.parametrize("reply, tries", [
    (busy(), 2), (busy(after="3600"), 1), (busy(after="soon"), 1), (busy(retryable=False), 1),
    (busy(500), 1)])
def test_waiting_has_an_end(cli, stand_in, verb, status, reply, tries):
    cli.environment["GLOVEBOX_RETRY_SECONDS"] = "1"
    stand_in.replies = {"": reply}
    assert "glovebox: busy" in cli.fails(status, *verb)
    assert len(stand_in.requests) == tries
