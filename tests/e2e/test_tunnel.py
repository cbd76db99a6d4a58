"""Tunnels to a port inside, and with them the API's upgraded connections."""

import contextlib
import hashlib
import random
import ssl
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness.api import Api, Run
from harness.ports import ECHO, LATE, SINK, echoes, send_all, start_servers, tunnel
from harness.server import Server
from harness.tenants import free_port
from harness.upgrade import DATA, END, ERROR, HEADER, REQUEST, Frames
from harness.waiting import wait_for

BYTES = random.Random(1).randbytes(3 << 20)


def with_tcp(settings):
    made, port = Server(), free_port()
    made.configure({**settings, "listen": [made.url, f"127.0.0.1:{port}"]})
    return contextlib.closing(made), port


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    certificate, key = (str(tmp_path_factory.mktemp("tls") / name) for name in ("crt", "key"))
    subprocess.run(["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=test",
                    "-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key],
                   check=True, capture_output=True)
    closing, port = with_tcp({"tls": {"certificate_file": certificate, "key_file": key}})
    with closing as made, made.start().api.start_run() as run:
        start_servers(run)
        context = ssl.create_default_context(cafile=certificate)
        yield Run(Api(f"https://127.0.0.1:{port}", tls=context), run.created)


@pytest.fixture(scope="module")
def small():
    """A server with room for four upgraded connections, and a run by each of its listeners."""
    closing, port = with_tcp({"http": {"max_connections": 8}})
    with closing as made:
        made.unix = start_servers(made.start().api.start_run())
        made.tcp = Run(Api(f"http://127.0.0.1:{port}"), made.unix.created)
        yield made


@pytest.fixture(params=["unix", "tcp", "tls"])
def run(request, small):
    found = (request.getfixturevalue("secure") if request.param == "tls"
             else getattr(small, request.param))
    yield found
    wait_for(lambda: 'glovebox_upgraded_connections{protocol="glovebox-tunnel/1"} 0'
             in found.api.request("GET", "/metrics").body.decode(), "the tunnels to close")


def test_bytes_go_both_ways_and_so_does_their_end(run):
    with tunnel(run, ECHO) as frames:
        for start in range(0, len(BYTES), 65536):
            frames.send(DATA, BYTES[start:start + 65536])
            back = b""
            while len(back) < 65536:
                back += next(frames)[1]
            assert back == BYTES[start:start + 65536]
        frames.send(END)
        assert list(frames) == [(END, b"")]
    call = wait_for(lambda: (last := run.audit()[0])["outcome"] and last, "the call to end")
    assert (call["tool"], call["arguments"], call["outcome"]) == (
        "ports.tunnel", {"port": ECHO}, "ok")


def test_a_client_that_closes_at_once_loses_nothing(run):
    run.command("rm", "-f", "late")
    with tunnel(run, LATE) as frames:
        assert next(frames) == (END, b"")
        send_all(frames, BYTES)
    wait_for(lambda: run.get("late").status == 200, "the digest")
    assert run.get("late").body.decode() == hashlib.sha256(BYTES).hexdigest()


def test_a_hang_up_ends_the_call(run):
    tunnel(run, SINK).close()
    wait_for(lambda: run.audit()[0]["outcome"] == "ok", "the call to end")


@pytest.mark.parametrize("bad", [HEADER.pack(0, REQUEST), HEADER.pack(65537, DATA),
                                 HEADER.pack(0, END) + HEADER.pack(0, DATA)],
                         ids=["kind", "size", "order"])
def test_a_bad_frame_is_explained(run, bad):
    with tunnel(run, SINK) as frames:
        frames.socket.sendall(bad)
        ((kind, body),) = frames
    assert (kind, body["error"]["code"]) == (ERROR, "bad_request")


def test_a_stalled_tunnel_holds_up_no_other(small):
    with tunnel(small.unix, SINK) as stalled, tunnel(small.unix, ECHO) as other:
        stalled.socket.settimeout(1)
        with pytest.raises(TimeoutError):
            send_all(stalled, bytes(64 << 20))
        with ThreadPoolExecutor() as pool:
            pool.submit(send_all, other, BYTES)
            assert b"".join(data for _, data in other) == BYTES


def test_refusals_are_ordinary_replies(small):
    run = small.tcp
    assert "nothing listens" in tunnel(run, 9).error(404, "not_found")
    for port in ("0", "65536", "http"):
        tunnel(run, port).error(400, "bad_request")
    tunnel(run, ECHO, {"Upgrade": "websocket"}).error(400, "bad_request")
    tunnel(run, ECHO, {"Glovebox-Lease-Epoch": "7"}).error(409, "lease_lost")
    assert "Upgrade: glovebox-tunnel/1" in run.api.request(
        "GET", f"{run.path}/ports/{ECHO}/tunnel").error(400, "bad_request")
    with run.api.start_run() as unused:
        tunnel(unused, ECHO).error(404, "not_found")
        assert not [event for event in small.events("sandbox.provisioned")
                    if event.get("run") == unused.id]


def test_tunnels_leave_room_for_requests(small):
    def take_a_place():
        """Even a refused tunnel gives up its place only after its reply."""
        return wait_for(lambda: isinstance(frames := tunnel(small.tcp, ECHO), Frames)
                        and stack.enter_context(frames), "a place")

    with contextlib.ExitStack() as stack:
        held = [take_a_place() for _ in range(4)]
        assert "close one" in tunnel(small.tcp, ECHO).error(503, "execution_unavailable")
        assert small.tcp.show()["state"] == "active"
        held[0].close()
        take_a_place()


def last_error(frames):
    kind, body = list(frames)[-1]
    assert kind == ERROR
    return body["error"]


@pytest.mark.long
def test_a_tunnel_holds_the_lease_and_ends_with_it(small):
    run = start_servers(small.api.start_run(lease_seconds=3))
    with tunnel(run, ECHO) as frames:
        time.sleep(4.5)
        assert echoes(frames) and run.show()["state"] == "active"
        run.post("suspend").ok()
        assert last_error(frames)["code"] == "run_not_active"


def test_a_stop_ends_a_tunnel(start_server):
    server = start_server()
    with tunnel(start_servers(server.api.start_run()), ECHO) as frames:
        assert echoes(frames)
        server.stop()
        assert last_error(frames)["code"] == "execution_unavailable"


@pytest.mark.long
def test_a_client_that_leaves_a_server_which_never_reads_frees_its_stream(start_server):
    def sockets():
        return len(list(Path(f"/proc/{keeper}/fd").iterdir()))

    server = start_server({"sandbox": {"pool": 0}})
    with server.api.start_run() as deaf:
        deaf.py("import os, socket, time\nlistener = socket.create_server(('127.0.0.1', 8000))\n"
                "os.fork() or time.sleep(600)")
        keeper = server.pid("glovebox-keeper")
        before = sockets()
        with tunnel(deaf, 8000) as client, pytest.raises(TimeoutError):
            client.socket.settimeout(2)
            for _ in range(1000):
                client.send(DATA, bytes(65536))
        assert sockets() > before
        wait_for(lambda: sockets() <= before, "the keeper to let go", 90)
