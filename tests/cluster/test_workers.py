"""Any worker serves any run."""

import hashlib
import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.api import Run
from harness.cluster import Cluster, holds_sandbox
from harness.mcp import cancellation, request
from harness.postgres import query
from harness.storage import download
from harness.waiting import wait_for

WAIT = "touch started; until [ -e go ]; do sleep 0.05; done"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as made:
        made.add_executor()
        made.add_executor()
        made.workers = [made.add_worker(), made.add_worker()]
        yield made


@pytest.fixture
def runs(cluster):
    """One run, as called through each of the two workers."""
    first, second = cluster.workers
    with first.api.start_run() as run:
        yield run, second.take(run)
    assert not any(holds_sandbox(host, run) for host in cluster.executors)
    wait_for(lambda: query(cluster.database_url, "SELECT COUNT(*) FROM turns") == "0", "the turns")


def await_start(run):
    wait_for(lambda: run.get("started").status == 200, "the command")


def test_files_and_artifacts_are_the_same_through_both(runs):
    here, there = runs
    assert here.sh("echo one > a")["workspace_fresh"]
    result = there.sh("cat a; echo two >> a")
    assert (result["stdout"], result["workspace_fresh"]) == ("one\n", False)
    assert download(here.api, there.tool("artifact.export", path="a").ok()).body == b"one\ntwo\n"


def test_two_first_calls_share_one_sandbox(cluster, runs):
    with ThreadPoolExecutor() as pool:
        for reply in pool.map(lambda n: runs[n % 2].put(f"file{n}", b""), range(6)):
            reply.ok()
    assert len(runs[0].sh("ls")["stdout"].split()) == 6
    assert sum(event["run"] == runs[0].id for host in cluster.executors
               for event in host.events("sandbox.provisioned")) == 1


def test_one_key_makes_one_run_through_both(cluster):
    def create(n):
        return cluster.workers[n % 2].api.request("POST", "/v1/runs", {"env": {"A": "b"}},
                                                  {"Idempotency-Key": "once"}).ok()
    with ThreadPoolExecutor(8) as pool:
        first, *rest = pool.map(create, range(8))
    assert rest == [first] * 7
    with Run(cluster.workers[1].api, first) as run:
        assert run.sh("echo $A")["stdout"] == "b\n"
    assert query(cluster.database_url, "SELECT COUNT(env) FROM runs") == "0"


def test_no_edit_is_lost(runs):
    names = [f"<{n}>" for n in range(12)]
    runs[0].put("a", "".join(names).encode()).ok()

    def edit(n):
        runs[n % 2].tool("workspace.edit_text", path="a", old=names[n], new="x").ok()
    with ThreadPoolExecutor(12) as pool:
        list(pool.map(edit, range(12)))
    assert runs[1].get("a").body == b"x" * 12


def test_an_interrupt_kills_the_running_command_and_not_the_next(cluster, runs):
    here, there = runs
    with ThreadPoolExecutor() as pool:
        running = pool.submit(here.sh, WAIT)
        await_start(there)
        queued = pool.submit(there.sh, "echo next")
        wait_for(lambda: query(cluster.database_url, "SELECT COUNT(*) FROM audit WHERE outcome IS "
                               "NULL AND tool = 'sandbox.run_command'") == "2", "the second call")
        there.post("interrupt").ok()
        assert running.result()["killed_by"] == "CANCELLED"
        assert queued.result()["stdout"] == "next\n"


def test_a_resume_fences_the_calls_of_both(runs):
    here, there = runs
    running = here.stream("sh", "-c", WAIT)
    await_start(there)
    assert there.post("resume").ok()["lease_epoch"] == 2
    assert running.result()["killed_by"] == "CANCELLED"
    here.post("heartbeat", headers={"Glovebox-Lease-Epoch": "1"}).error(409, "lease_lost")
    assert here.sh("ls")["stdout"] == ""


@pytest.mark.parametrize("through", [0, 1], ids=["same", "other"])
def test_input_reaches_the_command(runs, through):
    sender, data = runs[through], random.Random(1).randbytes(3 << 20)
    stream = runs[0].stream("sha256sum", stdin_stream=True)
    assert sender.api.request("PUT", f"{sender.path}/stdin", data).ok()["byte_count"] == len(data)
    for run in runs:
        run.api.request("PUT", f"{run.path}/stdin", b"").error(404, "not_found")
    output = b"".join(piece for event, piece in stream if event == "stdout")
    assert output.split()[0].decode() == hashlib.sha256(data).hexdigest()


