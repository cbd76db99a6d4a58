"""Any worker reaches any process, through its executor's door."""

import contextlib
import socket

import pytest

from harness.cluster import Cluster
from harness.door import ExecutorHost
from harness.postgres import query
from harness.processes import Attached, Process, start
from harness.sealed import allowlist
from harness.upgrade import DATA
from harness.waiting import wait_for

EGRESS = {"egress": {"mode": "allowlist", "destinations": allowlist("api.example.com")},
          "policy": {"sandbox_network": "allow"}}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as made:
        host = ExecutorHost(made.keys, {**EGRESS, "sandbox": {"pool": 0}})
        made.executors.append(made.enter_context(contextlib.closing(host)).start())
        made.workers = [made.add_worker(EGRESS), made.add_worker(EGRESS)]
        yield made


def test_another_worker_attaches_repeats_a_start_and_interrupts(cluster):
    first, second = cluster.workers
    with first.api.start_run() as here:
        there = second.take(here)
        request = ({"command": ["sh", "-c", "read last; seq $last; exec cat"]},
                   {"Idempotency-Key": "once"})
        started = here.post("tools/process.start", *request).ok()
        assert there.post("tools/process.start", *request).ok() == started
        with Attached(there, process_id=started["process_id"]) as client:
            client.step()
            client.frames.send(DATA, b"400000\n")
            client.expect(b"\n400000\n")
            assert client.stdout.split() == [b"%d" % number for number in range(1, 400001)]
            here.post("interrupt").ok()
            assert "interrupted" in client.finish()["error"]["message"]
        with Attached(there, process_id=started["process_id"]) as client:
            assert client.opening["dropped_bytes"] > 0
            assert Process(here, started).signal("KILL") == "ended"
            assert client.finish()["exit_code"] == 137


def test_decisions_are_stored_after_the_starting_worker_has_gone(cluster):
    first, second = cluster.workers
    with socket.create_server(("127.0.0.1", 0)) as unlisted, second.api.start_run() as there:
        port = unlisted.getsockname()[1]
        script = f"while read go; do curl -s --noproxy '' 127.0.0.1:{port}; echo tried; done"
        process = Process(there, start(first.take(there), script, network=True).started)
        first.stop()

        def stored():
            return len(there.decisions())
        process.write("\n")
        wait_for(lambda: stored() == 1, "the decision")
        process.write("\n", end=True)
        assert [row["port"] for row in process.finish()["egress_refused"]] == [port]
        assert stored() == 2
    wait_for(lambda: query(cluster.database_url, "SELECT COUNT(*) FROM followers") == "0",
             "the sandbox to be forgotten")
