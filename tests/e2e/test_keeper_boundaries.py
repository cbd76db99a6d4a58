"""What a keeper or a proxy could do if its sandbox took it over. The test speaks in its place."""

import contextlib
import json
import os
import socket
import struct
import subprocess
from pathlib import Path

import pytest

from harness.borrow import borrowed
from harness.build import GLOVEBOX
from harness.executor import Executor
from harness.sealed import allowlist
from harness.sealed_proxy import CONNECTION, ORDER, read_all
from harness.server import Server, open_files
from harness.waiting import wait_for

pytest_plugins = ["harness.sealed_fixture"]

REQUESTS_FD, ASK_FOR_PROXY = 3, struct.pack("I", 6)
FETCH = "curl -sS http://api.example.com/hello"


@pytest.fixture(scope="module")
def granting(network):
    settings = {"egress": {"mode": "allowlist", "destinations": allowlist("api.example.com")},
                "policy": {"sandbox_network": "allow"}, "sandbox": {"pool": 0}}
    with contextlib.closing(Server(settings, prefix=network.prefix)) as server:
        yield server.start()


def footprint(server, run):
    assert run.command("true")["exit_code"] == 0
    executor = Executor(server)
    host = executor.footprint(executor.handle_of(run))
    wait_for(lambda: executor.handle_of(run)["frozen"], "the freeze")
    # The keeper serves this only once it has read root's answer about the freeze. From then on it
    # asks root for nothing, so an answer can only be the test's.
    run.get("absent").error(404, "not_found")
    return host


def ask_for_proxy(host):
    with borrowed(host.keeper, REQUESTS_FD) as fd, socket.socket(fileno=os.dup(fd)) as requests:
        requests.send(ASK_FOR_PROXY)
        return socket.recv_fds(requests, 16, 1)[1]


def test_root_starts_no_proxy_for_a_run_that_may_reach_nothing(server, run):
    host = footprint(server, run)
    assert ask_for_proxy(host) == []
    wait_for(lambda: not host.remains(), "the sandbox to end")
    (failure,) = [record for record in server.events("sandbox.failed")
                  if record["environment"] == host.id]
    assert "asked for a proxy" in failure["message"]


def test_a_keeper_cannot_widen_the_lists(granting, network):
    def answer_for(name, order):
        ours, theirs = socket.socketpair()
        with ours, theirs:
            socket.send_fds(control, [order], [theirs.fileno()])
            theirs.close()
            with contextlib.suppress(OSError):
                ours.sendall(f"GET http://{name}/hello HTTP/1.1\r\nHost: {name}\r\n\r\n".encode())
                return read_all(ours)
            return b""

    with granting.api.start_run() as run:
        (fd,) = ask_for_proxy(footprint(granting, run))
        with socket.socket(fileno=fd) as control:
            everything = ORDER.pack(CONNECTION, 1, 0xFFFFFFFF)
            assert answer_for("api.example.com", everything).endswith(b"hello\n")
            assert b"not_allowlisted" in answer_for("unlisted.example.net", everything)
            with_a_host = struct.pack("I256sH2x", CONNECTION, b"unlisted.example.net", 80)
            assert answer_for("unlisted.example.net", with_a_host) == b""
    assert network.decoy.visitors == []


def test_the_proxy_sees_only_the_resolvers_files(granting):
    with granting.api.start_run() as run:
        assert run.sh(FETCH, network=True)["stdout"] == "hello\n"
        proxy = granting.pids("glovebox-proxy")[-1]
        root = Path(f"/proc/{proxy}/root")
        assert sorted(str(path.relative_to(root)) for path in root.rglob("*")) == [
            "etc", "etc/gai.conf", "etc/host.conf", "etc/hosts", "etc/nsswitch.conf",
            "etc/resolv.conf"]
        assert all("ro" in line.split()[5].split(",")
                   for line in Path(f"/proc/{proxy}/mountinfo").read_text().splitlines())
        held = open_files(proxy).values()
        assert held and not [name for name in held if name.startswith("/") and name != "/dev/null"]


@pytest.mark.parametrize("speaker", ["keeper", "proxy"])
def test_their_words_reach_the_log_only_as_marked_text(granting, speaker):
    def heard():
        return [record["text"] for record in granting.events(f"{speaker}.output")
                if record["environment"] == host.id]

    forged = json.dumps({"level": "alert", "event": "forged"})
    with granting.api.start_run() as run:
        host = footprint(granting, run)
        before = granting.pids("glovebox-proxy")
        run.sh(FETCH, network=True)
        (proxy,) = set(granting.pids("glovebox-proxy")) - set(before)
        with borrowed(host.keeper if speaker == "keeper" else proxy, 2) as fd:
            os.write(fd, f"\n{forged}\n".encode())
            assert wait_for(heard, "the record") == [f"\n{forged}"]
            os.set_blocking(fd, True)
            with pytest.raises(BrokenPipeError):
                for _ in range(1000):
                    os.write(fd, b"x" * 1000)
        assert len("".join(heard())) < 100000 and granting.events("forged") == []


class PipedServer(Server):
    """Its log is a pipe, which nobody reads until `drain` is called."""

    def start(self):
        self.reading, self.writing = os.pipe()
        self.process = subprocess.Popen([GLOVEBOX, "serve", *self.arguments],
                                        stdin=subprocess.DEVNULL, stderr=self.writing)
        self.log_file.touch()
        self.wait_until_ready()
        return self

    def fill(self):
        filler = os.open(f"/proc/self/fd/{self.writing}", os.O_WRONLY | os.O_NONBLOCK)
        with open(filler, "wb", buffering=0) as pipe:
            while pipe.write(b"\n"):
                pass

    def drain(self):
        with self.log_file.open("wb") as log:
            reader = subprocess.Popen(["cat"], stdin=self.reading, stdout=log)
        os.close(self.reading)
        os.close(self.writing)
        return reader


def test_no_timer_waits_for_a_full_log():
    settings = {"sandbox": {"pool": 0, "hard_cap_seconds": 8}}
    with contextlib.closing(PipedServer(settings)) as server:
        try:
            server.start().fill()
            # Each provision logs, as does each end.
            with server.api.start_run() as run, server.api.start_run() as other:
                stream = other.start()
                assert run.command("sleep", "600", timeout_seconds=1)["killed_by"] == "TIMEOUT"
                assert stream.result()["killed_by"] == "EXPIRED"
                wait_for(lambda: Executor(server).sandboxes() == [], "both sandboxes to go")
        finally:
            reader = server.drain()
        wait_for(lambda: len(server.events("sandbox.destroyed")) == 2, "the records that waited")
    assert reader.wait(30) == 0
