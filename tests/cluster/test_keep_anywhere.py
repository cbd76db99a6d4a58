"""A run with `keep` goes on with its files on whichever executor there is."""

import contextlib
import os
import signal

import pytest

from harness.api import output
from harness.apt_mirror import PACKAGE_SETTINGS, AptMirror
from harness.cluster import Cluster, holds_sandbox
from harness.door import ExecutorHost
from harness.mock_s3 import MockS3
from harness.postgres import shared_postgres
from harness.sealed import allowlist
from harness.snapshots import fork, note, read
from harness.storage import StorageServer
from harness.tenants import client
from harness.waiting import wait_for

pytest_plugins = ["harness.sealed_fixture"]
pytestmark = pytest.mark.long


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path) as made:
        yield made


def test_a_drain_moves_an_idle_run_and_loses_no_write(cluster):
    hosts = [cluster.add_executor() for _ in range(2)]
    first, second = cluster.add_worker(), cluster.add_worker()
    run = first.api.start_run(keep="files")
    run.sh("touch log")
    (copy,) = fork(run)
    host = cluster.host_of(run)
    first.api.request("POST", "/v1/drain", {"executor": host.address}).ok()
    written = []

    def moved():
        written.append(f"{len(written)}\n")
        output(second.take(run).sh(f"echo {len(written) - 1} >>log"))
        return cluster.host_of(run) is not host
    wait_for(moved, "the move", 120)
    assert first.cli("drain", "--executor", host.address).returncode == 0
    assert read(run, "cat log") == "".join(written) and read(copy, "ls") == "log\n"
    assert cluster.host_of(copy) is hosts[1 - hosts.index(host)]


def test_a_drain_waits_for_an_upload_through_another_worker(cluster):
    for _ in range(2):
        cluster.add_executor()
    first, second = cluster.add_worker(), cluster.add_worker()
    run = first.api.start_run(keep="files")
    run.sh("true")
    (idle,) = fork(run)
    host = cluster.host_of(run)
    upload = second.api.send("PUT", f"{run.path}/files/a", b"one", {"Content-Length": "6"})
    with contextlib.closing(upload):
        wait_for(lambda: any(call["outcome"] is None for call in run.audit()), "the upload")
        run.post("heartbeat").ok()  # which makes the first worker look after the run
        first.api.request("POST", "/v1/drain", {"executor": host.address}).ok()
        wait_for(lambda: not holds_sandbox(host, idle), "the idle run's move", 120)
        upload.send(b"two")
        assert upload.getresponse().status < 300
    wait_for(lambda: not holds_sandbox(host, run), "the move", 120)
    assert read(run, "cat a") == "onetwo"


def test_a_dead_worker_costs_a_kept_run_nothing(cluster):
    cluster.add_executor()
    doomed, heir = (cluster.add_worker(worker_timeout_seconds=4) for _ in range(2))
    run = doomed.api.start_run(keep="files")
    run.sh("touch /dev/shm/a")
    os.kill(doomed.pid("glovebox-worker"), signal.SIGKILL)
    wait_for(lambda: heir.events("worker.lost") + doomed.events("worker.lost"), "the verdict")
    assert read(heir.take(run), "ls /dev/shm") == "a\n"


def test_an_installed_package_outlives_an_approval_a_restart_and_its_executor(cluster, network):
    mirror = AptMirror(network, "kept-apt", "http://packages.example.org/kept-apt")
    mirror.add("greeter", {"usr/bin/greet": "#!/bin/sh\necho hello\n"})
    egress = {**PACKAGE_SETTINGS["egress"], "destinations": allowlist("api.example.com")}
    settings = {"egress": egress, "policy": {"root": "allow", "package_install": "allow"}}

    def in_network(server):
        return cluster.enter_context(contextlib.closing(server))
    old, new = (in_network(ExecutorHost(cluster.keys, settings, prefix=network.prefix))
                for _ in range(2))
    with network.entered():
        bucket = MockS3()
    worker = in_network(StorageServer(
        settings={**settings, "auth_mode": "token", "cluster": {
            **cluster.keys.settings("worker"), "executors": [old.address, new.address]}},
        s3=in_network(bucket), role="worker", prefix=network.prefix,
        database_url=f"{cluster.database_url}?host={shared_postgres().directory}"))
    old.start()
    worker.start()
    run = client(worker, "acme").start_run(root=True, keep="files")
    output(run.sh(f"{mirror.use} && apt-get update && apt-get install greeter && greet >said",
                  install_packages=True))
    call = {"command": ["sh", "-c", "greet; cat said; dpkg -s greeter | grep -c installed"],
            "network": True}
    asked = run.tool("sandbox.run_command", **call)
    assert "its files are kept" in asked.error(409, "approval_required")
    wait_for(lambda: not holds_sandbox(old, run), "the sandbox to go")

    worker.stop()
    old.stop()
    new.start()
    worker.start()
    approval = asked.json["error"]["approval_id"]
    client(worker, "acme", "approve").request("POST", f"/v1/approvals/{approval}/approve").ok()
    run.post("resume").ok()
    result = run.tool("sandbox.run_command", **call, approval_id=approval).ok()
    assert output(result) == "hello\nhello\n1\n" and "back with its files" in note(result)
    assert holds_sandbox(new, run)