def test_input_that_is_cut_off_does_not_pass_for_complete(runs):
    here, there = runs
    stream = here.stream("sh", "-c", "head -c 3; cat; touch ended", stdin_stream=True)
    sending = there.api.send("PUT", f"{there.path}/stdin", b"abc", {"Content-Length": "9"})
    assert next(stream) == ("stdout", b"abc")
    sending.close()
    assert stream.result()["killed_by"] == "CANCELLED"
    assert there.get("ended").status == 404


def test_a_command_need_not_read_its_input(runs):
    here, there = runs
    stream = here.stream("head", "-c", "1", stdin_stream=True)
    sent = there.api.request("PUT", f"{there.path}/stdin", bytes(32 << 20)).ok()
    assert sent["byte_count"] < 32 << 20 and stream.result()["exit_code"] == 0


def test_an_mcp_cancellation_finds_its_call(runs):
    here, there = runs
    headers = {"Accept": "application/json, text/event-stream", "Mcp-Session-Id": "mine"}
    call = request(1, "tools/call", name="sandbox_run_command",
                   arguments={"run_id": here.id, "command": ["sh", "-c", WAIT]})
    waiting = here.api.send("POST", "/mcp", call, headers)
    await_start(there)
    assert there.api.request("POST", "/mcp", cancellation(1), headers).status == 202
    assert b"data:" not in waiting.getresponse().read()


def test_runs_spread_and_a_drained_executor_takes_none(cluster):
    first, second = cluster.workers
    drained, other = cluster.executors
    wait_for(lambda: not any(each["sandboxes"] for each in first.api.executors().values()),
             "no load")

    def start():
        run = first.api.start_run()
        run.command("true")
        return run
    spread = [start(), start()]
    assert {cluster.host_of(run) for run in spread} == {drained, other}
    shown = json.loads(second.cli("ps", "--json").stdout)
    assert {run["run_id"]: run["executor"] for run in shown["runs"]} == {
        run.id: cluster.host_of(run).address for run in spread}
    wait_for(lambda: {run.id for run in spread} == {
        usage["run"]["run_id"] for usage in second.api.request("GET", "/v1/usage").ok()["usage"]
        if usage["memory_bytes"]}, "both executors' samples")

    with ThreadPoolExecutor() as pool:
        draining = pool.submit(second.cli, "drain", "--executor", drained.address)
        wait_for(lambda: first.api.executors()[drained.address]["state"] == "drained", "the drain")
        later = [start(), start()]
        assert {cluster.host_of(run) for run in later} == {other} and not draining.done()
        rows = [line.split()[:2] for line in first.cli("ps").stdout.decode().splitlines()]
        assert [drained.address, "drained"] in rows and [other.address, "ready"] in rows
        for run in spread + later:
            assert not run.command("true")["workspace_fresh"]
            run.post("finish").ok()
        assert draining.result().returncode == 0
    assert first.metric('glovebox_executors{state="drained"}') == 1
    assert first.cli("drain", "--undo", "--executor", drained.address).returncode == 0
    assert second.api.executors()[drained.address]["state"] == "ready"
    assert b"no such executor" in first.cli("drain", "--executor", "example.com:1").stderr


def test_a_workers_drain_waits_for_its_own_calls_alone(cluster, runs):
    first, second = cluster.workers
    stream = runs[0].stream("sh", "-c", WAIT)
    assert second.cli("drain").returncode == 0
    with ThreadPoolExecutor() as pool:
        draining = pool.submit(first.cli, "drain")
        wait_for(lambda: first.api.request("GET", "/readyz").status == 503, "the drain")
        assert first.api.request("GET", "/v1/status").ok()["calls"] == 1 and not draining.done()
        runs[1].put("go", b"").ok()
        assert stream.result()["exit_code"] == 0 and draining.result().returncode == 0
    for worker in cluster.workers:
        assert worker.cli("drain", "--undo").returncode == 0


def test_an_unknown_image_is_refused(cluster):
    refused = cluster.workers[0].api.request("POST", "/v1/runs", {"image": "absent"})
    assert "absent" in refused.error(422, "execution_rejected")
