"""Nomad running the job files of deploy/nomad as they are: under load, and with parts lost."""

import collections
import contextlib
import shutil
import socket
import ssl
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import probes
from harness.api import Run
from harness.deployment import DOORS, Deployment
from harness.door import Keys
from harness.nomad import EXECUTORS, WORKERS, kill_all
from harness.s3 import SECRET_ACCESS_KEY
from harness.sealed import SealedNetwork
from harness.storage import download, listed
from harness.waiting import wait_for

pytestmark = [pytest.mark.long, pytest.mark.once]

TASKS, AT_ONCE = 200, 10


@pytest.fixture(scope="module")
def deployment():
    with contextlib.ExitStack() as stack:
        directory = Path(tempfile.mkdtemp(prefix="gb-"))  # Short, since sockets are made below it.
        stack.callback(shutil.rmtree, directory)
        directory.chmod(0o711)
        network = stack.enter_context(SealedNetwork())
        stack.enter_context(network.entered())
        yield Deployment(stack, network, directory)


@pytest.fixture
def cluster(deployment):
    """Whole again, whatever the test before did to it."""
    deployment.wait_until_whole()
    return deployment


def through(api, run):
    return Run(api, run.created)


def export(run, text):
    assert run.sh(f"printf {text} >out")["exit_code"] == 0
    return run.tool("artifact.export", path="out").ok()


def assert_kept(api, reference, text):
    reply = download(api, reference)
    assert (reply.status, reply.body) == (200, text.encode())


def start_sleeping(run):
    return run.start("sleep 280")


def assert_outcome_unknown(stream):
    event, data = list(stream)[-1]
    stream.close()
    assert event == "error", data
    assert (data["error"]["code"], data["error"]["retryable"]) == ("outcome_unknown", False)


def assert_moves(cluster, run, lost):
    """Until it has, every answer must be a refusal that is safe to retry."""
    def attempt():
        reply = run.tool("sandbox.run_command", command=["ls"])
        if reply.status == 200:
            return reply.json
        reply.error(503, "execution_unavailable")
        assert reply.json["error"]["retryable"]
    result = wait_for(attempt, "the run to move", 120)
    assert (result["workspace_fresh"], result["stdout"]) == (True, "")
    (other,) = set(EXECUTORS) - {lost}
    assert run.id in [row["run_id"] for row in cluster.executor(other).sandboxes()]


def assert_no_sandbox_is_left(cluster):
    wait_for(lambda: not any(cluster.executor(address).sandboxes() for address in EXECUTORS),
             "the sandboxes to end", 60)


