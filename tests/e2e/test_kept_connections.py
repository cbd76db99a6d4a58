"""A worker keeps its connections to a door, and no operation is lost or repeated for that."""

import collections
import contextlib
import itertools
import json
import socket
import socketserver
import ssl
import struct
import subprocess
import threading
import time

import pytest

from harness.build import BUILD
from harness.door import ExecutorHost, Keys
from harness.executor import REPLY, REQUEST
from harness.waiting import wait_for

PLAIN, KEPT = "glovebox/1", "glovebox/1+kept"
MARK = bytes(4)


def frame(kind, message):
    body = json.dumps(message).encode()
    return struct.pack("<II", len(body), kind << 24) + body


def chunk(data):
    return struct.pack("<I", len(data)) + data


def read_chunk(file):
    """Empty for a mark, and None once the peer has gone."""
    try:
        return file.read(*struct.unpack("<I", file.read(4)))
    except (OSError, struct.error):
        return None


class Visit(socketserver.BaseRequestHandler):
    def handle(self):
        door = self.server
        with contextlib.suppress(OSError), door.context.wrap_socket(self.request, True) as peer, \
                peer.makefile("rb") as file:
            if peer.selected_alpn_protocol() == PLAIN:
                door.note(self, file.read(struct.unpack("<II", file.read(8))[0]))
                peer.sendall(frame(REPLY, {}))
                file.read()
                return
            for number in itertools.count():
                if read_chunk(file) != b"" or not self.operate(peer, file, number and door.fault):
                    return

    def operate(self, peer, file, fault):
        door = self.server
        if fault in ("hangs up", "is silent"):
            door.faults.append(read_chunk(file) if fault == "is silent" else None)
            return False
        peer.sendall(MARK)
        door.note(self, read_chunk(file)[8:])
        if fault:
            door.faults.append(None)
            return False
        peer.sendall(chunk(frame(REPLY, {})) + MARK)
        return read_chunk(file) == b""


class StandInDoor(socketserver.ThreadingTCPServer):
    """`fault` is what it does to each operation of a connection but the first."""

    def __init__(self, files, protocol, fault):
        super().__init__(("127.0.0.1", 0), Visit)
        self.address, self.fault = f"127.0.0.1:{self.server_address[1]}", fault
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.context.load_cert_chain(*files[1:])
        self.context.set_alpn_protocols([protocol])
        self.ids, self.faults, self.uses = [], [], collections.Counter()

    def note(self, visit, request):
        self.ids += json.loads(request)["current"]
        self.uses[visit] += 1


@contextlib.contextmanager
def stand_in(files, protocol=KEPT, fault=None):
    with StandInDoor(files, protocol, fault) as door:
        threading.Thread(target=door.serve_forever, args=[0.01]).start()
        try:
            yield door
        finally:
            door.shutdown()


class Worker(subprocess.Popen):
    def __init__(self, address, files):
        super().__init__([BUILD / "tests/vouch_test", address, *files], stdin=subprocess.PIPE,
                         stdout=subprocess.PIPE, text=True, bufsize=1)
        self.ids, self.outcomes = [], []

    def vouch(self):
        self.ids.append(str(len(self.ids)))
        print(self.ids[-1], file=self.stdin)
        self.outcomes.append(self.stdout.readline().strip())
        return self.outcomes[-1]

    def vouch_until(self, condition):
        """An operation that follows another closely may come too soon for its connection."""
        wait_for(lambda: self.vouch() and condition(), "a connection to be used again")


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    return Keys(tmp_path_factory.mktemp("kept") / "keys")


@pytest.fixture(scope="module")
def host(keys):
    with contextlib.closing(ExecutorHost(keys, {"sandbox": {"pool": 0}})) as made:
        yield made.start()


@contextlib.contextmanager
def kept_by(host, context):
    """Gives a function that asks for the status. That gives None if the door does not begin."""
    def status():
        peer.sendall(MARK)
        if read_chunk(file) is None:
            return None
        peer.sendall(chunk(frame(REQUEST, {"protocol": 1, "op": "status"})))
        reply = b"".join(iter(lambda: read_chunk(file) or b"", b""))
        peer.sendall(MARK)
        return json.loads(reply[8:])
    with context.wrap_socket(host.connect()) as peer, peer.makefile("rb") as file:
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        yield status


