"""What a cluster does without a worker, an executor, its database or its catalogue."""

import contextlib
import http.server
import json
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.cluster import Cluster, holds_sandbox
from harness.door import Keys
from harness.postgres import shared_postgres
from harness.waiting import wait_for

pytestmark = pytest.mark.long

WAIT = "touch started; until [ -e go ]; do sleep 0.05; done"
REAPER = 4


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path) as made:
        yield made


def await_state(worker, host, state):
    wait_for(lambda: worker.api.executors().get(host.address, {}).get("state") == state, state)


@contextlib.contextmanager
def paused(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def test_a_dead_workers_leases_lapse_unless_another_took_them(cluster):
    host = cluster.add_executor()
    doomed, heir = (cluster.add_worker(worker_timeout_seconds=4) for _ in range(2))
    left, moved, busy, stuck = runs = [doomed.api.start_run() for _ in range(4)]
    for run in runs:
        run.sh("touch kept")
    with ThreadPoolExecutor() as pool:
        running = pool.submit(heir.take(busy).sh, WAIT)
        wait_for(lambda: busy.get("started").status == 200, "the command")
        stream = stuck.stream("sleep", "100")
        os.kill(doomed.pid("glovebox-worker"), signal.SIGKILL)
        stream.close()
        heir.take(moved).post("heartbeat").ok()
        assert heir.take(stuck).sh("ls")["stdout"] == "kept\n"  # once the dead one's turn is freed
        wait_for(lambda: not holds_sandbox(host, left), "the lapse")
        heir.take(left).post("heartbeat").error(409, "lease_lost")
        heir.take(busy).put("go", b"").ok()
        assert running.result()["exit_code"] == 0
    assert heir.take(moved).sh("ls")["stdout"] == "kept\n"


def test_runs_outlast_a_clean_stop_and_the_databases_absence(cluster):
    cluster.add_executor(reaper_interval_seconds=REAPER)
    leaver, stayer, _ = (cluster.add_worker(worker_timeout_seconds=4) for _ in range(3))
    runs = [worker.api.start_run() for worker in (leaver, stayer)]
    for run in runs:
        run.sh("touch kept")
    leaver.stop()
    time.sleep(2 * REAPER)
    shared_postgres().stop()
    try:
        time.sleep(2 * REAPER)
    finally:
        shared_postgres().start()
    time.sleep(2 * REAPER)
    for run in runs:
        assert stayer.take(run).sh("ls")["stdout"] == "kept\n"


def test_with_no_worker_left_the_reaper_ends_every_sandbox(cluster):
    host, worker = cluster.add_executor(reaper_interval_seconds=REAPER), cluster.add_worker()
    run = worker.api.start_run()
    run.sh("touch lost")
    worker.stop()
    wait_for(lambda: not holds_sandbox(host, run), "the reaper")
    worker.start()
    assert run.sh("ls")["workspace_fresh"]


def test_a_silent_executor_is_waited_for_and_then_replaced(cluster):
    silent = cluster.add_executor(reaper_interval_seconds=10)
    spare = cluster.add_executor()
    worker = cluster.add_worker(executor_timeout_seconds=8)
    worker.api.request("POST", "/v1/drain", {"executor": spare.address}).ok()
    run, strict = worker.api.start_run(), worker.api.start_run(on_workspace_loss="fail")
    for each in (run, strict):
        each.sh("touch kept")
    worker.api.request("POST", "/v1/drain", {"executor": spare.address, "draining": False}).ok()

    with paused(silent.pid("glovebox-door")):
        await_state(worker, silent, "unreachable")
        refused = run.tool("sandbox.run_command", command=["touch", "refused"])
        assert refused.error(503, "execution_unavailable") and refused.json["error"]["retryable"]
    await_state(worker, silent, "ready")
    assert run.sh("ls")["stdout"] == "kept\n"

    with paused(silent.pid("glovebox-door")):
        wait_for(lambda: worker.events("executor.lost"), "the verdict")
        result = run.sh("ls")
        assert (result["stdout"], result["workspace_fresh"]) == ("", True)
        assert cluster.host_of(run) is spare
        strict.tool("sandbox.run_command", command=["true"]).error(410, "workspace_lost")
    for each in (run, strict):
        wait_for(lambda: not holds_sandbox(silent, each), "the reaper")


def test_a_run_that_could_not_move_keeps_its_workspace(cluster):
    silent, spare = cluster.add_executor(), cluster.add_executor()
    worker = cluster.add_worker(executor_timeout_seconds=2)
    worker.api.request("POST", "/v1/drain", {"executor": spare.address}).ok()
    run, strict = worker.api.start_run(), worker.api.start_run(on_workspace_loss="fail")
    before = [each.sh("touch kept") for each in (run, strict)]
    with paused(silent.pid("glovebox-door")):
        wait_for(lambda: worker.events("executor.lost"), "the verdict")
        run.get("kept").error(503, "execution_unavailable")
        with paused(spare.pid("glovebox-door")):  # Now it may be the worker that is cut off.
            await_state(worker, spare, "unreachable")
            strict.get("kept").error(503, "execution_unavailable")
    await_state(worker, silent, "ready")
    for each, first in zip((run, strict), before):
        result = each.sh("ls")
        assert (result["stdout"], result["expires_at"]) == ("kept\n", first["expires_at"])


def test_a_workspace_that_was_called_lost_does_not_return(cluster):
    silent, spare = cluster.add_executor(), cluster.add_executor()
    worker = cluster.add_worker(executor_timeout_seconds=2)
    worker.api.request("POST", "/v1/drain", {"executor": spare.address}).ok()
    run = worker.api.start_run(on_workspace_loss="fail")
    run.sh("touch lost")
    with paused(silent.pid("glovebox-door")):
        wait_for(lambda: worker.events("executor.lost"), "the verdict")
        run.get("lost").error(410, "workspace_lost")
    await_state(worker, silent, "ready")
    run.get("lost").error(410, "workspace_lost")


def test_input_through_another_worker_needs_no_database(cluster):
    cluster.add_executor()
    here, there = cluster.add_worker(), cluster.add_worker()
    run = here.api.start_run()
    stream = run.stream("sh", "-c", "head -c 3; cat; touch ended", stdin_stream=True)
    sending = there.api.send("PUT", f"{run.path}/stdin", b"abc", {"Content-Length": "6"})
    assert next(stream) == ("stdout", b"abc")
    shared_postgres().stop()
    try:
        sending.send(b"def")
        assert json.load(sending.getresponse()) == {"byte_count": 6}
        assert next(stream) == ("stdout", b"def") and stream.result()["exit_code"] == 0
    finally:
        shared_postgres().start()
        sending.close()
    assert run.get("ended").status == 200


def test_a_full_executor_is_passed_over(cluster):
    hosts = {cluster.add_executor(max_sandboxes=1), cluster.add_executor(max_sandboxes=2)}
    workers = [cluster.add_worker(), cluster.add_worker()]
    runs = [workers[n % 2].api.start_run() for n in range(4)]
    for run in runs[:3]:
        run.command("true")
    assert {cluster.host_of(run) for run in runs[:3]} == hosts
    assert "max_sandboxes" in runs[3].put("a", b"").error(503, "execution_unavailable")
    runs[0].post("finish").ok()
    runs[3].put("a", b"").ok()


def test_a_wrong_credential_is_named_to_the_operator(cluster, tmp_path):
    host = cluster.add_executor()
    stranger = {**Keys(tmp_path / "other").settings("worker"), "ca_file": str(cluster.keys.ca)}
    worker = cluster.new_worker(**stranger)
    worker.wait_until_ready = lambda: wait_for(
        lambda: worker.events("executor.unreachable") and worker.events("worker.started"), "it")
    worker.start()
    assert "certificate" in worker.api.executors()[host.address]["error"]
    assert b"certificate" in worker.cli("ps").stdout
    for refused in (worker.api.request("GET", "/readyz"), worker.api.request("POST", "/v1/runs")):
        assert host.address not in refused.error(503, "execution_unavailable")


class Catalogue(http.server.BaseHTTPRequestHandler):
    """Gives the answers that a real Nomad will not give on demand."""

    def do_GET(self):
        status, body = self.server.answer
        self.server.tokens.add(self.headers["X-Nomad-Token"])
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


def test_the_catalogues_last_answer_stands(cluster, tmp_path):
    host = cluster.add_executor(reaper_interval_seconds=REAPER)
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfsecret\r\n")
    nomad = cluster.enter_context(http.server.HTTPServer(("127.0.0.1", 0), Catalogue))
    nomad.tokens = set()
    nomad.answer = 200, [{"Address": "127.0.0.1", "Port": host.port}, {"Address": "a b"}, 7]
    threading.Thread(target=nomad.serve_forever).start()
    cluster.callback(nomad.shutdown)
    worker = cluster.add_worker(executors=[], nomad={
        "address": f"http://127.0.0.1:{nomad.server_port}", "token_file": str(tmp_path / "token")})
    assert list(worker.api.executors()) == [host.address] and nomad.tokens == {"secret"}

    nomad.answer = 403, "Permission denied"
    assert "token_file" in wait_for(lambda: worker.events("nomad.unreachable"), "it")[0]["message"]
    run = worker.api.start_run()
    run.sh("touch kept")

    nomad.answer = 200, []
    await_state(worker, host, "unlisted")
    worker.api.request("POST", "/v1/runs").error(503, "execution_unavailable")
    time.sleep(2 * REAPER)
    assert run.sh("ls")["stdout"] == "kept\n"
    run.post("finish").ok()
    wait_for(lambda: not worker.api.executors(), "the executor to leave the roster")