def test_tasks_spread_over_both_executors_and_no_artifact_is_lost(cluster):
    def task(number):
        first, second = cluster.apis[number % 2], cluster.apis[1 - number % 2]
        run = first.start_run()
        assert run.sh(f"printf task-{number} >out")["exit_code"] == 0
        host = cluster.host_of(run)
        reference = through(second, run).tool("artifact.export", path="out").ok()
        run.post("finish", {"attach": [reference["artifact_id"]]}).ok()
        return host, reference
    with ThreadPoolExecutor(AT_ONCE) as pool:
        hosts, references = zip(*pool.map(task, range(TASKS)))
    spread = collections.Counter(hosts)
    print(spread)
    assert all(spread[address] >= TASKS // 4 for address in EXECUTORS), spread
    for number, reference in enumerate(references):
        assert_kept(cluster.apis[number % 2], reference, f"task-{number}")
    assert len(listed(cluster.apis[0])) >= TASKS
    assert_no_sandbox_is_left(cluster)


def test_a_lost_executor_gives_a_truthful_error_and_a_fresh_workspace(cluster):
    first, second = cluster.apis
    with first.start_run() as run:
        reference = export(run, "before")
        stream, lost, footprint = start_sleeping(run), cluster.host_of(run), cluster.footprint(run)
        agent = cluster.nomad.agents[lost]
        agent.crash()
        try:
            assert_outcome_unknown(stream)
            assert_moves(cluster, through(second, run), lost)
            run.tool("artifact.import", artifact_id=reference["artifact_id"], path="back").ok()
            assert run.get("back").body == b"before"
        finally:
            agent.start()
    cluster.wait_until_whole()
    wait_for(lambda: not footprint.remains(), "the next executor to clear up", 60)


def test_an_executor_that_is_cut_off_ends_its_sandboxes(cluster):
    with cluster.apis[0].start_run() as run:
        reference = export(run, "before")
        stream, lost, footprint = start_sleeping(run), cluster.host_of(run), cluster.footprint(run)
        executor = cluster.pids(lost, "glovebox-execd")
        with cluster.cut_off(lost):
            assert_outcome_unknown(stream)
            assert_moves(cluster, run, lost)
            wait_for(lambda: not footprint.remains(), "the reaper", 60)
            assert cluster.pids(lost, "glovebox-execd") == executor
        assert_kept(run.api, reference, "before")
    assert_no_sandbox_is_left(cluster)


def test_a_lost_worker_leaves_no_orphan_and_its_runs_can_go_on(cluster):
    first, second = cluster.apis
    abandoned, continued = first.start_run(), first.start_run()
    references = [export(run, "before") for run in (abandoned, continued)]
    stream, footprint = start_sleeping(abandoned), cluster.footprint(abandoned)
    kill_all(cluster.pids_of_worker(first))
    stream.close()
    with through(second, continued) as run:
        assert run.command("cat", "out")["stdout"] == "before"
        wait_for(lambda: not footprint.remains(), "the abandoned sandbox to end", 90)
        result = run.command("cat", "out")
        assert (result["stdout"], result["workspace_fresh"]) == ("before", False)
    through(second, abandoned).post("heartbeat").error(409, "lease_lost")
    for reference in references:
        assert_kept(second, reference, "before")
    assert_no_sandbox_is_left(cluster)


def test_a_drained_executor_keeps_its_runs_and_takes_no_new_ones(cluster):
    def drain(draining):
        first.request("POST", "/v1/drain", {"executor": door, "draining": draining}).ok()
    first, second = cluster.apis
    with first.start_run() as old:
        export(old, "kept")
        drained = cluster.host_of(old)
        door = DOORS[EXECUTORS.index(drained)]
        drain(True)
        try:
            wait_for(lambda: second.executors()[door]["state"] == "drained", "the drain")
            runs = [api.start_run() for api in cluster.apis * 3]
            assert all(run.command("true")["exit_code"] == 0 for run in runs)
            assert drained not in map(cluster.host_of, runs)
            assert old.command("cat", "out")["stdout"] == "kept"
            for run in runs:
                run.post("finish").ok()
        finally:
            drain(False)


FIND_SECRETS = """
def probe():
    return [path for path, secret in given.items() if secret in contents(path)]
"""


def test_each_secret_is_only_where_it_is_needed(cluster):
    holding = cluster.secret_files
    executor_key, worker_key = (cluster.keys.files(role)[2].read_text().splitlines()[2]
                                for role in ("executor", "worker"))
    for secret in (worker_key, SECRET_ACCESS_KEY, "postgresql://"):
        assert holding(WORKERS, secret)
        assert not any(holding(address, secret) for address in EXECUTORS)
    assert not holding(WORKERS, executor_key)
    workers = [pid for api in cluster.apis for pid in cluster.pids_of_worker(api)]
    assert len(workers) == 4
    assert not any("Uid:\t0" in Path(f"/proc/{pid}/status").read_text() for pid in workers)

    with cluster.apis[0].start_run() as run:
        run.command("true")
        address = cluster.host_of(run)
        keys = holding(address, executor_key)
        assert keys and all(key.stat().st_mode & 0o077 == 0 for key in keys)
        given = {str(key).split("/root", 1)[1]: executor_key for key in keys}
        assert probes.inside(run, FIND_SECRETS, given) == []
        seen_from_the_node = {str(key): executor_key for key in keys}
        assert probes.outside(FIND_SECRETS, seen_from_the_node)


def test_keys_are_rotated_as_the_manual_says(cluster):
    def shown_by(address):
        with socket.create_connection((address, 7481), 30) as plain:
            with renewed.client_context().wrap_socket(plain) as secured:
                return ssl.DER_cert_to_PEM_cert(secured.getpeercert(binary_form=True))
    renewed = Keys(cluster.directory / "keys-2", "--authority", cluster.keys.directory)
    old, new = (keys.files("executor")[1].read_text() for keys in (cluster.keys, renewed))
    run = cluster.apis[0].start_run()
    export(run, "kept")
    cluster.put_secrets(renewed)
    wait_for(lambda: len(cluster.secret_files(WORKERS, renewed.files("worker")[2].read_text())) == 2
             and all(cluster.secret_files(address, new) for address in EXECUTORS), "the files", 60)
    assert [shown_by(address) for address in EXECUTORS] == [old, old]
    cluster.nomad("job", "restart", "-yes", "-on-error=fail", "-batch-wait=10s", "glovebox-worker")
    cluster.wait_until_whole()
    with through(cluster.apis[0], run) as same:
        assert same.command("cat", "out")["stdout"] == "kept"
    for allocation in cluster.nomad.services("glovebox-executor").values():
        cluster.nomad("alloc", "restart", allocation)

    def renewed_everywhere():
        with contextlib.suppress(OSError):
            return [shown_by(address) for address in EXECUTORS] == [new, new]
    wait_for(renewed_everywhere, "the new certificate", 120)
    cluster.wait_until_whole()
    with cluster.apis[1].start_run() as fresh:
        assert fresh.command("true")["exit_code"] == 0