def test_a_worker_uses_a_connection_again(keys):
    with stand_in(keys.files("executor")) as door, \
            Worker(door.address, keys.files("worker")) as worker:
        worker.vouch_until(lambda: max(door.uses.values()) >= 5)
    assert (door.ids, set(worker.outcomes), worker.returncode) == (worker.ids, {"ok"}, 0)


def test_a_door_serves_a_connection_again(host, keys):
    with kept_by(host, keys.client_context(KEPT)) as status:
        assert [status()["sandboxes"] for _ in range(3)] == [[]] * 3


def test_an_older_door_gets_a_connection_for_each_operation(keys):
    with stand_in(keys.files("executor"), PLAIN) as door, \
            Worker(door.address, keys.files("worker")) as worker:
        assert [worker.vouch() for _ in range(3)] == ["ok"] * 3
    assert (door.ids, list(door.uses.values())) == (worker.ids, [1] * 3)


@pytest.mark.parametrize("fault", ["hangs up", "is silent"])
def test_a_stale_connection_gets_nothing_and_costs_no_operation(keys, fault):
    with stand_in(keys.files("executor"), fault=fault) as door, \
            Worker(door.address, keys.files("worker")) as worker:
        worker.vouch_until(lambda: door.faults)
    assert (door.ids, set(worker.outcomes), set(door.faults)) == (worker.ids, {"ok"}, {None})


def test_an_operation_that_has_begun_is_never_sent_again(keys):
    with stand_in(keys.files("executor"), fault="dies with the request") as door, \
            Worker(door.address, keys.files("worker")) as worker:
        worker.vouch_until(lambda: door.faults)
    assert door.ids == worker.ids and worker.outcomes[-1] == "the executor hung up: try again"


def test_a_restarted_door_costs_no_operation(host, keys):
    with Worker(host.address, keys.files("worker")) as worker:
        assert worker.vouch() == "ok"
        host.stop()
        host.start()
        assert worker.vouch() == "ok"


def issue_briefly(keys, directory, purpose):
    """Gives a credential's files, and a function that waits until it has expired."""
    files, end = keys.issue("brief", purpose), int(time.time()) + 6
    (directory / "index").touch()
    (directory / "ca.cnf").write_text(
        "[ca]\ndefault_ca=own\n[own]\ndatabase=index\nnew_certs_dir=.\nrand_serial=yes\n"
        "default_md=sha256\npolicy=any\nx509_extensions=usage\n[any]\ncommonName=supplied\n"
        f"[usage]\nextendedKeyUsage={purpose}\n")
    for command in (["req", "-new", "-key", files[2], "-subj", "/CN=brief", "-out", "request"],
                    ["ca", "-batch", "-config", "ca.cnf", "-cert", keys.ca, "-keyfile",
                     keys.directory / "ca.key", "-in", "request", "-notext", "-out", files[1],
                     "-enddate", time.strftime("%Y%m%d%H%M%SZ", time.gmtime(end))]):
        subprocess.run(["openssl", *command], cwd=directory, check=True, capture_output=True)
    return files, lambda: wait_for(lambda: time.time() > end + 1, "the certificate to expire")


@pytest.mark.long
def test_a_kept_connection_ends_with_the_workers_certificate(host, keys, tmp_path):
    _, await_expiry = issue_briefly(keys, tmp_path, "clientAuth")
    with kept_by(host, keys.client_context(KEPT, "brief")) as status:
        assert status() and status()
        await_expiry()
        assert status() is None


@pytest.mark.long
def test_a_kept_connection_ends_with_the_doors_certificate(keys, tmp_path):
    files, await_expiry = issue_briefly(keys, tmp_path, "serverAuth")
    with stand_in(files) as door, Worker(door.address, keys.files("worker")) as worker:
        assert worker.vouch() == "ok"
        await_expiry()
        assert "has expired" in worker.vouch() and door.ids == ["0"]


@pytest.mark.long
def test_a_door_keeps_a_bounded_number(host, keys):
    context = keys.client_context(KEPT)
    with contextlib.ExitStack() as stack:
        askers = []
        for _ in range(1024 + 20):
            askers.append(stack.enter_context(kept_by(host, context)))
            assert askers[-1]()

        def is_kept(status):
            with contextlib.suppress(OSError):
                return status() is not None
        assert is_kept(askers[1000]) and not is_kept(askers[-10])
