"""What an executor with a good credential and bad answers can do to a worker."""

import contextlib
import json
import socketserver
import ssl
import struct
import threading
import time
import uuid

import pytest

from harness.cluster import Cluster
from harness.waiting import wait_for

pytestmark = pytest.mark.long

REPLY, ERROR, DATA, END, TURN, STDOUT = 2, 3, 5, 6, 7, 8
HEADER = struct.Struct("<I3xB")


class Visit(socketserver.StreamRequestHandler):
    def take(self):
        size, kind = HEADER.unpack(self.rfile.read(HEADER.size))
        return kind, self.rfile.read(size)

    def give(self, kind, body=b""):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.wfile.write(HEADER.pack(len(data), kind) + data)

    def handle(self):
        with contextlib.suppress(OSError, struct.error):
            self.asked = json.loads(self.take()[1])
            self.server.seen.append(self.asked["op"])
            if self.server.answers[self.asked["op"]](self) != "hang up":
                self.rfile.read()


class Faulty(socketserver.ThreadingTCPServer):
    """Plays an executor that has room, until a test changes its `answers`."""

    daemon_threads = True

    def __init__(self, keys):
        super().__init__(("127.0.0.1", 0), Visit)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*keys.files("executor")[1:])
        context.set_alpn_protocols(["glovebox/1"])
        self.socket = context.wrap_socket(self.socket, True, do_handshake_on_connect=False)
        self.address, self.seen = f"127.0.0.1:{self.server_address[1]}", []
        self.status = {"sandboxes": [], "has_room": True, "max_sandboxes": 1000}
        self.answers = {
            "status": lambda visit: visit.give(REPLY, self.status),
            "image": lambda visit: visit.give(REPLY, {"digest": self.digest}),
            "vouch": lambda visit: visit.give(REPLY, {}),
            "destroy": lambda visit: visit.give(REPLY, {}),
            "provision": self.provision}
        self.digest = "sha256:" + "0" * 64

    def provision(self, visit):
        now = int(time.time() * 1000)
        handle = {key: visit.asked["spec"][key] for key in ("tenant_id", "run_id", "lease_epoch")}
        handle.update(environment_id=str(uuid.uuid4()), created_at_ms=now,
                      expires_at_ms=now + 600_000)
        self.status["sandboxes"].append(handle)
        visit.give(REPLY, {"handle": handle})


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path) as made:
        yield made


@pytest.fixture
def faulty(cluster):
    made = cluster.enter_context(Faulty(cluster.keys))
    threading.Thread(target=made.serve_forever).start()
    cluster.callback(made.shutdown)
    return made


@pytest.fixture
def worker(cluster, faulty):
    return cluster.add_worker(executors=[faulty.address])


def call(run):
    return run.tool("sandbox.run_command", command=["true"])


def test_a_tenant_is_not_shown_its_address(faulty, worker):
    run = worker.api.start_run()
    for op in ("execute", "provision", "image"):
        faulty.answers[op] = lambda visit: "hang up"
        refused = call(run) if op != "image" else worker.api.request("POST", "/v1/runs")
        assert "127.0.0.1" not in refused.error(503, "execution_unavailable")
        run.post("resume").ok()


def test_a_command_that_has_printed_is_never_repeated(faulty, worker):
    run = worker.api.start_run()
    for count, code in enumerate(("workspace_lost", "execution_unavailable"), 1):
        def execute(visit):
            visit.give(TURN)
            visit.take()
            visit.give(STDOUT, b"started")
            visit.give(ERROR, {"code": code, "message": "never mind"})
        faulty.answers["execute"] = execute
        assert call(run).json["error"]["code"] == "outcome_unknown"
        assert faulty.seen.count("execute") == count


def test_an_edit_that_may_have_been_made_is_not_to_be_retried(faulty, worker):
    def files(visit):
        op = json.loads(visit.take()[1])["op"]
        info = {"path": "", "size_bytes": 1, "sha256": "0" * 64, "provenance": 0, "mode": 0o644}
        visit.give(REPLY, info)
        if op == "read":
            visit.give(DATA, b"a")
            visit.give(REPLY, info)
        while op == "write":
            if visit.take()[0] == END:
                return "hang up"
    faulty.answers["files"] = files
    reply = worker.api.start_run().tool("workspace.edit_text", path="a", old="a", new="ab")
    assert reply.json["error"]["code"] == "outcome_unknown", reply.body


def test_it_cannot_ask_for_an_approval(faulty, worker):
    faulty.answers["execute"] = lambda visit: visit.give(ERROR, {"code": "approval_required"})
    run = worker.api.start_run()
    call(run).error(500, "internal")
    run.post("heartbeat").ok()


def test_a_status_that_makes_no_sense_costs_no_run_its_place(faulty, worker):
    faulty.answers["execute"] = lambda visit: "hang up"
    run = worker.api.start_run()
    call(run)
    faulty.status["vouch_ms"], surveys = 2 ** 63 - 1, faulty.seen.count("status")
    wait_for(lambda: faulty.seen.count("status") > surveys + 1, "two surveys")
    faulty.status = {}
    error = wait_for(lambda: worker.api.executors()[faulty.address]["error"], "the error")
    assert "status" in error
    assert worker.api.request("GET", run.path).ok()["has_sandbox"]


@pytest.mark.parametrize("fault", ["nonsense", "slow"])
def test_one_that_cannot_start_sandboxes_does_not_get_every_run(cluster, faulty, fault):
    def provision(visit):
        if fault == "nonsense":
            return visit.give(TURN)
        time.sleep(3)
        visit.give(ERROR, {"code": "execution_unavailable", "message": "it did not boot"})
    host = cluster.add_executor()
    first = cluster.add_worker().api.start_run()
    first.command("true")  # So the other is the emptier one.
    faulty.digest, faulty.answers["provision"] = first.created["image_digest"], provision
    worker = cluster.add_worker({"sandbox": {"start_budget_seconds": 2}},
                                executors=[host.address, faulty.address])
    wait_for(lambda: {each["state"] for each in worker.api.executors().values()} == {"ready"},
             "both")
    run = worker.api.start_run()
    if fault == "slow":
        call(run).error(503, "execution_unavailable")
    call(run).ok()
    assert faulty.seen.count("provision") == 1
