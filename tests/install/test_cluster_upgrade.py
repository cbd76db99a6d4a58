"""docs/upgrading.md for a cluster: the released package's programs are replaced host by host."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import packages
from harness.api import output
from harness.build import GLOVEBOX
from harness.cluster import Cluster
from harness.door import ExecutorHost
from harness.storage import download, upload
from harness.waiting import wait_for

pytestmark = [pytest.mark.long, pytest.mark.once]


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    released = packages.unpack_programs(packages.released(), tmp_path / "released")
    monkeypatch.setattr(ExecutorHost, "program", released)
    with Cluster(tmp_path) as made:
        for _ in range(2):
            made.add_executor(start_budget_seconds=60)
        made.workers = [made.new_worker() for _ in range(2)]
        for worker in made.workers:
            worker.program = released
            worker.start()
        yield made


def is_new(host):
    return host.program == GLOVEBOX


def replace(host, daemon):
    host.stop()
    host.program = GLOVEBOX
    host.start()
    assert [event["version"] for event in host.events(f"{daemon}.started")] == ["0.1.0", "0.2.0"]


def drain(worker, *options):
    done = worker.cli("drain", *options)
    assert done.returncode == 0, done.stderr


def check_pair(first, second):
    """A run that is started through one worker is used through both."""
    with first.api.start_run(labels={"pair": "yes"}) as here:
        there = second.take(here)
        here.put("a", b"one\n").ok()
        assert output(there.sh("echo two >>a; cat a")) == "one\ntwo\n"
        exported = output(here.tool("sandbox.run_script", language="bash", source=(
            "glovebox-call --get artifact_id artifact.export path=a")).ok())
        assert download(there.api, {"artifact_id": exported.strip()}).body == b"one\ntwo\n"
        listed = there.api.request("GET", "/v1/runs?label=pair%3Dyes&state=active").ok()["runs"]
        assert [run["run_id"] for run in listed] == [here.id]

        with ThreadPoolExecutor() as pool:
            running = pool.submit(here.sh, "touch started; sleep 600")
            wait_for(lambda: there.get("started").status == 200, "the command")
            there.post("interrupt").ok()
            assert running.result()["killed_by"] == "CANCELLED"

        stream = here.stream("cat", stdin_stream=True)
        sent = there.api.request("PUT", f"{there.path}/stdin", b"typed")
        if is_new(first) != is_new(second):
            sent.error(404, "not_found")
            sent = here.api.request("PUT", f"{here.path}/stdin", b"typed")
        assert sent.ok() and next(stream) == ("stdout", b"typed")
        assert stream.result()["exit_code"] == 0


def check(cluster):
    for worker in cluster.workers:
        wait_for(lambda: all(executor["state"] == "ready"
                             for executor in worker.api.executors().values()), "the executors")
    for pair in itertools.permutations(cluster.workers):
        check_pair(*pair)


def test_a_cluster_upgrades_one_host_at_a_time(cluster):
    first, second = cluster.workers
    artifact = upload(first.api, b"stored before").ok()
    for executor in cluster.executors:
        drain(first, "--executor", executor.address)
        replace(executor, "executor")
        drain(first, "--executor", executor.address, "--undo")
        check(cluster)

    lasting = first.api.start_run()
    output(lasting.sh("echo through it all >file"))
    for worker in cluster.workers:
        drain(worker)
        replace(worker, "worker")
        check(cluster)
        for each in cluster.workers:
            assert output(each.take(lasting).sh("cat file")) == "through it all\n"

    copy = second.api.start_run(snapshot=lasting.post("snapshots").ok()["snapshot_id"])
    assert output(copy.sh("cat file")) == "through it all\n"
    assert download(second.api, artifact).body == b"stored before"
